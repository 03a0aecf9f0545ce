"""Find the copies of a context row. One would be its own nearest neighbour, which no new row is."""

from typing import NamedTuple

import numpy as np

from fomostream.compiled.compiler import compiled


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


@compiled
def copied(hashes: np.ndarray, indices: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each row, the index of the original that it is a copy of, or -1."""
    own = np.full(len(rows), -1)
    for row, wanted in enumerate(_hashes(rows)):
        place = np.searchsorted(hashes, wanted)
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
