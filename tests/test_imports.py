"""Imports go one way."""

import ast
from pathlib import Path

import fomostream

PACKAGE = Path(fomostream.__file__).parent
# Each may import only those before it.
ORDER = [
    "errors",
    "isolation",
    "settings",
    "evidence",
    "cause",
    "incident",
    "compiled",
    "block",
    "schema",
    "signals",
    "model",
    "gpu",
    "stream",
    "gpu.step",
    "paging",
    "peers",
    "guarded",
    "keyed",
    "preload",
    "state",
    "frames",
    "pivot",
    "io",
    "report",
    "ui",
    "hscl",
    "batch",
    "detector",
    "sklearn",
    "cli",
    "__init__",
    "__main__",
]


def imported(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def rank(module):
    """That of the innermost part that holds it."""
    return ORDER.index(max((part for part in ORDER if f"{module}.".startswith(f"{part}.")), key=len))


def test_no_part_imports_a_later_one():
    backwards = [
        f"{file.relative_to(PACKAGE)} imports {name}"
        for file in PACKAGE.rglob("*.py")
        for name in imported(file)
        if name.startswith("fomostream.")
        and rank(name.removeprefix("fomostream.")) > rank(".".join(file.relative_to(PACKAGE).with_suffix("").parts))
    ]
    assert backwards == []
