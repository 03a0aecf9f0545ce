"""Four weeks of a stream in a fixed space: each column's mean and spread over every five minutes that had a record."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from fomostream.schema.stamps import DAY, MINUTE, WEEK

SLOT = 5 * MINUTE
# A stream with fewer records than slots reaches further back.
CAPACITY = (4 * WEEK + DAY) // SLOT
# Keeps sums of squares within float32.
REACH = 1e15


@dataclass
class Profile:
    """Slots are in the order of the wall clock. A column's mean is NaN in those where it had no number."""

    ARRAYS: ClassVar = ("origins", "times", "counts", "means", "spreads")

    names: list[str] = field(default_factory=list)
    # Means are measured from these, so that a large offset costs no digits.
    origins: np.ndarray = field(default_factory=lambda: np.empty(0))
    times: np.ndarray = field(default_factory=lambda: np.empty(0))  # the mean of each slot's records
    counts: np.ndarray = field(default_factory=lambda: np.empty(0))
    means: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))
    spreads: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))

    def keep_columns(self, names: list[str]) -> None:
        """From now on hold these. New ones have no past."""
        if names != self.names:
            index = {name: j for j, name in enumerate(self.names)}
            sources = [index.get(name, -1) for name in names]
            self.names, self.origins = names, np.append(self.origins, np.nan)[sources]
            self.means, self.spreads = (
                np.pad(array, ((0, 0), (0, 1)), constant_values=np.nan).take(sources, axis=1)
                for array in (self.means, self.spreads)
            )

    def add(self, walls: np.ndarray, numbers: np.ndarray) -> None:
        """`numbers` is (records, columns), with NaN for a missing cell."""
        if not len(walls):
            return
        first = numbers[np.isnan(numbers).argmin(axis=0), np.arange(numbers.shape[1])]
        self.origins = np.where(np.isnan(self.origins), first, self.origins)
        # Slots that late records fall in are made again. Those far ahead are of a clock that has been set back.
        open_slots = slice(*self.times.searchsorted([walls.min() - SLOT, walls[-1] + DAY]))
        merged = _merged(
            np.r_[self.times[open_slots], walls],
            np.r_[self.counts[open_slots], np.ones(len(walls))],
            np.r_[self.means[open_slots], (numbers - self.origins).clip(-REACH, REACH)],
            np.r_[self.spreads[open_slots], np.zeros_like(numbers)],
        )
        for name, new in zip(self.ARRAYS[1:], merged, strict=True):
            old = getattr(self, name)[: open_slots.start]
            setattr(self, name, np.concatenate([old, new], dtype=old.dtype)[-CAPACITY:].copy())


def _merged(times: np.ndarray, counts: np.ndarray, means: np.ndarray, spreads: np.ndarray) -> tuple[np.ndarray, ...]:
    order = np.argsort(times, kind="stable")
    times, counts, means, spreads = times[order], counts[order], means[order], spreads[order]
    # Rounded, so that stamps on the five minutes stay in one slot however they jitter.
    starts = np.flatnonzero(np.diff(np.floor(times / SLOT + 0.5), prepend=-np.inf))
    present = ~np.isnan(means)
    weights, means, spreads = present * counts[:, None], np.where(present, means, 0), np.where(present, spreads, 0)
    records, cells = np.add.reduceat(counts, starts), np.add.reduceat(weights, starts)
    cells[cells == 0] = np.nan
    mean, square = (np.add.reduceat(weights * each, starts) / cells for each in (means, means**2 + spreads**2))
    return np.add.reduceat(counts * times, starts) / records, records, mean, np.sqrt((square - mean**2).clip(0))
