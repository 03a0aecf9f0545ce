"""Tell a comment from a record that happens to begin with a comment's mark, such as `#17` or `//server/share`."""

import csv
import re

from fomostream.schema import stamps

MARKS = ("#", "//", ";")
# Why such a row is rejected.
COMMENT = "it is a comment"

_PROSE = re.compile(r"(?:#+|//+|;+)[ \t]|##")
# A spreadsheet's error, or a colour.
_VALUE = re.compile(r"#(?:N/A|NV|[A-Z/0]+[!?]|[0-9a-fA-F]{6})")
_NUMBER = re.compile(r"\s*[+-]?\d")


def is_prose(line: str, delimiter: str) -> bool:
    """Whether the line is a comment, whatever its cells are."""
    if not line.startswith(MARKS):
        return False
    # A column may be named #, and one that is too narrow is saved as ####.
    is_cell = delimiter != " " and line.lstrip("#").startswith(delimiter)
    # Between semicolons, a record may begin with an empty cell.
    is_words = line.startswith("; ") and not any(map(_NUMBER.match, line.split(";")))
    return is_words or (not is_cell and bool(_PROSE.match(line)))


def is_marked(cell: str) -> bool:
    return cell.startswith(MARKS) and not _VALUE.fullmatch(cell)


def prose_cells(line: str, delimiter: str) -> list[str]:
    """A quote in a comment ends with its line, so that it swallows no record."""
    return next(csv.reader([line.rstrip("\r\n")], delimiter=delimiter, skipinitialspace=True))


def is_comment(cells: list[str]) -> bool:
    """Whether the row is an annotation, a comment in quotes, or a record that has been commented out."""
    if not cells or not is_marked(cells[0]):
        return False
    text = cells[0].lstrip("#/;")
    if text.startswith(" ") or stamps.from_text(text) is not None or not "".join([text, *cells[1:]]).strip():
        return True
    return text[:1].isalpha() and not any(map(_NUMBER.match, cells[1:]))
