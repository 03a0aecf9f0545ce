"""A key is text, spelt the same whichever way it came in."""

import re
from collections.abc import Iterable
from typing import Any

MAX_KEY_LENGTH = 1000

# Exports turn a column of integers into these as soon as one cell is missing.
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))[.,]0+")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]000")


def as_key(cell: Any) -> str:
    """7, 7.0 and "7.0" are "7". Other spellings, such as "007", "1.10" and "7,000", may be names, and are kept."""
    whole = _WHOLE.fullmatch(text := str(cell))
    return whole[1] if whole and not _THOUSANDS.fullmatch(text) else text


def read_keys(column: str, cells: Iterable[Any], rejected: dict[int, str]) -> list[str]:
    """An empty cell is "". Rows with no usable key are added to `rejected`."""
    texts = list(map(str, cells))
    spelt = {text: as_key(text) if len(text) <= MAX_KEY_LENGTH else "" for text in set(texts)}
    keys = list(map(spelt.__getitem__, texts))
    for row in (row for row, key in enumerate(keys) if not key) if "" in spelt.values() else ():
        too_long = f"its key {column} is over the limit of {MAX_KEY_LENGTH:,} characters"
        rejected.setdefault(row, too_long if texts[row] else f"it has no key {column}")
    return keys
