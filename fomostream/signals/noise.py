"""Noise that depends on a column's level or on the other columns, as that of a count, a ratio or a mean does.

It is a log-linear model of the forecast's root mean square error, fitted by stochastic gradient descent.
"""

import math

import numpy as np

from fomostream.block.layout import GROUP, Record
from fomostream.compiled.compiler import inlined, step
from fomostream.compiled.lanes import LANES, first_lanes, fma, load, splat, store, total
from fomostream.compiled.scalars import clip
from fomostream.signals.filters import LEAST_NOISE

# Standard scores count up to the first, and change the log of the noise by at most the second.
FARTHEST, MOST_CHANGE = 3.0, 3.0
# An error counts for at most this many times the noise, whose usual size averages over this many records.
REACH, SPAN = 5.0, 1000.0
# The weights learn at the first rate, and by the second more until a column has had about this many records.
RATE, YOUNG_RATE, YOUTH = 0.001, 0.02, 300.0


@step
def expect_noise(columns: np.ndarray, cells: np.ndarray, levels: np.ndarray) -> None:
    """Fill in each cell's noise. `levels` is room to work in."""
    for first in range(0, len(columns), GROUP):
        size = min(GROUP, len(columns) - first)
        for k in range(size):
            levels[0, k] = _standard(columns[first + k], cells[first + k].value)
        for k in range(size):
            column, sums = columns[first + k], splat(0)
            for start in range(0, size, LANES):
                sums = fma(
                    first_lanes(load(levels, (0, start)), size - start), load(column.noise_weights, (start,)), sums
                )
            # Its own level is from before this record, or a spike would excuse itself.
            change = total(sums) + column.own_noise * _standard(column, np.float64(column.filters.level_4))
            noise = math.exp(column.noise + clip(change, -MOST_CHANGE, MOST_CHANGE))
            cells[first + k].noise = noise + LEAST_NOISE * column.spread


@step
def learn_noise(columns: np.ndarray, cells: np.ndarray, levels: np.ndarray) -> None:
    """Before the filters move on."""
    for first in range(0, len(columns), GROUP):
        size, squares = min(GROUP, len(columns) - first), 2.0
        for k in range(size):
            levels[0, k] = level = _standard(columns[first + k], cells[first + k].value)
            squares += level * level
        for k in range(size):
            column, cell = columns[first + k], cells[first + k]
            if cell.is_missing or cell.is_in_doubt or not column.panes:
                continue
            ratio = min(cell.filters.scaled_error**2 + (LEAST_NOISE * column.spread / cell.noise) ** 2, REACH**2)
            column.noise += math.log1p((ratio - 1) / min(column.learned / 4 + 1.5, SPAN)) / 2
            column.noise = max(column.noise, math.log(LEAST_NOISE / 4 * column.spread))
            surprise = (ratio - 1) * (RATE + YOUNG_RATE / (1 + column.learned / YOUTH))
            column.own_noise += surprise / 4 * _standard(column, np.float64(column.filters.level_4))
            for start in range(0, size, LANES):
                others, weights = (
                    first_lanes(load(levels, (0, start)), size - start),
                    load(column.noise_weights, (start,)),
                )
                store(column.noise_weights, (start,), fma(others, surprise / squares, weights * (1 - RATE / 10)))
            column.noise_weights[k] = 0


@inlined
def _standard(column: Record, value: float) -> float:
    return clip((value - column.mean) / column.spread, -FARTHEST, FARTHEST)
