"""The pages of the manual, and their examples. docs/contributing.md has the conventions.

Run as a program, it executes one page's examples in the current folder.
"""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]

_MARKER = re.compile(r"<!-- (not run|file|status|output)(?:: (.+?))? -->")
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)
_PRELUDE = """
from pathlib import Path
import numpy as np
import ringlet
model = ringlet.load("net.tflite")
samples, labels = (np.load("test.npz")[key][:40] for key in "xy")
images = samples
x = np.zeros((1, 8, 8, 1), np.int8)
"""


@dataclass
class Example:
    language: str
    text: str
    line: int
    markers: dict


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def examples(page):
    """Those that are to be run, saved or compared."""
    found, markers = [], {}
    for token in tokens(page):
        is_code = token.info in ("python", "sh", "console")
        if token.type == "fence" and (is_code or markers) and not markers.get("not run"):
            found.append(Example(token.info, token.content, token.map[0] + 1, markers))
        markers = dict(_MARKER.findall(token.content)) if token.type == "html_block" else {}
    return found


def run(page):
    names, printed = {"__name__": "__main__"}, ""
    exec(_PRELUDE, names)
    for example in examples(page):
        if "file" in example.markers:
            Path(example.markers["file"]).write_text(example.text, "utf-8")
        elif "output" in example.markers:
            assert printed.endswith(example.text), f"{page}:{example.line}: got\n{printed}"
        elif example.language == "python":
            # Blank lines make a traceback point into the page.
            exec(compile("\n" * example.line + example.text, str(page), "exec"), names)
            for name in re.findall(r"^def (test_\w+)", example.text, re.MULTILINE):
                names[name]()
        else:
            printed = _run_in_shell(example, f"{page}:{example.line}")


def _run_in_shell(example, place):
    script = example.text if example.language == "sh" else "\n".join(_COMMAND.findall(example.text))
    assert script, f'{place}: no line starts with "$ "; make it an sh block'
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    expected = int(example.markers.get("status", 0))
    assert done.returncode == expected, f"{place}: status {done.returncode}\n{done.stdout}"
    return done.stdout


if __name__ == "__main__":
    run(Path(sys.argv[1]))
