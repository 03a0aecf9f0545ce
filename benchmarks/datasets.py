"""The public suites of tables and images, split into a context and a test set."""

import gzip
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


def fashion_mnist(folder: Path, normal_class: int, labelled: float, contamination: float, seed: int = 0) -> Split:
    """One class against the other nine, with the whole published test set.

    The context has the class's training images, `labelled` of them with a verdict. As many outliers have one too, and
    `contamination` of the unlabelled images are outliers.
    """
    x, y, test, test_y = (
        _read_idx(folder / f"{part}-{kind}-ubyte.gz")
        for part in ("train", "t10k")
        for kind in ("images-idx3", "labels-idx1")
    )
    rng = np.random.default_rng(seed)
    inliers, outliers = (rng.permutation(np.flatnonzero(side)) for side in (y == normal_class, y != normal_class))
    known = round(labelled * len(inliers))
    hidden = round(contamination / (1 - contamination) * (len(inliers) - known))
    context = np.r_[outliers[:known], inliers, outliers[known : known + hidden]]
    labels = np.repeat([1, 0, -1], [known, known, len(context) - 2 * known])
    order = rng.permutation(len(context))
    return Split(f"class {normal_class}", x[context[order]], test, test_y != normal_class, labels[order])


def _read_idx(path: Path) -> np.ndarray:
    """MNIST's format: four bytes that end in the number of dimensions, each one's size, and then the bytes."""
    data = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(data, ">u4", data[3], offset=4)
    return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)
