"""Find the copies of a context row. One would be its own nearest neighbour, which no new row is."""

from typing import NamedTuple

import numpy as np

from fomostream.compiled.bisect import count_below
from fomostream.compiled.compiler import compiled

# Chance makes fewer equal pairs than this for each larger group, unless it makes hardly any.
PAIRS_FOR_A_GROUP = 50


class Originals(NamedTuple):
    """The context rows that have no equal there."""

    hashes: np.ndarray  # sorted
    indices: np.ndarray


def find_originals(context: np.ndarray) -> Originals:
    hashes = _hashes(context)
    order = np.argsort(hashes)
    differs = np.r_[True, np.diff(hashes[order]) != 0, True]
    alone = order[differs[:-1] & differs[1:]]
    return Originals(hashes[alone], alone)


def resent(context: np.ndarray) -> np.ndarray:
    """The later row of each equal pair, unless rows repeat by themselves, which would make larger groups too."""
    hashes = _hashes(context)
    counts = np.unique(hashes, return_counts=True)[1]
    if np.count_nonzero(counts == 2) <= PAIRS_FOR_A_GROUP * np.count_nonzero(counts > 2):
        return np.arange(0)
    return np.argsort(hashes, kind="stable")[counts.cumsum()[counts == 2] - 1]


@compiled
def copied(originals: Originals, rows: np.ndarray) -> np.ndarray:
    """For each row, the index of the original that it is a copy of, or -1."""
    (hashes, indices), own = originals, np.full(len(rows), -1)
    for row, wanted in enumerate(_hashes(rows)):
        place = count_below(hashes, wanted, False)
        if place < len(hashes) and hashes[place] == wanted:
            own[row] = indices[place]
    return own


@compiled
def _hashes(rows: np.ndarray) -> np.ndarray:
    cells, hashes = rows.view(np.uint64), np.zeros(len(rows), np.uint64)
    for row in range(len(rows)):
        for cell in cells[row]:
            mixed = (hashes[row] ^ cell) * np.uint64(0x9E3779B97F4A7C15)
            hashes[row] = mixed ^ (mixed >> np.uint64(32))
    return hashes
