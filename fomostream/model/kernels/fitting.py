"""The compiled steps of measuring a context. Each fills in arrays that `fomostream.model.geometry` has made."""

import math

import numpy as np

from fomostream.compiled.compiler import allocating, compiled, in_place
from fomostream.compiled.lanes import LANES, fma, load, number, splat, store
from fomostream.compiled.scalars import clip, invert
from fomostream.evidence import BLOCK, CONSTANT_SCALE, SMALLEST
from fomostream.model.kernels.search import FAR
from fomostream.model.layout import METRICS, NEIGHBOURS, VARIANCE_FLOOR, Dependence, Marginals

# A context value this many central ranges out is a glitch, and must not set its column's scale.
FENCE = 100.0
# A tail is measured on this many values, and is at least this many standard deviations long.
TAIL_VALUES, SHORTEST_TAIL = 8, 0.3


@in_place
def fill_marginals(ordered: np.ndarray, marginals: Marginals) -> None:
    """From the sorted columns (d, n), which it changes."""
    n = ordered.shape[1]
    for j in range(len(ordered)):
        values, standard = ordered[j], marginals.ordered[j]
        centre, low, high = values[n // 2], values[n // 50], values[n - 1 - n // 50]
        fence = FENCE * (high - low) if high > low else np.inf
        for row in range(n):
            values[row] = clip(values[row], low - fence, high + fence) - centre
        # In the unit of its range, the squares of tiny numbers do not vanish.
        unit, sums, squares = values[n - 1] - values[0], 0.0, 0.0
        for row in range(n):
            share = values[row] / unit
            sums, squares = sums + share, squares + share * share
        scale = unit * math.sqrt(squares / n - (sums / n) ** 2)
        if not scale > 0:
            scale = CONSTANT_SCALE * (abs(centre) if abs(centre) > SMALLEST else 1.0)
        for row in range(n):
            standard[row] = values[row] / scale
        marginals.centre[j], marginals.scale[j] = centre, scale
        marginals.span[j] = max(np.float64(standard[n - 1] - standard[0]), 1.0) / 5
        # The mean by which the lowest, and the highest, values pass the next one in.
        count, below, above = min(TAIL_VALUES, n - 1), 0.0, 0.0
        for rank in range(count):
            below += (standard[count] - standard[rank]) / count
            above += (standard[n - 1 - rank] - standard[n - 1 - count]) / count
        marginals.tails[0, j], marginals.tails[1, j] = max(below, SHORTEST_TAIL), max(above, SHORTEST_TAIL)


@in_place
def fill_panels(points: np.ndarray, stretch: np.ndarray, panels: np.ndarray) -> None:
    """|c|² - 2 c·x orders the rows c as their distance from x does. Each point is first stretched by its factor."""
    n, d = points.shape
    store(panels, (len(panels) - 1, d, 0), splat(FAR))
    for row in range(n):
        panel, lane, square = panels[row // LANES], row % LANES, np.float32(0)
        for j in range(d):
            value = number(points, (row, j)) * stretch[row]
            panel[j, lane], square = -2 * value, square + value * value
        panel[d, lane] = square


@compiled
def fill_dependence(points: np.ndarray, sample: np.ndarray, nearest: np.ndarray, d: int, found: Dependence) -> None:
    """From the context's padded points (METRICS, n, p), and the nearest of them to each row of the sample."""
    _, n, width = points.shape
    local, origin = np.empty((len(sample), width), np.float32), np.zeros(width, np.float32)
    for metric in range(METRICS):
        for start in range(0, width, LANES):
            sums = squares = splat(0)
            for row in range(n):
                sums = sums + load(points, (metric, row, start))
            store(found.mean, (metric, start), sums / n)
            for row in range(len(sample)):
                sums = splat(0)
                for rank in range(NEIGHBOURS):
                    sums = sums + load(points, (metric, nearest[metric, row, rank], start))
                residual = load(points, (metric, sample[row], start)) - sums / NEIGHBOURS
                store(local, (row, start), residual)
                squares = fma(residual, residual, squares)
            store(found.typical, (metric, start), squares / len(sample) + VARIANCE_FLOOR)
        _fill_precision(points[metric], found.mean[metric], d, metric, found)
        _fill_precision(local, origin, d, METRICS + metric, found)


@allocating
def _fill_precision(rows: np.ndarray, mean: np.ndarray, d: int, kind: int, found: Dependence) -> None:
    """It is block-diagonal, and is shrunk more as rows get scarce."""
    matrix, n = np.empty((BLOCK, BLOCK)), len(rows)
    for first in range(0, d, BLOCK):
        size, products = min(BLOCK, d - first), np.zeros((BLOCK, BLOCK), np.float32)
        for row in range(n):
            for start in range(0, size, LANES):
                off = load(rows, (row, first + start)) - load(mean, (first + start,))
                # The matrix is symmetric, so the rows past this vector's are left out.
                for a in range(min(start + LANES, size)):
                    own = number(rows, (row, first + a)) - number(mean, (first + a,))
                    store(products, (a, start), fma(off, own, load(products, (a, start))))
        for a in range(size):
            for b in range(size):
                matrix[a, b] = products[min(a, b), max(a, b)] / n
            ridge = min(0.5, 0.002 + 0.3 * size / n) * (matrix[a, a] + 10 * VARIANCE_FLOOR)
            matrix[a, a] += ridge + 0.1 * VARIANCE_FLOOR
        invert(matrix, size)
        for a in range(size):
            found.conditional[kind, first + a] = 1 / math.sqrt(matrix[a, a])
            for b in range(size):
                found.precision[kind, first + a, b] = matrix[a, b]
