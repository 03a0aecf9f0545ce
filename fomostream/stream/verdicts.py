"""An operator's verdicts, and a bounded store of the records that they were given on."""

from dataclasses import dataclass, field

import numpy as np

from fomostream.schema.cells import encode, in_columns

OUTLIER, NORMAL, UNKNOWN = 1, 0, -1
# The latest this many of each verdict are kept.
CAPACITY = 1000
# The ring is replayed, to calibrate their boost, once the verdicts have grown by this share.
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
    """Rows of these columns, oldest first. They are raw, but that a counter's cell holds its rate."""

    names: tuple[str, ...] = ()
    rows: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    is_outlier: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    # How many of them the last review took in, and how many the last replay of the ring did.
    fitted: int = 0
    replayed: int = 0

    @property
    def have_grown(self) -> bool:
        return len(self.rows) > (1 + GROWTH) * self.replayed

    def cells(self, names: tuple[str, ...]) -> np.ndarray:
        return in_columns(self.rows, self.names, names)

    def add(self, names: tuple[str, ...], rows: np.ndarray, is_outlier: np.ndarray) -> None:
        """From now on they have these columns."""
        self.rows, self.names = np.concatenate([self.cells(names), rows]), names
        self.is_outlier = np.concatenate([self.is_outlier, is_outlier])

    def reviewed(self, forgotten: set[str]) -> "Verdicts":
        """Without the oldest, and without the cells of columns that have become counters, or ceased to be."""
        kept = np.sort(np.concatenate([np.flatnonzero(self.is_outlier == kind)[-CAPACITY:] for kind in (False, True)]))
        names = tuple(name for name in self.names if name not in forgotten)
        return Verdicts(names, self.cells(names)[kept], self.is_outlier[kept], len(kept), self.replayed)
