"""Rows to evidence: the compiled twin of `fomostream.model.table_evidence`.

Throughout, `own[i]` is row i's index in the context, or -1 for a new row. A context row is described as if it were new.
"""

import math

import numpy as np

from fomostream.compiled.compiler import compiled
from fomostream.compiled.lanes import LANES, fma, load, magnitude, minimum, splat, sqrt, store, total
from fomostream.evidence import BLOCK, CELL_EVIDENCE, ROW_EVIDENCE, Cell, Row
from fomostream.model.kernels.search import search
from fomostream.model.layout import (
    CELL_STRIDE,
    METRICS,
    NEIGHBOUR_RANKS,
    NEIGHBOURS,
    REACH,
    ROW_STRIDE,
    SAMPLE_RANKS,
    Dependence,
    Evidence,
    Geometry,
    Marginals,
    Neighbourhood,
)


@compiled
def describe(geometry: Geometry, rows: np.ndarray, own: np.ndarray) -> Evidence:
    marginals, neighbourhood, dependence = geometry
    points, evidence = place(marginals, rows, own)
    nearest = neighbours(neighbourhood, points, own)
    residual = np.empty(points.shape[2], np.float32)
    solved = np.empty_like(residual)
    for row in range(len(rows)):
        columns, whole = evidence.columns[row], evidence.rows[row]
        for metric in range(METRICS):
            point, context, near = points[metric, row], neighbourhood.points[metric], nearest[metric, row]
            for slot, rank in enumerate(NEIGHBOUR_RANKS):
                whole[Row.RANK_NEIGHBOUR_1 + ROW_STRIDE * metric + slot] = _distance(point, context[near[rank]])
            _compare(point, context, near, dependence.typical[metric], metric, residual, columns, whole)
            errors = columns[Cell.RANK_LOCAL_ERROR + metric]
            whole[Row.RANK_LOCAL_MAHALANOBIS + metric] = condition(
                dependence, METRICS + metric, own[row], residual, solved, errors
            )
            for start in range(0, len(point), LANES):
                store(residual, (start,), load(point, (start,)) - load(dependence.mean, (metric, start)))
            whole[Row.RANK_FROM_MEAN + ROW_STRIDE * metric] = _distance(point, dependence.mean[metric])
            errors = columns[Cell.RANK_ERROR + metric]
            whole[Row.RANK_MAHALANOBIS + metric] = condition(dependence, metric, own[row], residual, solved, errors)
        for slot, rank in enumerate(SAMPLE_RANKS):
            sampled = neighbourhood.points[0, nearest[METRICS, row, rank]]
            whole[Row.SAMPLE_NEIGHBOUR_2 + slot] = _distance(points[0, row], sampled)
        for kind in range(CELL_EVIDENCE):
            for start in range(0, columns.shape[1], LANES):
                store(columns, (kind, start), 4 * sqrt(sqrt(magnitude(load(columns, (kind, start))) + 0.05)))
    return evidence


