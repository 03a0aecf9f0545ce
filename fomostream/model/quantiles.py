"""The paper's input pipeline: a quantile transform to the normal, then exactly D columns."""

import numpy as np
from scipy.special import ndtri


class QuantileInput:
    """Prepares rows for the linear embedding, by the quantiles of a context."""

    def __init__(self, context: np.ndarray, max_columns: int, seed: int = 0) -> None:
        d = context.shape[1]
        self.max_columns = max_columns
        self.kept = np.sort(np.random.default_rng(seed).permutation(d)[:max_columns])
        self.ordered = np.sort(context[:, self.kept].T, axis=1)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        ranks = [
            ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
            for ordered, values in zip(self.ordered, rows[:, self.kept].T, strict=True)
        ]
        return pad(ndtri((np.transpose(ranks) / 2 + 0.5) / (self.ordered.shape[1] + 1)), self.max_columns)


def pad(rows: np.ndarray, max_columns: int) -> np.ndarray:
    """Rescale (r, d) rows by D / d, and fill them to D columns with zeros."""
    d = rows.shape[1]
    return np.pad(rows * (max_columns / d), ((0, 0), (0, max_columns - d))).astype(np.float32)
