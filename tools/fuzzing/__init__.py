"""The parts of tools/fuzz.py and tools/fuzz_guided.py."""

import sys
from pathlib import Path

# The seeds come from the tests' generators.
sys.path.append(str(Path(__file__).parents[2] / "tests"))