@compiled
def place(marginals: Marginals, rows: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, Evidence]:
    """Each row as a point in both metrics, and the evidence that single columns give."""
    ordered = marginals.ordered
    d, n = ordered.shape
    width = -(-d // LANES) * LANES
    points = np.zeros((METRICS, len(rows), width), np.float32)
    columns = np.zeros((len(rows), CELL_EVIDENCE, width), np.float32)
    beyond = np.empty(len(rows), np.float32)
    exact, values = np.empty(d), np.empty(d, np.float32)
    below, through = np.empty(d, np.uint32), np.empty(d, np.uint32)
    for row in range(len(rows)):
        member = int(own[row] >= 0 and n > 1)
        for j in range(d):
            exact[j] = (rows[row, j] - marginals.centre[j]) / marginals.scale[j]
            values[j] = min(max(exact[j], ordered[j, 0] - REACH), ordered[j, n - 1] + REACH)
        _rank(ordered, values, below, through)
        outermost = 0.0
        for j in range(d):
            value, low, high = values[j], int(below[j]), int(through[j])
            alone = member if high - low == 1 else 0
            gaussian = marginals.quantiles[alone, low + high - alone]
            if low == 0 and high == alone:
                gaussian -= math.asinh(ordered[j, alone] - value)
                outermost = max(outermost, (ordered[j, alone] - exact[j]) / marginals.tails[0, j])
            elif high == n and low == n - alone:
                gaussian += math.asinh(value - ordered[j, n - 1 - alone])
                outermost = max(outermost, (exact[j] - ordered[j, n - 1 - alone]) / marginals.tails[1, j])
            points[0, row, j], points[1, row, j] = gaussian, value / marginals.span[j]
            columns[row, Cell.QUANTILE_ABOVE.value, j] = max(gaussian, 0)
            columns[row, Cell.QUANTILE_BELOW.value, j] = min(gaussian, 0)
            columns[row, Cell.STANDARD_SCORE.value, j] = value
            columns[row, Cell.RARITY.value, j] = math.sqrt(n / (max(high - low - member, 0) + 0.5)) / 8
            for kind, count in ((Cell.NARROW_GAP.value, 2), (Cell.WIDE_GAP.value, n // 16 + 2)):
                left, right = high - count - member, low + count + member - 1
                to_left = value - ordered[j, left] if left >= 0 else np.inf
                to_right = ordered[j, right] - value if right < n else np.inf
                columns[row, kind, j] = min(max(min(to_left, to_right), 0), REACH) * math.sqrt(n / count)
        beyond[row] = math.log1p(min(outermost, 1e300))
    return points, Evidence(columns, np.empty((len(rows), ROW_EVIDENCE), np.float32), beyond)


@compiled
def to_points(marginals: Marginals, rows: np.ndarray) -> np.ndarray:
    """The points alone, for new rows. It goes a few rows at a time, so that the unwanted evidence stays in cache."""
    points = np.empty((METRICS, len(rows), -(-rows.shape[1] // LANES) * LANES), np.float32)
    for start in range(0, len(rows), LANES):
        some = rows[start : start + LANES]
        placed = place(marginals, some, np.full(len(some), -1))[0]
        for metric in range(METRICS):
            for row in range(len(some)):
                for j in range(0, points.shape[2], LANES):
                    store(points, (metric, start + row, j), load(placed, (metric, row, j)))
    return points


@compiled
def _rank(ordered: np.ndarray, values: np.ndarray, below: np.ndarray, through: np.ndarray) -> None:
    """Per column, how many context values are less than, and at most, the row's.

    All the binary searches take each step together, so that their cache misses overlap.
    """
    below[:] = 0
    through[:] = 0
    size = ordered.shape[1]
    while size > 0:
        half = np.uint32((size + 1) // 2)
        for j in range(len(values)):
            below[j] += half * (ordered[j, below[j] + half - np.uint32(1)] < values[j])
            through[j] += half * (ordered[j, through[j] + half - np.uint32(1)] <= values[j])
        size //= 2


@compiled
def neighbours(neighbourhood: Neighbourhood, points: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Context indices (METRICS + 1, rows, NEIGHBOURS): the nearest in each metric, then the nearest of the sample."""
    nearest = np.empty((METRICS + 1, len(own), NEIGHBOURS), np.int32)
    hidden = np.zeros((len(own), 2), np.int64)
    for row in range(len(own)):
        if own[row] >= 0:
            hidden[row, 0], hidden[row, 1] = max(own[row] - neighbourhood.gap, 0), own[row] + neighbourhood.gap + 1
    for metric in range(METRICS):
        search(points[metric], neighbourhood.panels[metric], hidden, nearest[metric])
    for row in range(len(own)):
        if own[row] >= 0:
            for end in range(2):
                hidden[row, end] = np.searchsorted(neighbourhood.sample, hidden[row, end])
    search(points[0], neighbourhood.sample_panels, hidden, nearest[METRICS])
    for row in range(len(own)):
        for rank in range(NEIGHBOURS):
            nearest[METRICS, row, rank] = neighbourhood.sample[nearest[METRICS, row, rank]]
    return nearest


@compiled
def _distance(a: np.ndarray, b: np.ndarray) -> float:
    squares = splat(0)
    for start in range(0, len(a), LANES):
        difference = load(a, (start,)) - load(b, (start,))
        squares = fma(difference, difference, squares)
    return math.sqrt(total(squares))


@compiled
def _compare(
    point: np.ndarray,
    context: np.ndarray,
    near: np.ndarray,
    typical: np.ndarray,
    metric: int,
    residual: np.ndarray,
    columns: np.ndarray,
    whole: np.ndarray,
) -> None:
    """A point beside its neighbours, column by column. Leaves its difference from their mean in `residual`."""
    residual_squares = spreads = manhattan = splat(0)
    for start in range(0, len(point), LANES):
        here = load(point, (start,))
        sums = squares = splat(0)
        closest = splat(np.inf)
        for rank in range(NEIGHBOURS):
            difference = here - load(context, (near[rank], start))
            sums, squares = sums + difference, fma(difference, difference, squares)
            closest = minimum(closest, magnitude(difference))
            if rank < 4:
                manhattan = manhattan + magnitude(difference)
        mean = sums / NEIGHBOURS
        spread = magnitude(squares / NEIGHBOURS - mean * mean)
        usual = load(typical, (start,))
        store(residual, (start,), mean)
        store(columns, (Cell.RANK_RESIDUAL + CELL_STRIDE * metric, start), mean / sqrt(usual))
        store(columns, (Cell.RANK_LOCAL_RESIDUAL + CELL_STRIDE * metric, start), mean / sqrt(fma(0.2, usual, spread)))
        store(columns, (Cell.RANK_CLOSEST + CELL_STRIDE * metric, start), 4 * closest / sqrt(usual))
        residual_squares, spreads = fma(mean, mean, residual_squares), spreads + spread
    whole[Row.RANK_RESIDUAL + ROW_STRIDE * metric] = math.sqrt(total(residual_squares))
    whole[Row.RANK_SPREAD + ROW_STRIDE * metric] = math.sqrt(total(spreads))
    whole[Row.RANK_MANHATTAN + ROW_STRIDE * metric] = total(manhattan)


@compiled
def condition(
    dependence: Dependence, kind: int, own: int, residual: np.ndarray, solved: np.ndarray, out: np.ndarray
) -> float:
    """Fill `out` with each column's error when predicted from the others, and return the Mahalanobis distance."""
    precision = dependence.precision[kind]
    leverage = dependence.leverage[kind, own] if own >= 0 else 0.0
    squared = 0.0
    for first in range(0, len(residual), BLOCK):
        last = min(first + BLOCK, len(residual))
        squares = splat(0)
        for start in range(first, last, LANES):
            sums = splat(0)
            for k in range(first, last):
                sums = fma(residual[k], load(precision, (k, start - first)), sums)
            store(solved, (start,), sums)
            squares = fma(sums, load(residual, (start,)), squares)
        block = max(total(squares), 0)
        # Sherman-Morrison: the same, had this row never been part of the covariance.
        left_out = 1 / max(1 - leverage * block, 0.05)
        for start in range(first, last, LANES):
            store(out, (start,), left_out * load(solved, (start,)) * load(dependence.conditional, (kind, start)))
        squared += left_out * block
    return math.sqrt(squared)
