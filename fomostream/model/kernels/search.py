"""Exact nearest neighbours by brute force, without sorting."""

import numpy as np

from fomostream.compiled.compiler import allocating, inlined
from fomostream.compiled.lanes import LANES, at_most, count_bits, load, minimum, splat, store
from fomostream.compiled.product import affine
from fomostream.model.layout import NEIGHBOURS

FAR = np.float32(3e38)


@inlined
def group_size(columns: int) -> int:
    """Rows that share each pass over the context. A narrow one is in the cache, and their distances must be too."""
    return 12 if columns <= 128 else 32


@allocating
def search(points: np.ndarray, panels: np.ndarray, hidden: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with each point's nearest context rows, in order, leaving out rows `hidden[i, 0]:hidden[i, 1]`."""
    together = group_size(points.shape[1])
    distances = np.empty((min(together, len(points)), len(panels) * LANES), np.float32)
    scratch, starts = np.zeros(5 * LANES + 2, np.float32), np.empty(len(panels) + 1, np.int32)
    for start in range(0, len(points), together):
        group = points[start : start + together]
        affine(group, panels, distances)
        for row in range(len(group)):
            distances[row, hidden[start + row, 0] : hidden[start + row, 1]] = FAR
            _select(distances[row], _bound(distances[row], scratch[: 2 * LANES]), starts, scratch, out[start + row])


@inlined
def _bound(distances: np.ndarray, minima: np.ndarray) -> np.float32:
    """A distance that only a few more than NEIGHBOURS rows are within: the 16th least of 32 disjoint sets' minima."""
    even = odd = splat(FAR)
    for start in range(0, len(distances) - LANES, 2 * LANES):
        even = minimum(even, load(distances, (start,)))
        odd = minimum(odd, load(distances, (start + LANES,)))
    store(minima, (0,), even)
    store(minima, (LANES,), odd)
    bound = FAR
    for candidate in minima:
        within = count_bits(at_most(even, candidate)) + count_bits(at_most(odd, candidate))
        bound = min(bound, candidate if within >= NEIGHBOURS else FAR)
    return bound


@inlined
def _select(distances: np.ndarray, bound: np.float32, starts: np.ndarray, best: np.ndarray, out: np.ndarray) -> None:
    # Noting which vectors hold a candidate needs no branch, and a mispredicted branch costs more than a vector.
    promising = 0
    for start in range(0, len(distances), LANES):
        starts[promising] = start
        promising += at_most(load(distances, (start,)), bound) != 0
    # `best` and `out` stay sorted. A candidate's slot is how many of them are as near, and the rest move up by one.
    store(best, (0,), splat(FAR))
    order, found = best[2 * LANES + 1 :], 0
    for start in starts[:promising]:
        hits = at_most(load(distances, (start,)), bound)
        while hits:
            index = start + count_bits((hits & -hits) - 1)
            hits &= hits - 1
            slot = count_bits(at_most(load(best, (0,)), distances[index]))
            store(best, (slot + 1,), load(best, (slot,)))
            store(order, (slot + 1,), load(order, (slot,)))
            best[slot], order[slot] = distances[index], index
            found += slot < NEIGHBOURS
    # A tiny context repeats its farthest row.
    for slot in range(NEIGHBOURS):
        out[slot] = order[min(slot, found - 1)] if found else 0
