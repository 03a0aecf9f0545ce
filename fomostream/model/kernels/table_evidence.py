"""Rows to evidence: the compiled twin of `fomostream.model.table_evidence`.

Throughout, `own[i]` is row i's index in the context, or -1 for a new row. A context row is described as if it were new.
"""

import math

import numpy as np

from fomostream.compiled.bisect import count_below
from fomostream.compiled.compiler import compiled, inlined, step
from fomostream.compiled.lanes import (
    LANES,
    first_lanes,
    fma,
    if_less,
    load,
    magnitude,
    minimum,
    number,
    splat,
    sqrt,
    store,
    total,
)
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
    points, evidence = place(marginals, rows, own, np.bool_(True))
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
def place(marginals: Marginals, rows: np.ndarray, own: np.ndarray, described: bool) -> tuple[np.ndarray, Evidence]:
    """Each row as a point in both metrics and, if it is to be `described`, the evidence that single columns give."""
    ordered = marginals.ordered
    d, n = ordered.shape
    width = -(-d // LANES) * LANES
    points = np.zeros((METRICS, len(rows), width), np.float32)
    columns = np.zeros((len(rows) * described, CELL_EVIDENCE, width), np.float32)
    beyond, exact = np.zeros(len(rows)), np.empty(LANES)
    values, ranks, scratch = np.zeros((3, LANES), np.float32)
    # A few columns at a time, so that their sorted values stay in the cache.
    for first in range(0, d, LANES):
        count = min(LANES, d - first)
        for row in range(len(rows)):
            for lane, j in enumerate(range(first, first + count)):
                exact[lane] = (rows[row, j] - marginals.centre[j]) / marginals.scale[j]
                values[lane] = min(max(exact[lane], ordered[j, 0] - REACH), ordered[j, n - 1] + REACH)
            _rank(ordered[first : first + count], values, ranks, scratch)
            member = int(own[row] >= 0 and n > 1)
            for lane, j in enumerate(range(first, first + count)):
                value, low = values[lane], np.int64(ranks[lane])
                high = _past_ties(ordered[j], value, low)
                alone = member if high - low == 1 else 0
                gaussian = marginals.quantiles[alone, low + high - alone]
                if low == 0 and high == alone:
                    gaussian -= math.asinh(ordered[j, alone] - value)
                    beyond[row] = max(beyond[row], (ordered[j, alone] - exact[lane]) / marginals.tails[0, j])
                elif high == n and low == n - alone:
                    gaussian += math.asinh(value - ordered[j, n - 1 - alone])
                    beyond[row] = max(beyond[row], (exact[lane] - ordered[j, n - 1 - alone]) / marginals.tails[1, j])
                points[0, row, j], points[1, row, j] = gaussian, value / marginals.span[j]
                if described:
                    _place_cell(ordered[j], value, gaussian, low, high, member, columns[row], j)
    outermost = np.empty(len(rows), np.float32)
    for row in range(len(rows)):
        outermost[row] = math.log1p(min(beyond[row], 1e300))
    return points, Evidence(columns, np.empty((len(rows), ROW_EVIDENCE), np.float32), outermost)


def to_points(marginals: Marginals, rows: np.ndarray) -> np.ndarray:
    """The points alone, for new rows."""
    return place(marginals, rows, np.full(len(rows), -1), False)[0]


@inlined
def _place_cell(
    ordered: np.ndarray, value: float, gaussian: float, low: int, high: int, member: int, columns: np.ndarray, j: int
) -> None:
    """The context's values from `low` to `high` equal this one."""
    n = len(ordered)
    columns[Cell.QUANTILE_ABOVE.value, j], columns[Cell.QUANTILE_BELOW.value, j] = max(gaussian, 0), min(gaussian, 0)
    columns[Cell.STANDARD_SCORE.value, j] = value
    columns[Cell.RARITY.value, j] = math.sqrt(n / (max(high - low - member, 0) + 0.5)) / 8
    for kind, count in ((Cell.NARROW_GAP.value, 2), (Cell.WIDE_GAP.value, n // 16 + 2)):
        left, right = high - count - member, low + count + member - 1
        to_left = value - ordered[left] if left >= 0 else np.inf
        to_right = ordered[right] - value if right < n else np.inf
        columns[kind, j] = min(max(min(to_left, to_right), 0), REACH) * math.sqrt(n / count)


@inlined
def _rank(ordered: np.ndarray, values: np.ndarray, below: np.ndarray, met: np.ndarray) -> None:
    """Per column, how many context values are less than the row's.

    All the binary searches take each step together, so that their cache misses overlap.
    """
    store(below, (0,), splat(0))
    size = ordered.shape[1]
    while size > 0:
        half = (size + 1) // 2
        for j in range(len(ordered)):
            met[j] = number(ordered, (j, np.int32(below[j]) + half - 1))
        # As a vector, since a branch on each would be guessed wrong half of the time.
        store(below, (0,), load(below, (0,)) + if_less(load(met, (0,)), load(values, (0,)), half, 0))
        size //= 2


@inlined
def _past_ties(ordered: np.ndarray, value: float, low: int) -> int:
    """How many are at most `value`, if `low` are less. It gallops, since most values have no tie."""
    leap = 1
    while low + leap <= len(ordered) and ordered[low + leap - 1] <= value:
        low, leap = low + leap, 2 * leap
    while leap > 1:
        leap //= 2
        low += leap * (low + leap <= len(ordered) and ordered[low + leap - 1] <= value)
    return low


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
                hidden[row, end] = count_below(neighbourhood.sample, hidden[row, end], False)
    search(points[0], neighbourhood.sample_panels, hidden, nearest[METRICS])
    for row in range(len(own)):
        for rank in range(NEIGHBOURS):
            nearest[METRICS, row, rank] = neighbourhood.sample[nearest[METRICS, row, rank]]
    return nearest


@inlined
def _distance(a: np.ndarray, b: np.ndarray) -> float:
    squares = splat(0)
    for start in range(0, len(a), LANES):
        difference = load(a, (start,)) - first_lanes(load(b, (start,)), len(b) - start)
        squares = fma(difference, difference, squares)
    return math.sqrt(total(squares))


@inlined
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
        # Sums are about the nearest, or a far point's distance would drown the neighbours' spread.
        origin = here - first_lanes(load(context, (near[0], start)), context.shape[1] - start)
        sums = squares = splat(0)
        closest = splat(np.inf)
        for rank in range(NEIGHBOURS):
            difference = here - first_lanes(load(context, (near[rank], start)), context.shape[1] - start)
            sums, squares = sums + (difference - origin), fma(difference - origin, difference - origin, squares)
            closest = minimum(closest, magnitude(difference))
            if rank < 4:
                manhattan = manhattan + magnitude(difference)
        shift = sums / NEIGHBOURS
        mean, spread = origin + shift, magnitude(squares / NEIGHBOURS - shift * shift)
        usual = load(typical, (start,))
        store(residual, (start,), mean)
        store(columns, (Cell.RANK_RESIDUAL + CELL_STRIDE * metric, start), mean / sqrt(usual))
        store(columns, (Cell.RANK_LOCAL_RESIDUAL + CELL_STRIDE * metric, start), mean / sqrt(fma(0.2, usual, spread)))
        store(columns, (Cell.RANK_CLOSEST + CELL_STRIDE * metric, start), 4 * closest / sqrt(usual))
        residual_squares, spreads = fma(mean, mean, residual_squares), spreads + spread
    whole[Row.RANK_RESIDUAL + ROW_STRIDE * metric] = math.sqrt(total(residual_squares))
    whole[Row.RANK_SPREAD + ROW_STRIDE * metric] = math.sqrt(total(spreads))
    whole[Row.RANK_MANHATTAN + ROW_STRIDE * metric] = total(manhattan)


@step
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
            even = odd = splat(0)
            for k in range(first, last, 2):
                even = fma(number(residual, (k,)), load(precision, (k, start - first)), even)
                odd = fma(number(residual, (k + 1,)), load(precision, (k + 1, start - first)), odd)
            sums = even + odd
            store(solved, (start,), sums)
            squares = fma(sums, load(residual, (start,)), squares)
        block = max(total(squares), 0)
        # Sherman-Morrison: the same, had this row never been part of the covariance.
        left_out = 1 / max(1 - leverage * block, 0.05)
        for start in range(first, last, LANES):
            store(out, (start,), left_out * load(solved, (start,)) * load(dependence.conditional, (kind, start)))
        squared += left_out * block
    return math.sqrt(squared)
