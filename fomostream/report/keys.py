"""A scored file does not say what its key was, but its warm-ups show it."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fomostream.errors import InputError
from fomostream.report.scored import read_scored
from fomostream.schema.keys import SERIES, as_key, key_columns
from fomostream.settings import WARMUP

MOST_KEYS = 200_000


@dataclass
class Candidate:
    """A column that could be the key: each of its values has had a warm-up, and only then been scored."""

    warm: Counter[str] = field(default_factory=Counter)
    scored: set[str] = field(default_factory=set)

    def holds(self, keys: np.ndarray, statuses: np.ndarray) -> bool:
        for key, status in zip(keys, statuses, strict=True):
            if status == "warmup" and key not in self.scored:
                self.warm[key] += 1
            elif status == "scored" and self.warm[key] > 1:
                self.scored.add(key)
            elif status != "rejected":
                return False
        return len(self.warm) <= MOST_KEYS

    @property
    def is_even(self) -> bool:
        return len({self.warm[key] for key in self.scored}) == 1


def find_key(path: Path) -> str | None:
    candidates: dict[str | None, Candidate] | None = None
    for chunk in read_scored(path):
        statuses = chunk.fields["status"].to_numpy()
        candidates = candidates or {name: Candidate() for name in [None, *chunk.columns]}
        candidates = {name: each for name, each in candidates.items() if each.holds(chunk.texts(name), statuses)}
        if candidates.keys() <= {None}:
            return None
    found = {name: each for name, each in (candidates or {}).items() if len(each.warm) > 1 and each.scored}
    if whole := (candidates or {}).get(None):
        # Keys that report in step end their warm-ups together, as one stream would.
        found = {name: each for name, each in found.items() if each.is_even and whole.warm[""] != WARMUP}
    return max(found, key=lambda name: (found[name].is_even, len(found[name].warm)), default=None)


def choose_key(path: Path, given: str | None) -> tuple[str | None, str | None]:
    """The key column and the one key to draw, from a column's name, a key, or both with `=` between."""
    columns = next((list(chunk.columns) for chunk in read_scored(path)), [])
    if given is None:
        return SERIES if columns == ["time", SERIES, "value"] else find_key(path), None
    if set(key_columns(given, columns)) <= set(columns):
        return given, None
    column = next((name for name in columns if given.startswith(f"{name}=")), None)
    if column is not None:
        return column, as_key(given[len(column) + 1 :])
    if (column := find_key(path)) is None:
        raise InputError(f"the file does not show which column is the key. Give --key COLUMN={given}")
    return column, as_key(given)
