"""Use verdicts by how near a record is to the records that they were given on, beside how near it is to normal ones.

Confirmed faults boost every score, by an amount that is calibrated along with the model's. And a record that is plainly
like one verdict takes that verdict. Records are compared by their own cells, without time evidence.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from fomostream.model.geometry import fit_marginals, standardised
from fomostream.model.kernels.table_evidence import to_points
from fomostream.schema.features import Features

# Normal is represented by this many context rows, of which a record is compared with the nearest few.
REFERENCES, NEAREST_REFERENCES, NEAREST_FAULTS = 128, 8, 3
# This share of the context, the most like the faults, may be contamination, and gives no references.
DOUBTFUL, PURGES = 0.1, 3
# Those of them that stand out by this many standard deviations are hidden from the model too.
DOUBT = 2.0
# The boost's spread over the context, in logits. Half of it is reached at HALF_WEIGHT faults.
WEIGHT, HALF_WEIGHT = 2.5, 1.0
# It sets in, smoothly, this many standard deviations above the context's median ratio.
ONSET = 1.0
# A record is like a verdict if it is within this share of the distance that either of them has from normal.
ALIKE = 0.9
# Amid normal records, only this share will do for a fault, or one verdict would condemn its whole neighbourhood.
IDENTICAL = 0.02
# Far values would otherwise decide the boost alone.
CLIP = 8.0
# Keeps the ratio of two distances finite where rows repeat.
NEAR_ENOUGH = 0.1
ROWS_PER_PASS = 2048


class Matches(NamedTuple):
    """Which rows are like a confirmed fault, and which are like a dismissed alarm."""

    fault: np.ndarray
    normal: np.ndarray


class Feedback:
    """What a stream's verdicts say about other rows. It is made at each review. Rows are as measured."""

    def __init__(
        self, features: Features, context: np.ndarray, rows: np.ndarray, is_outlier: np.ndarray, seed: int
    ) -> None:
        self.features = features
        self.marginals = fit_marginals(features.table(context))
        points, self.faults = self._points(context), self._points(rows[is_outlier])
        # The members that the network gets to see. Calibration sees the others too, or it would lose the tail that they
        # are.
        self.trusted = np.arange(len(context))
        candidates = shuffled = np.random.default_rng(seed).permutation(self.trusted)
        self._choose_references(context, points, candidates)
        if len(self.faults):
            # Contamination among the references hides more of itself, so they are purged more than once.
            for _ in range(PURGES):
                ratios = self._ratios(points)
                candidates = shuffled[ratios[shuffled] <= np.quantile(ratios, 1 - DOUBTFUL)]
                self._choose_references(context, points, candidates)
            ratios = self._ratios(points)
            self.usual_ratio, self.ratio_spread = np.median(ratios), ratios.std()
            doubt = max(np.quantile(ratios, 1 - DOUBTFUL), self.usual_ratio + DOUBT * self.ratio_spread)
            self.trusted = np.flatnonzero(ratios <= doubt)
        others = candidates[-4 * REFERENCES :]
        self.far = np.quantile(
            _mean_nearest(self._standard(context[others]), self.standard_references, NEAREST_REFERENCES), 0.99
        )
        self.judged, self.is_outlier, self.reach = self.standard_references[:0], is_outlier[:0], np.empty(0)
        self.add(rows, is_outlier)

    def add(self, rows: np.ndarray, is_outlier: np.ndarray) -> None:
        """New verdicts match at once. They boost scores only after a review, since that needs a new calibration."""
        judged = self._standard(rows)
        self.reach = np.r_[self.reach, _mean_nearest(judged, self.standard_references, NEAREST_REFERENCES)]
        self.judged, self.is_outlier = np.r_[self.judged, judged], np.r_[self.is_outlier, is_outlier]

    def boost(self, rows: np.ndarray) -> np.ndarray:
        """In logits."""
        if not len(self.faults):
            return np.zeros(len(rows))
        weight = WEIGHT * len(self.faults) / (len(self.faults) + HALF_WEIGHT)
        standard = (self._ratios(self._points(rows)) - self.usual_ratio) / (self.ratio_spread + 0.05)
        # Being unlike the known faults is no sign of health, so a score is only ever raised.
        return weight * np.logaddexp(0, 2 * (standard - ONSET)) / 2

    def match(self, rows: np.ndarray) -> Matches:
        fault, normal = np.zeros((2, len(rows)), bool)
        for start in range(0, len(rows), ROWS_PER_PASS):
            part = slice(start, start + ROWS_PER_PASS)
            standard = self._standard(rows[part])
            distances = _distances(standard, self.judged)
            # Of two verdicts on one record, the later stands.
            nearest = (
                len(self.judged)
                - 1
                - (distances <= distances.min(axis=1, keepdims=True) + 1e-5)[:, ::-1].argmax(axis=1)
            )
            from_normal = _mean_nearest(standard, self.standard_references, NEAREST_REFERENCES)
            share = distances.min(axis=1) / (np.minimum(from_normal, self.reach[nearest]) + 1e-3)
            fault[part] = self.is_outlier[nearest] & (share < np.where(from_normal > self.far, ALIKE, IDENTICAL))
            normal[part] = ~self.is_outlier[nearest] & (share < ALIKE)
        return Matches(fault, normal)

    def _choose_references(self, context: np.ndarray, points: np.ndarray, candidates: np.ndarray) -> None:
        chosen = candidates[:REFERENCES]
        self.references, self.standard_references = points[chosen], self._standard(context[chosen])

    def _ratios(self, points: np.ndarray) -> np.ndarray:
        from_normal = _mean_nearest(points, self.references, NEAREST_REFERENCES)
        return np.log((from_normal + NEAR_ENOUGH) / (_mean_nearest(points, self.faults, NEAREST_FAULTS) + NEAR_ENOUGH))

    def _standard(self, rows: np.ndarray) -> np.ndarray:
        return standardised(self.marginals, self.features.table(rows))

    def _points(self, rows: np.ndarray) -> np.ndarray:
        """Both of the model's metrics, side by side."""
        points = to_points(self.marginals, self.features.table(rows))
        return np.hstack(list(points[:, :, : len(self.marginals.centre)])).clip(-CLIP, CLIP).astype(np.float64)


def _distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Not by a matrix product, whose last bits depend on how many rows it has."""
    return cdist(a, b)


def _mean_nearest(a: np.ndarray, b: np.ndarray, count: int) -> np.ndarray:
    count = min(count, len(b))
    parts = np.array_split(a, 1 + len(a) // ROWS_PER_PASS)
    return np.concatenate([np.partition(_distances(part, b), count - 1)[:, :count].mean(axis=1) for part in parts])
