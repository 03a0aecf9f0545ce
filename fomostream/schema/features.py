"""From raw rows to the numbers that the model sees."""

from typing import NamedTuple

import numpy as np

from fomostream.compiled.compiler import compiled
from fomostream.schema.cells import LARGEST
from fomostream.schema.roles import NUMERIC, Role

# A category column gets an indicator for each of its commonest values, and one for all the others.
INDICATORS = 12


class Category(NamedTuple):
    """A text column, and where its indicators are in the table."""

    name: str
    source: int
    known: np.ndarray  # every value in the context, commonest first, with missing as -inf
    slots: slice


class Table(NamedTuple):
    """Rows as the model takes them."""

    features: np.ndarray  # the numeric columns, an indicator for each that has gaps, then the categories' indicators
    numbers: np.ndarray  # the numeric columns alone, with NaN in their gaps
    novel: np.ndarray  # the row has a category, or lacks a value, for the first time


class Features:
    """How each scored column becomes numbers. It is fitted to the raw rows of a `context`."""

    def __init__(self, roles: dict[str, Role], sources: dict[str, int], context: np.ndarray) -> None:
        self.numeric = [name for name, role in roles.items() if role in NUMERIC]
        self.sources = np.array([sources[name] for name in self.numeric], np.int64)
        self.low, self.high, gappy = _extent(context, self.sources)
        # A gap is filled with the median, for which the latest rows will do unless the column has gaps itself.
        latest = self.numbers(context[-255:])
        self.fill, self.whole = np.sort(latest, axis=0)[len(latest) // 2], ~(latest % 1 > 0).any(axis=0)
        if gappy.any():
            self.fill[gappy] = np.nanmedian(_numbers(context, self.sources[gappy]), axis=0)
        self.missing_slots = np.where(gappy, len(gappy) + gappy.cumsum() - 1, -1)
        self.width = len(gappy) + int(gappy.sum())
        self.categories = [
            self._category(name, sources[name], context[:, sources[name]])
            for name, role in roles.items()
            if role is Role.CATEGORY
        ]

    def numbers(self, rows: np.ndarray) -> np.ndarray:
        return _numbers(rows, self.sources)

    def possible(self, expected: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """The nearest values (rows, numeric columns) that could be recorded: a count is whole, and not negative."""
        expected = np.where(self.whole, expected.round(), expected)
        # A column that is on the move can be expected past its range, where its value is too.
        low, high = np.fmin(self.low, seen), np.where(seen <= LARGEST, np.fmax(self.high, seen), self.high)
        return expected.clip(np.where(self.low >= 0, low.clip(0), low), high) + 0.0

    def table(self, rows: np.ndarray) -> Table:
        # With no usable column, one constant feature makes every row the same.
        table = Table(*_table(rows, self.sources, self.fill, self.missing_slots, self.width or 1))
        for category in self.categories:
            matches = category_values(rows[:, category.source])[:, None] == category.known
            table.features[:, category.slots] = matches[:, : INDICATORS + 1]
            if len(category.known) > INDICATORS:
                table.features[:, category.slots.stop - 1] = matches[:, INDICATORS:].any(axis=1)
            table.novel[~matches.any(axis=1)] = True
        return table

    def _category(self, name: str, source: int, cells: np.ndarray) -> Category:
        values, counts = np.unique(category_values(cells), return_counts=True)
        known = values[np.argsort(-counts, kind="stable")]
        start, self.width = self.width, self.width + min(len(known), INDICATORS + 1)
        return Category(name, source, known, slice(start, self.width))


def category_values(cells: np.ndarray) -> np.ndarray:
    """Missing is a value like any other, so it must equal itself."""
    return np.where(np.isnan(cells), -np.inf, cells)


@compiled
def _numbers(rows: np.ndarray, sources: np.ndarray) -> np.ndarray:
    numbers = np.empty((len(rows), len(sources)))
    for row in range(len(rows)):
        for j in range(len(sources)):
            value = rows[row, sources[j]]
            numbers[row, j] = value if value <= LARGEST else np.nan
    return numbers


@compiled
def _extent(rows: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's lowest and highest number, and whether it has gaps."""
    low, high, gappy = np.full(len(sources), np.inf), np.full(len(sources), -np.inf), np.zeros(len(sources), np.bool_)
    for row in range(len(rows)):
        for j in range(len(sources)):
            value = rows[row, sources[j]]
            if value <= LARGEST:
                low[j], high[j] = min(low[j], value), max(high[j], value)
            else:
                gappy[j] = True
    return low, high, gappy


@compiled
def _table(
    rows: np.ndarray, sources: np.ndarray, fill: np.ndarray, missing_slots: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    features, numbers, novel = np.zeros((len(rows), width)), _numbers(rows, sources), np.zeros(len(rows), np.bool_)
    for row in range(len(rows)):
        for j in range(len(sources)):
            missing = np.isnan(numbers[row, j])
            features[row, j] = fill[j] if missing else numbers[row, j]
            if missing_slots[j] >= 0:
                features[row, missing_slots[j]] = missing
            elif missing:
                novel[row] = True
    return features, numbers, novel
