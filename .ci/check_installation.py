"""Checks that the installed package has every file of the source, and all that it imports."""

import ast
import sys
from importlib.util import find_spec
from pathlib import Path

import ringlet

# Those of extras. The product says what to install where one is missing.
OPTIONAL = {"pyopencl"}


def files_under(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder) for path in files if "__pycache__" not in path.parts}


def imported_packages(path):
    """Those inside functions too, which no short run would reach."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def faults(source, installed):
    if installed.samefile(source):
        yield "the checkout itself was imported"
    for file in sorted(files_under(source) - files_under(installed)):
        yield f"{file} is missing from the wheel"
    for path in sorted(installed.rglob("*.py")):
        for package in sorted(set(imported_packages(path)) - OPTIONAL - sys.stdlib_module_names):
            if not find_spec(package):
                yield f"{path.relative_to(installed)} imports {package}, which is no dependency"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]), Path(ringlet.__file__).parent)) or 0)
