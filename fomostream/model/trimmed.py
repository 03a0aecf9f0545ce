"""Outliers in a context are each other's nearest neighbours, so the table layers take more of their kind for normal.

They cannot vouch for each other at a scale that is larger than their group. So the logit gains a term for the row's
k-distance, with a large k, in a sample of the context that has been trimmed of its remotest rows. No row leaves the
context: a rare mode of normal rows keeps its neighbours, and still scores below what is new.
"""

import math

import numpy as np

from fomostream.compiled.threads import in_parts
from fomostream.model.geometry import distance_panels
from fomostream.model.kernels.k_distance import References, join_sample, k_distances
from fomostream.model.layout import NEIGHBOURS
from fomostream.model.scorer import Scorer

# This share of the sample is trimmed: the rows that must reach furthest to find as many others.
TRIMMED = 0.1
# The term's logits for a standard deviation of the k-distance, and the deviations at which it levels off.
SLOPE, LEVEL = 0.8, 4.0
# Where most rows are equal, their k-distances have no spread.
LEAST_SPREAD = 0.02


class TrimmedSample:
    """The term for a scorer's context."""

    def __init__(self, scorer: Scorer) -> None:
        self.marginals, self.originals = scorer.geometry.marginals, scorer.originals
        points, sample = scorer.geometry.neighbourhood.points, scorer.geometry.neighbourhood.sample
        trimmed = int(TRIMMED * len(sample))
        weights, joined, reach = join_sample(points, sample, trimmed)
        kept = np.argsort(reach, kind="stable")[: len(sample) - trimmed]
        places = np.full(len(scorer.context), -1)
        places[sample[kept]] = np.arange(len(kept))
        k = max(math.ceil(len(sample) / NEIGHBOURS), 2)
        panels = distance_panels(joined[kept], np.ones(len(kept), np.float32))
        self.references = References(weights, joined[kept], panels, places, k)
        usual = self.distances(scorer.context[sample])
        self.median, self.spread = np.median(usual), usual.std() + LEAST_SPREAD * (usual.mean() or 1)

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """At most 0, which far rows reach: incidents add logits up, and heavy tails must not open more of them."""
        return SLOPE * LEVEL * (np.tanh((self.distances(rows) - self.median) / (LEVEL * self.spread)) - 1)

    def distances(self, rows: np.ndarray) -> np.ndarray:
        fitted, rows = (self.marginals, self.originals, self.references), np.ascontiguousarray(rows, np.float64)
        return np.concatenate(in_parts(lambda part: k_distances(*fitted, rows[part]), len(rows)))
