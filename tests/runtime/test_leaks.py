"""Engines and inferences give back what they took. tools/soak.py also does this at length."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SOAK = Path(__file__).parents[2] / "tools" / "soak.py"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_nothing_leaks():
    command = [sys.executable, SOAK, "--engines=100", "--compilations=40", "--runs=300000"]
    gains = list(map(json.loads, subprocess.check_output(command, timeout=300).splitlines()))
    assert len(gains) == 4
    for gain in gains:
        assert gain["files"] <= 0 and gain["threads"] <= 0, gain
        # Allocators keep a few stacks and pools. A leak would add one or more in each round.
        assert gain["objects"] < 20 and gain["mappings"] < 20 and gain["kibibytes"] < 4096, gain
