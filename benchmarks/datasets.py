"""The public table suites, split into a context and a test set."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

CONTEXT_ROWS = 5000
TEST_ROWS = 2000


class Split(NamedTuple):
    """One table as a context and a test set."""

    table: str
    context: np.ndarray
    test: np.ndarray
    test_labels: np.ndarray
    context_labels: np.ndarray


def splits(folder: Path, contamination: float = 0.0) -> Iterator[Split]:
    """OddBench tables as they are split; others by two seeds, with `contamination` of the context being outliers."""
    for path in sorted(folder.glob("*.npz")):
        table = np.load(path)
        if "train" in table:
            context = table["train"].astype(float)
            yield Split(path.stem, context, table["test"].astype(float), table["test_labels"], np.zeros(len(context)))
            continue
        x, y = table["X"].astype(float), table["y"].ravel()
        for seed in (0, 1):
            rng = np.random.default_rng(seed)
            inliers, outliers = rng.permutation(np.flatnonzero(y == 0)), rng.permutation(np.flatnonzero(y == 1))
            half = len(inliers) // 2
            size = min(half, CONTEXT_ROWS)
            # At least half of the outliers stay for the test, so a table with few gets less contamination.
            hidden = min(round(contamination * size), len(outliers) // 2)
            context = np.r_[inliers[: size - hidden], outliers[:hidden]]
            context = rng.permutation(context) if hidden else context
            test = np.r_[inliers[half:][:TEST_ROWS], outliers[hidden:][:TEST_ROWS]]
            yield Split(path.stem, x[context], x[test], y[test], y[context])


def labelled_splits(folder: Path, labelled: float, contamination: float) -> Iterator[Split]:
    """A contaminated context in which `labelled` of each class has a verdict. Its other labels are -1.

    The test set is the same for the whole grid: it has half of the outliers, and the others supply the context.
    """
    for path in sorted(folder.glob("*.npz")):
        table = np.load(path)
        x, y = table["X"].astype(float), table["y"].ravel()
        for seed in (0, 1):
            rng = np.random.default_rng(seed)
            inliers, outliers = rng.permutation(np.flatnonzero(y == 0)), rng.permutation(np.flatnonzero(y == 1))
            half, spare = len(inliers) // 2, len(outliers) // 2
            size = min(half, CONTEXT_ROWS)
            # A large table is cut to the context's size, and its labelled outliers with it.
            known = max(1, round(labelled * len(outliers) * size / half))
            hidden = min(round(contamination * size), spare - max(1, round(0.1 * len(outliers) * size / half)))
            context = np.r_[outliers[:known], inliers[: size - hidden], outliers[spare - hidden : spare]]
            labels = np.full(len(context), -1)
            labels[:known], labels[known : known + max(1, round(labelled * size))] = 1, 0
            order = rng.permutation(len(context))
            test = np.r_[inliers[half:][:TEST_ROWS], outliers[spare:][:TEST_ROWS]]
            yield Split(path.stem, x[context[order]], x[test], y[test], labels[order])
