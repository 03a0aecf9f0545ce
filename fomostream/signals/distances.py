"""A record's mean squared distance from the one at each place in the ring.

Reading the rings takes longer than the sums do. So the distances of the next few records are measured together, from a
guess at their values. A record uses them if the guess was right to the bit, so that changes no result.
"""

import math
from typing import Any

import numpy as np

from fomostream.block.layout import RING_STEP, Record
from fomostream.block.pending import AHEAD
from fomostream.compiled.compiler import inlined, step
from fomostream.compiled.lanes import LANES, Lanes, fma, load, load64, number, splat, splat64, store

LEAST_SQUARE = 1e-8
# The processor fetches ahead in no more rings than this at a time.
TOGETHER = 8


@inlined
def note_terms(columns: np.ndarray, cells: np.ndarray, row: int) -> None:
    """The scale and the shift that turn a value in each column's ring into its part of a distance."""
    share = math.sqrt(1 / len(columns))
    for j in range(len(columns)):
        cell = cells[j]
        cell.scales[row] = scale = np.float32(share / columns[j].spread * (not cell.is_missing))
        cell.shifts[row] = -scale * np.float32(cell.value)


@step
def measure(head: Record, columns: np.ndarray, pending: Record, cells: np.ndarray) -> None:
    """Set the record's row of the squares: the one that was measured ahead for it, or else row 0."""
    note_terms(columns, cells, np.int64(0))
    row = pending.ahead
    for j in range(len(columns)):
        row *= cells[j].scales[0] == cells[j].scales[AHEAD] and cells[j].shifts[0] == cells[j].shifts[row]
    pending.row, squares = row, pending.squares
    if row:
        return
    for first in range(0, len(columns), TOGETHER):
        for start in range(_first_place(head), head.capacity, RING_STEP):
            sums = load64(squares, (0, start)) if first else splat64(LEAST_SQUARE)
            for j in range(first, min(first + TOGETHER, len(columns))):
                scaled = load64(columns[j].ring, (start,)) * number(cells[j].scales, (0,))
                sums = _add_square(sums, scaled, cells[j], 0)
            store(squares, (0, start), sums)
    store(squares, (0, head.capacity), load64(squares, (0, 0)))


@step
def measure_ahead(head: Record, columns: np.ndarray, pending: Record, cells: np.ndarray) -> None:
    """Fill in the other rows, from their terms. The records that join the ring meanwhile are too near to count."""
    squares = pending.squares
    for first in range(0, len(columns), TOGETHER):
        for start in range(_first_place(head), head.capacity, LANES):
            a = b = c = d = splat(LEAST_SQUARE)
            if first:
                a, b = load(squares, (1, start)), load(squares, (2, start))
                c, d = load(squares, (3, start)), load(squares, (4, start))
            for j in range(first, min(first + TOGETHER, len(columns))):
                cell = cells[np.uint64(j)]
                scaled = load(columns[np.uint64(j)].ring, (start,)) * number(cell.scales, (AHEAD,))
                a, b = _add_square(a, scaled, cell, 1), _add_square(b, scaled, cell, 2)
                c, d = _add_square(c, scaled, cell, 3), _add_square(d, scaled, cell, 4)
            for row, sums in enumerate((a, b, c, d)):
                store(squares, (row + 1, start), sums)
    for row in range(1, AHEAD + 1):
        store(squares, (row, head.capacity), load64(squares, (row, 0)))


@inlined
def _first_place(head: Record) -> int:
    return head.newest - head.newest % RING_STEP if head.written < head.capacity and not head.is_pinned else 0


@inlined
def _add_square(sums: Lanes, scaled: Lanes, cell: Any, row: int) -> Lanes:
    difference = scaled + number(cell.shifts, (row,))
    return fma(difference, difference, sums)
