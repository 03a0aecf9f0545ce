"""From raw rows to the numbers that the model sees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fomostream.compiled.compiler import compiled
from fomostream.compiled.pinned import Pins, alone, joined, pin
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


class Layout(NamedTuple):
    """Features as a kernel takes them."""

    sources: np.ndarray
    fill: np.ndarray
    missing_slots: np.ndarray
    categories: np.ndarray  # (categories, 4): its source, its first slot, and where its values start and stop
    known: np.ndarray


class Features:
    """How each scored column becomes numbers. It is fitted to the raw rows of a `context`."""

    def __init__(self, roles: dict[str, Role], sources: dict[str, int], context: np.ndarray) -> None:
        self.numeric = [name for name, role in roles.items() if role in NUMERIC]
        self.sources = np.array([sources[name] for name in self.numeric], np.int64)
        self.low, self.high, gappy = _extent(context, self.sources)
        # A gap is filled with the median, for which the latest rows will do unless the column has gaps itself.
        latest = self.numbers(context[-255:])
        self.fill, self.whole = np.sort(latest, axis=0)[len(latest) // 2].copy(), ~(latest % 1 > 0).any(axis=0)
        if gappy.any():
            self.fill[gappy] = np.nanmedian(_numbers(context, self.sources[gappy]), axis=0)
        self.missing_slots = np.where(gappy, len(gappy) + gappy.cumsum() - 1, -1)
        self.width = len(gappy) + int(gappy.sum())
        self.categories = [
            self._category(name, sources[name], context[:, sources[name]])
            for name, role in roles.items()
            if role is Role.CATEGORY
        ]
        stops = np.cumsum([len(each.known) for each in self.categories])
        places = [(c.source, c.slots.start, n - len(c.known), n) for c, n in zip(self.categories, stops, strict=True)]
        known = np.concatenate([np.empty(0), *(each.known for each in self.categories)])
        self.pins = pin(
            Layout(self.sources, self.fill, self.missing_slots, np.array(places, np.int64).reshape(-1, 4), known)
        )

    def numbers(self, rows: np.ndarray) -> np.ndarray:
        return _numbers(rows, self.sources)

    def table(self, rows: np.ndarray) -> Table:
        return tabulate([self], alone(len(rows)), rows)

    def _category(self, name: str, source: int, cells: np.ndarray) -> Category:
        values, counts = np.unique(category_values(cells), return_counts=True)
        known = values[np.argsort(-counts, kind="stable")]
        start, self.width = self.width, self.width + min(len(known), INDICATORS + 1)
        return Category(name, source, known, slice(start, self.width))


def tabulate(features: Sequence[Features], owners: np.ndarray, rows: np.ndarray) -> Table:
    """They must all have the same width."""
    # With no usable column, one constant feature makes every row the same.
    return Table(*table_of(joined([each.pins for each in features]), owners, rows, features[0].width or 1))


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
def table_of(layouts: Pins, owners: np.ndarray, rows: np.ndarray, width: int) -> tuple[np.ndarray, ...]:
    features, numbers = np.zeros((len(rows), width)), _numbers(rows, layouts[0].sources)
    novel = np.zeros(len(rows), np.bool_)
    for row in range(len(rows)):
        _, fill, missing_slots, categories, known = layouts[owners[row]]
        for j in range(len(fill)):
            missing = np.isnan(numbers[row, j])
            features[row, j] = fill[j] if missing else numbers[row, j]
            if missing_slots[j] >= 0:
                features[row, missing_slots[j]] = missing
            elif missing:
                novel[row] = True
        for source, slot, start, stop in categories:
            value, index = -np.inf if np.isnan(rows[row, source]) else rows[row, source], start
            while index < stop and known[index] != value:
                index += 1
            if index < stop:
                features[row, slot + min(index - start, INDICATORS)] = 1
            else:
                novel[row] = True
    return features, numbers, novel
