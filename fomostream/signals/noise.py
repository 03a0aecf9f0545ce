"""Noise that depends on a column's level or on the other columns, as that of a count, a ratio or a mean does.

It is a log-linear model of the size of the forecast's errors, fitted by stochastic gradient descent.
"""

import math

import numpy as np

from fomostream.block.layout import GROUP, Record
from fomostream.compiled.compiler import inlined, step
from fomostream.compiled.lanes import LANES, first_lanes, fma, load, splat, store, total
from fomostream.compiled.scalars import clip
from fomostream.signals.filters import LEAST_NOISE, LOCAL_REACH

# Standard scores count up to the first, and change the log of the noise by at most the second.
FARTHEST, MOST_CHANGE = 3.0, 3.0
# The rate of learning falls to this.
RATE = 0.01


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
            if cell.is_missing or not column.panes:
                continue
            miss = abs(cell.filters.scaled_error) + LEAST_NOISE * column.spread / cell.noise
            surprise = (min(miss, LOCAL_REACH) - 1) * (RATE + 4 / (column.learned + 8))
            column.noise = max(column.noise + surprise / 2, math.log(LEAST_NOISE / 4 * column.spread))
            column.own_noise += surprise / 4 * _standard(column, np.float64(column.filters.level_4))
            for start in range(0, size, LANES):
                others, weights = (
                    first_lanes(load(levels, (0, start)), size - start),
                    load(column.noise_weights, (start,)),
                )
                store(column.noise_weights, (start,), fma(others, surprise / squares, weights * (1 - RATE / 50)))
            column.noise_weights[k] = 0


@inlined
def _standard(column: Record, value: float) -> float:
    return clip((value - column.mean) / column.spread, -FARTHEST, FARTHEST)
