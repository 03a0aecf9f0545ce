"""Measure a context once, so that any row can then be placed in it quickly."""

from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from fomostream.compiled.lanes import LANES, aligned, padded
from fomostream.compiled.threads import in_parts
from fomostream.evidence import BLOCK
from fomostream.model.kernels.fitting import fill_dependence, fill_marginals, fill_panels
from fomostream.model.kernels.table_evidence import neighbours, to_points
from fomostream.model.layout import (
    METRICS,
    Dependence,
    Geometry,
    Marginals,
    Neighbourhood,
)

SAMPLE_ROWS = 256
# Discrete data has many rows at equal distances. A tiny stretch picks among them, where rounding would vary by device.
TIE_BREAK = 3e-4


def fit_geometry(context: np.ndarray, gap: int = 0, seed: int = 0) -> Geometry:
    """`context` is finite, (n, d) float64. Rows up to `gap` apart do not count as each other's neighbours."""
    marginals = fit_marginals(context)
    padded_points = np.concatenate(in_parts(lambda part: to_points(marginals, context[part]), len(context)), axis=1)
    points = aligned(METRICS, *context.shape)
    points[:] = padded_points[:, :, : context.shape[1]]
    sample, stretch = _draw(len(context), seed)
    panels = np.stack([distance_panels(each, stretch) for each in points])
    neighbourhood = Neighbourhood(points, panels, sample, distance_panels(points[0, sample], stretch[sample]), gap)
    return Geometry(marginals, neighbourhood, _fit_dependence(neighbourhood, padded_points))


def column_traits(geometry: Geometry) -> np.ndarray:
    """(d, COLUMN_TRAITS): how predictable and how long-tailed each column is, and the size of the table."""
    d, n = geometry.marginals.ordered.shape
    dependence = geometry.dependence
    sizes = np.broadcast_to([[n / 500], [d / 10]], (2, d))
    spreads = [np.sqrt(dependence.typical[:, :d]), dependence.conditional[:, :d], geometry.marginals.span[None], sizes]
    return np.log(np.concatenate(spreads), dtype=np.float32).T / 2


def fit_marginals(context: np.ndarray) -> Marginals:
    (n, d), ordered = context.shape, np.array(context.T, np.float64, order="C")
    ordered.sort(axis=1)
    rest = (np.empty(shape, np.float32) for shape in ((d, n), d, (2, d)))
    fill_marginals(ordered, marginals := Marginals._make([np.empty(d), np.empty(d), *rest, _quantiles(n)]))
    return marginals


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
    return sample, 1 + TIE_BREAK * (rng.random(n, np.float32) - 0.5)


def distance_panels(points: np.ndarray, stretch: np.ndarray) -> np.ndarray:
    fill_panels(points, stretch, panels := aligned(padded(len(points)) // LANES, points.shape[1] + 1, LANES))
    return panels


def _fit_dependence(neighbourhood: Neighbourhood, points: np.ndarray) -> Dependence:
    (_, n, d), width, sample = neighbourhood.points.shape, points.shape[2], neighbourhood.sample
    parts = in_parts(lambda part: neighbours(neighbourhood, points.take(sample[part], 1), sample[part]), len(sample))
    kinds = 2 * METRICS
    shapes = (METRICS, width), (METRICS, width), (kinds, width, min(width, BLOCK)), (kinds, width), (kinds, n)
    found = Dependence(*(np.zeros(shape, np.float32) for shape in shapes))
    found.leverage[:METRICS], found.leverage[METRICS:, sample] = 1 / n, 1 / len(sample)
    fill_dependence(points, sample, np.concatenate(parts, axis=1), d, found)
    return found
