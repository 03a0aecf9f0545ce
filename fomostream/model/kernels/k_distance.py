"""A row's distance to its k-th nearest reference row, in both metrics at once."""

import math
from typing import NamedTuple

import numpy as np

from fomostream.compiled.compiler import compiled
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
