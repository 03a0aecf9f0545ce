"""How columns predict each other, within groups: each one's error given the others, and the Mahalanobis distance."""

import math

import numpy as np

from fomostream.block.layout import GROUP
from fomostream.compiled.compiler import step
from fomostream.compiled.lanes import LANES, first_lanes, fma, load, splat, store, total
from fomostream.compiled.scalars import clip, invert
from fomostream.signals.filters import MEMORY

# In variances of each column.
RIDGE = 0.005
# A value counts for no more than this many of its column's ranges.
WILD = 10.0


@step
def relate(columns: np.ndarray, cells: np.ndarray, deviations: np.ndarray) -> None:
    """Fill in those statistics of each cell. `deviations` is room to work in."""
    squares = 0.0
    for first in range(0, len(columns), GROUP):
        size = min(GROUP, len(columns) - first)
        for k in range(size):
            # A column that is far out does not drag the others along.
            column = columns[first + k]
            reach = WILD * (column.high - column.low + column.spread)
            deviations[0, k] = clip(cells[first + k].value, column.low - reach, column.high + reach) - column.mean
        for k in range(size):
            column, cell, sums = columns[first + k], cells[first + k], splat(0)
            for start in range(0, size, LANES):
                sums = fma(
                    first_lanes(load(deviations, (0, start)), size - start), load(column.relation, (start,)), sums
                )
            deviation = cell.value - column.mean
            cell.filters.relation_error = error = deviation + total(sums)
            squares += deviation * error * column.precision
    distance = math.sqrt(max(squares, 0.0) / len(columns))
    for j in range(len(columns)):
        cells[j].filters.mahalanobis = distance


@step
def learn_relations(columns: np.ndarray, cells: np.ndarray, deviations: np.ndarray, learned: int) -> None:
    rate = 1 / min(learned, MEMORY)
    for first in range(0, len(columns), GROUP):
        size = min(GROUP, len(columns) - first)
        for k in range(size):
            column = columns[first + k]
            # One wild value must not decide the fit.
            reach = WILD * (column.high - column.low + column.spread)
            deviations[0, k] = deviation = clip(cells[first + k].value - column.mean, -reach, reach)
            column.mean += rate * deviation
        for k in range(size):
            covariance, own = columns[first + k].covariance, (1 - rate) * deviations[0, k]
            for start in range(0, size, LANES):
                old, product = load(covariance, (start,)), first_lanes(load(deviations, (0, start)), size - start) * own
                store(covariance, (start,), fma(product - old, rate, old))


@step
def fit_relations(columns: np.ndarray, matrix: np.ndarray, learned: int) -> None:
    for first in range(0, len(columns), GROUP):
        size = min(GROUP, len(columns) - first)
        for a in range(size):
            column = columns[first + a]
            for b in range(size):
                matrix[a, b] = column.covariance[b]
            # More of it as rows get scarce.
            matrix[a, a] += (RIDGE + (size / max(learned, 1)) ** 2) * max(column.spread**2, matrix[a, a])
        invert(matrix, size)
        for a in range(size):
            column = columns[first + a]
            column.precision = matrix[a, a]
            for b in range(size):
                column.relation[b] = matrix[a, b] / matrix[a, a] * (a != b)
