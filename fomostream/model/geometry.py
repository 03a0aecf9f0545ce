"""Measure a context once, so that any row can then be placed in it quickly."""

from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from fomostream.compiled.lanes import aligned, padded
from fomostream.compiled.product import pack
from fomostream.compiled.threads import in_parts
from fomostream.evidence import BLOCK, CONSTANT_SCALE, SMALLEST
from fomostream.model.kernels.search import FAR
from fomostream.model.kernels.table_evidence import neighbours, to_points
from fomostream.model.layout import (
    METRICS,
    NEIGHBOURS,
    VARIANCE_FLOOR,
    Dependence,
    Geometry,
    Marginals,
    Neighbourhood,
)

SAMPLE_ROWS = 256
# A context value this many central ranges out is a glitch, and must not set its column's scale.
FENCE = 100.0
# A tail is measured on this many values, and is at least this many standard deviations long.
TAIL_VALUES, SHORTEST_TAIL = 8, 0.3
# Discrete data has many rows at equal distances. A tiny stretch picks among them, where rounding would vary by device.
TIE_BREAK = 3e-4


def fit_geometry(context: np.ndarray, gap: int = 0, seed: int = 0) -> Geometry:
    """`context` is finite, (n, d) float64. Rows up to `gap` apart do not count as each other's neighbours."""
    marginals = fit_marginals(context)
    padded_points = np.concatenate(in_parts(lambda part: to_points(marginals, context[part]), len(context)), axis=1)
    points = aligned(METRICS, *context.shape)
    points[:] = padded_points[:, :, : context.shape[1]]
    sample, stretch = _draw(len(context), seed)
    jittered = points * stretch
    neighbourhood = Neighbourhood(points, distance_panels(jittered), sample, distance_panels(jittered[0, sample]), gap)
    return Geometry(marginals, neighbourhood, _fit_dependence(neighbourhood, padded_points))


def _residuals(neighbourhood: Neighbourhood, points: np.ndarray, own: np.ndarray) -> np.ndarray:
    """The context's padded `points` (METRICS, n, p) at `own`, less the mean of their neighbours in each metric."""
    nearest = neighbours(neighbourhood, theirs := points.take(own, 1), own)
    return theirs - np.stack([points[metric][nearest[metric].T].sum(axis=0) for metric in range(METRICS)]) / NEIGHBOURS


def column_traits(geometry: Geometry) -> np.ndarray:
    """(d, COLUMN_TRAITS): how predictable and how long-tailed each column is, and the size of the table."""
    d, n = geometry.marginals.ordered.shape
    dependence = geometry.dependence
    sizes = np.broadcast_to([[n / 500], [d / 10]], (2, d))
    spreads = [np.sqrt(dependence.typical[:, :d]), dependence.conditional[:, :d], geometry.marginals.span[None], sizes]
    return np.log(np.concatenate(spreads), dtype=np.float32).T / 2


def tail_lengths(ordered: np.ndarray, deviation: np.ndarray | float) -> np.ndarray:
    """(2, d), for sorted columns (d, n): the mean by which the lowest, and the highest, values pass the next one in."""
    count = min(TAIL_VALUES, ordered.shape[1] - 1)
    ends = np.stack([ordered[:, : count + 1], ordered[:, ::-1][:, : count + 1]])
    return np.maximum(np.abs(ends - ends[:, :, -1:]).sum(axis=2) / max(count, 1), SHORTEST_TAIL * deviation)


def fit_marginals(context: np.ndarray) -> Marginals:
    n = len(context)
    ordered = np.array(context.T, order="C")
    ordered.sort(axis=1)
    centre, low, high = (ordered[:, [index]] for index in (n // 2, n // 50, n - 1 - n // 50))
    fence = np.where(high > low, FENCE * (high - low), np.inf)
    ordered = ordered.clip(low - fence, high + fence) - centre
    # A power of two changes no digit, and keeps the squares of tiny numbers from vanishing.
    unit = np.ldexp(1.0, np.frexp(ordered[:, -1:] - ordered[:, :1])[1])
    scale = unit * (ordered / unit).std(axis=1, keepdims=True)
    scale = np.where(scale > 0, scale, CONSTANT_SCALE * np.where(np.abs(centre) > SMALLEST, np.abs(centre), 1))
    ordered = (ordered / scale).astype(np.float32)
    span = np.maximum(ordered[:, -1] - ordered[:, 0], 1) / 5
    return Marginals(centre.ravel(), scale.ravel(), ordered, span, tail_lengths(ordered, 1.0), _quantiles(n))


def standardised(marginals: Marginals, rows: np.ndarray) -> np.ndarray:
    """Clipped first, since a scale can be so tiny that the quotient would overflow."""
    reach = 1e12 * marginals.scale
    return (rows - marginals.centre).clip(-reach, reach) / marginals.scale


@lru_cache(maxsize=8)
def _quantiles(n: int) -> np.ndarray:
    ranks = np.arange(2 * n + 1) / 2 + 0.5
    return ndtri([ranks / (n + 1), np.minimum(ranks, n - 0.5) / n]).astype(np.float32)


@lru_cache(maxsize=8)
def _draw(n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    sample = np.sort(rng.choice(n, min(n, SAMPLE_ROWS), replace=False))
    return sample, 1 + TIE_BREAK * (rng.random((n, 1), np.float32) - 0.5)


def distance_panels(points: np.ndarray) -> np.ndarray:
    """|c|² - 2 c·x orders the rows c as their distance from x does."""
    return pack(-2 * points.mT, np.einsum("...d,...d", points, points), padding=float(FAR))


def _fit_dependence(neighbourhood: Neighbourhood, points: np.ndarray) -> Dependence:
    (_, n, d), sample = neighbourhood.points.shape, neighbourhood.sample
    mean = np.ones(n, np.float32) @ points / n
    parts = in_parts(lambda part: _residuals(neighbourhood, points, sample[part]), len(sample))
    local = np.concatenate(parts, axis=1)
    precision, conditional = zip(*(_invert(rows, d) for rows in (*(points - mean[:, None]), *local)), strict=True)
    leverage = np.zeros((2 * METRICS, n), np.float32)
    leverage[:METRICS] = 1 / n
    leverage[METRICS:, sample] = 1 / len(sample)
    typical = np.square(local).mean(axis=1) + VARIANCE_FLOOR
    return Dependence(mean, typical, np.stack(precision), np.stack(conditional), leverage)


def _invert(deviations: np.ndarray, d: int) -> tuple[np.ndarray, np.ndarray]:
    """The block-diagonal precision of `deviations`, shrunk more as rows get scarce, and its conditional deviations."""
    precision = np.zeros((padded(d), min(padded(d), BLOCK)), np.float32)
    conditional = np.zeros(padded(d), np.float32)
    for start in range(0, d, BLOCK):
        block = deviations[:, start : min(start + BLOCK, d)]
        rows, size = block.shape
        covariance = (block.T @ block).astype(np.float64) / rows
        ridge = min(0.5, 0.002 + 0.3 * size / rows) * (covariance.diagonal() + 10 * VARIANCE_FLOOR)
        inverse = np.linalg.inv(covariance + np.diag(ridge + 0.1 * VARIANCE_FLOOR))
        precision[start : start + size, :size] = inverse
        conditional[start : start + size] = inverse.diagonal() ** -0.5
    return precision, conditional
