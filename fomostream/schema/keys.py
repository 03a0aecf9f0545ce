"""A key is text, spelt the same whichever way it came in. One of several parts is spelt as Prometheus's labels are."""

import json
import re
from collections.abc import Container, Iterable, Mapping
from functools import lru_cache
from typing import Any

MAX_KEY_LENGTH = 1000
# The column that holds the labels of a Prometheus series.
SERIES = "series"

# Exports turn a column of integers into these as soon as one cell is missing.
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))[.,]0+")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]000")
_QUOTED = r'"(?:[^"\\\0-\x1f]|\\["\\bfnrt]|\\u[0-9a-f]{4})*"'
_PLAIN_NAME = re.compile(r"\w+")
_LABEL = re.compile(rf"(\w+|{_QUOTED})=({_QUOTED})")


def as_key(cell: Any) -> str:
    """7, 7.0 and "7.0" are "7". Other spellings, such as "007", "1.10" and "7,000", may be names, and are kept."""
    whole = _WHOLE.fullmatch(text := str(cell))
    return whole[1] if whole and not _THOUSANDS.fullmatch(text) else text


def key_columns(key: str | None, names: Container[str]) -> list[str]:
    """Commas part the columns of `key`, but for those within one of these `names`."""
    columns, parts = [], [] if key is None else key.split(",")
    while parts:
        runs = ((length, ",".join(parts[:length])) for length in range(len(parts), 0, -1))
        spellings = ((length, name) for length, run in runs for name in (run, run.strip()))
        length, name = next((each for each in spellings if each[1] in names), (1, parts[0].strip()))
        columns.append(name)
        del parts[:length]
    return list(dict.fromkeys(columns))


def read_keys(columns: Mapping[str, Iterable[Any]], rejected: dict[int, str]) -> list[str]:
    """An empty cell is "". Rows that lack a part of the key have the key "", and are added to `rejected`."""
    parts = {name: _read_part(name, cells, rejected) for name, cells in columns.items()}
    if len(parts) == 1:
        return parts.popitem()[1]
    rows = list(zip(*parts.values(), strict=True))
    spelt = {row: spell_labels(dict(zip(parts, row, strict=True))) if all(row) else "" for row in set(rows)}
    return list(map(spelt.__getitem__, rows))


def spell_labels(labels: Mapping[str, str]) -> str:
    """Such as `{host="a", metric="cpu"}`."""
    names = {name: name if _PLAIN_NAME.fullmatch(name) else _quoted(name) for name in sorted(labels)}
    return "{" + ", ".join(f"{spelt}={_quoted(labels[name])}" for name, spelt in names.items()) + "}"


def key_parts(key: str, text: str) -> dict[str, str]:
    """The value of each column, or of each label of a series, in the key `text`."""
    if "," in key or key == SERIES:
        labels = {_unquoted(name): _unquoted(value) for name, value in _LABEL.findall(text)}
        if spell_labels(labels) == text:
            return labels
    return {key: text}


def _read_part(column: str, cells: Iterable[Any], rejected: dict[int, str]) -> list[str]:
    texts = list(map(str, cells))
    spelt = {text: as_key(text) if len(text) <= MAX_KEY_LENGTH else "" for text in set(texts)}
    keys = list(map(spelt.__getitem__, texts))
    for row in (row for row, key in enumerate(keys) if not key) if "" in spelt.values() else ():
        too_long = f"its key {column} is over the limit of {MAX_KEY_LENGTH:,} characters"
        rejected.setdefault(row, too_long if texts[row] else f"it has no key {column}")
    return keys


@lru_cache(2**14)
def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _unquoted(text: str) -> str:
    return json.loads(text) if text.startswith('"') else text
