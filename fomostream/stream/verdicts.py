"""An operator's verdicts, and a bounded store of the records that they were given on."""

from dataclasses import dataclass, field

import numpy as np

from fomostream.schema.cells import encode

OUTLIER, NORMAL, UNKNOWN = 1, 0, -1
# The latest this many of each verdict are kept.
CAPACITY = 1000
# A refresh is due once the verdicts have grown by this share.
GROWTH = 0.25

_SPELLINGS = {OUTLIER: ["1", "yes", "outlier"], NORMAL: ["0", "no", "normal"], UNKNOWN: ["-1", "unknown"]}
_CELLS = {
    verdict: encode(
        [""], spelt := [case(word) for word in words for case in (str.lower, str.title, str.upper)], len(spelt)
    )
    for verdict, words in _SPELLINGS.items()
}


def read_verdicts(cells: np.ndarray) -> np.ndarray:
    """OUTLIER, NORMAL or UNKNOWN for each cell, or NaN where it is none of them."""
    verdicts = np.where(np.isnan(cells), UNKNOWN, np.nan)
    for verdict, spellings in _CELLS.items():
        verdicts[np.isin(cells, spellings.values)] = verdict
    return verdicts


@dataclass
class Verdicts:
    """Rows in the reservoir's columns, oldest first. They are raw, but that a counter's cell holds its rate."""

    rows: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    is_outlier: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    # How many of them the context was made with.
    fitted: int = 0

    def need_refresh(self) -> bool:
        return len(self.rows) > (1 + GROWTH) * self.fitted

    def add(self, rows: np.ndarray, is_outlier: np.ndarray) -> None:
        self.rows = np.concatenate([self.widened(rows.shape[1]), rows])
        self.is_outlier = np.concatenate([self.is_outlier, is_outlier])

    def widened(self, columns: int) -> np.ndarray:
        """The rows, with the columns that have appeared since they were stored."""
        return np.pad(self.rows, ((0, 0), (0, columns - self.rows.shape[1])), constant_values=np.nan)

    def forget(self, columns: list[int]) -> None:
        """The cells of columns that have become counters, or ceased to be."""
        self.rows[:, [column for column in columns if column < self.rows.shape[1]]] = np.nan

    def slide(self, columns: np.ndarray) -> None:
        """Drop the oldest, and the cells that `columns` is false for. Mark the rest as part of the next context."""
        self.rows = self.widened(len(columns))[:, columns].copy("C")
        kept = np.sort(np.concatenate([np.flatnonzero(self.is_outlier == kind)[-CAPACITY:] for kind in (False, True)]))
        self.rows, self.is_outlier, self.fitted = self.rows[kept], self.is_outlier[kept], len(kept)
