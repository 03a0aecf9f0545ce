"""From raw rows to the numbers that the table layers see."""

from typing import NamedTuple

import numpy as np

from fomostream.schema.cells import is_number
from fomostream.schema.roles import NUMERIC, Role

# A category column gets an indicator for each of its commonest values, and one for all the others.
INDICATORS = 12
# A category is no news once this many rows have had it, or this share of them.
FAMILIAR_COUNT, FAMILIAR_SHARE = 5, 0.004


class Category(NamedTuple):
    """A text column, and where its indicators are in the table."""

    name: str
    source: int
    known: np.ndarray  # every value in the context, commonest first, with missing as -inf
    slots: slice
    familiar: np.ndarray  # those of them that are no news


class Features:
    """How each scored column becomes numbers. It is fitted to a `context`, whose columns have these `roles`.

    A table has the numeric columns, an indicator for each that has gaps, and then the categories' indicators.
    """

    def __init__(self, roles: dict[str, Role], context: np.ndarray) -> None:
        self.sources = np.flatnonzero([role in NUMERIC for role in roles.values()])
        present = is_number(numbers := context[:, self.sources])
        ordered, counts = np.sort(np.where(present, numbers, np.nan), axis=0), np.count_nonzero(present, axis=0)
        # A gap is filled with the median.
        self.low, self.fill, self.high = np.nan_to_num(
            np.take_along_axis(ordered, np.array([0 * counts, counts // 2, counts - 1]), 0)
        )
        self.gappy = np.flatnonzero(counts < len(context))
        self.width = len(self.sources) + len(self.gappy)
        self.categories = [
            self._category(name, source, context[:, source])
            for source, (name, role) in enumerate(roles.items())
            if role is Role.CATEGORY
        ]

    def table(self, rows: np.ndarray) -> np.ndarray:
        table, d = np.zeros((len(rows), self.width)), len(self.sources)
        present = is_number(numbers := rows[:, self.sources])
        table[:, :d] = np.where(present, numbers, self.fill)
        if len(self.gappy):
            table[:, d : d + len(self.gappy)] = ~present[:, self.gappy]
        for _, source, known, slots, _ in self.categories:
            row, index = np.nonzero(category_values(rows[:, source])[:, None] == known)
            table[row, slots.start + np.minimum(index, INDICATORS)] = 1
        return table

    def is_novel(self, rows: np.ndarray) -> np.ndarray:
        """Whether each row has a category that the context lacks, or has hardly had."""
        return ~np.all([np.isin(category_values(rows[:, each.source]), each.familiar) for each in self.categories], 0)

    def _category(self, name: str, source: int, cells: np.ndarray) -> Category:
        values, counts = np.unique(category_values(cells), return_counts=True)
        known = values[np.argsort(-counts, kind="stable")]
        start, self.width = self.width, self.width + min(len(known), INDICATORS + 1)
        familiar = values[counts >= min(FAMILIAR_COUNT, FAMILIAR_SHARE * len(cells))]
        return Category(name, source, known, slice(start, self.width), familiar)


def category_values(cells: np.ndarray) -> np.ndarray:
    """Missing is a value like any other, so it must equal itself."""
    return np.where(np.isnan(cells), -np.inf, cells)
