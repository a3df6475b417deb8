"""Imports point one way."""

import ast
from pathlib import Path

import ringlet

# Each package or module may import those of the lines before it.
ORDER = """
    text version display
    diagnostics
    errors
    files
    graph
    formats kernel program schemes data
    layer_settings ops targets
    builder custom
    passes
    storage compiler
    verification summary
    runtime
    opencl timing quantizer
    micro comparison
    predictions optimizer packing
    onecc
    demo
    report
    __init__
    cli
    __main__
"""
# Imports inside functions, where a method that users expect needs what lies above its class.
EXCEPTIONS = {
    ("display.py", "report"),
    ("graph/model.py", "storage"),
    ("runtime/engine.py", "opencl"),
}

SOURCE = Path(ringlet.__file__).parent
LEVELS = {name: level for level, line in enumerate(ORDER.splitlines()) for name in line.split()}


def imported_packages(tree):
    """Those that run; what only the type checker imports does not count."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            modules = [f"{node.module}.{each.name}" for each in node.names]
        else:
            modules = [each.name for each in node.names] if isinstance(node, ast.Import) else []
        for top, name, *_ in (f"{module}.".split(".") for module in modules):
            if top == "ringlet":
                yield name if name in LEVELS else "__init__"
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            yield from imported_packages(node)


def test_imports_point_one_way():
    assert {path.stem for path in SOURCE.iterdir()} - {"__pycache__", "py"} == LEVELS.keys()
    upward = set()
    for path in SOURCE.rglob("*.py"):
        file = path.relative_to(SOURCE)
        own = file.parts[0].removesuffix(".py")
        for other in imported_packages(ast.parse(path.read_text("utf-8"))):
            if other != own and LEVELS[other] >= LEVELS[own]:
                upward.add((file.as_posix(), other))
    assert upward == EXCEPTIONS
