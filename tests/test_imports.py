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
    "paging",
    "guarded",
    "keyed",
    "preload",
    "state",
    "frames",
    "io",
    "report",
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


def test_no_part_imports_a_later_one():
    backwards = [
        f"{file.relative_to(PACKAGE)} imports {name}"
        for file in PACKAGE.rglob("*.py")
        for name in imported(file)
        if name.startswith("fomostream.")
        and ORDER.index(name.split(".")[1]) > ORDER.index(file.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert backwards == []
