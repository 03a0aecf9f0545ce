"""A row's distance to its k-th nearest reference row, in both metrics at once."""

import math
from typing import NamedTuple

import numpy as np

from fomostream.compiled.compiler import compiled
from fomostream.compiled.lanes import fma, load32, splat32, store
from fomostream.compiled.scalars import highest
from fomostream.model.kernels.copies import Originals, copied
from fomostream.model.kernels.search import search
from fomostream.model.kernels.table_evidence import place
from fomostream.model.layout import METRICS, NEIGHBOURS, Marginals


class References(NamedTuple):
    """Shapes: n context rows, m of them references, d columns."""

    weights: np.ndarray  # (METRICS,)
    points: np.ndarray  # (m, METRICS * d): the metrics side by side, weighted
    panels: np.ndarray
    places: np.ndarray  # (n,): where each context row is among them, or -1
    k: int  # at most NEIGHBOURS


@compiled
def join_sample(points: np.ndarray, sample: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights that make the metrics count alike, the sample's points by them, and how far each must reach to find
    `rank` others, squared.
    """
    (_, n, d), m = points.shape, len(sample)
    weights, joined = np.empty(METRICS, np.float32), np.empty((m, METRICS * d), np.float32)
    # Each column by itself too, in whole vectors.
    columns = np.zeros((METRICS * d, m + -m % 32), np.float32)
    for metric in range(METRICS):
        sums, variance = np.zeros(d), 0.0
        for row in range(n):
            for j in range(d):
                value = np.float64(points[metric, row, j])
                sums[j], variance = sums[j] + value, variance + value * value
        for j in range(d):
            variance -= sums[j] * sums[j] / n
        weights[metric] = 1 / math.sqrt(variance / n) if variance > 1e-9 * n else 1.0
        for row in range(m):
            for j in range(d):
                joined[row, metric * d + j] = points[metric, sample[row], j] * weights[metric]
                columns[metric * d + j, row] = joined[row, metric * d + j]
    squares, reach = np.empty(columns.shape[1], np.float32), np.empty(m, np.float32)
    for row in range(m):
        for start in range(0, m, 32):
            summed = splat32(0)
            for j in range(METRICS * d):
                difference = load32(columns, (j, start)) - joined[row, j]
                summed = fma(difference, difference, summed)
            store(squares, (start,), summed)
        reach[row] = highest(squares, m, m - rank)
    return weights, joined, reach


@compiled
def k_distances(marginals: Marginals, originals: Originals, references: References, rows: np.ndarray) -> np.ndarray:
    """A copy of a context row is not its own neighbour."""
    own, d = copied(originals, rows), rows.shape[1]
    placed, _ = place(marginals, rows, own, np.bool_(False))
    points, hidden = np.empty((len(rows), METRICS * d), np.float32), np.zeros((len(rows), 2), np.int64)
    for row in range(len(rows)):
        for metric in range(METRICS):
            for j in range(d):
                points[row, metric * d + j] = placed[metric, row, j] * references.weights[metric]
        at = references.places[own[row]] if own[row] >= 0 else -1
        if at >= 0:
            hidden[row, 0], hidden[row, 1] = at, at + 1
    nearest, distances = np.empty((len(rows), NEIGHBOURS), np.int32), np.empty(len(rows))
    search(points, references.panels, hidden, nearest)
    for row in range(len(rows)):
        neighbour, squares = references.points[nearest[row, references.k - 1]], 0.0
        for j in range(len(neighbour)):
            squares += np.float64(points[row, j] - neighbour[j]) ** 2
        distances[row] = math.sqrt(squares)
    return distances
