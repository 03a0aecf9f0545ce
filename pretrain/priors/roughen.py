"""Make clean synthetic columns look recorded. Each step changes `x` in place; its first `n` rows are the inliers."""

import numpy as np
from numpy.random import Generator
from scipy.special import expit, ndtr

from pretrain.priors.draws import log_uniform, standardised


def _a_share(rng: Generator, x: np.ndarray, most: float = 1.0) -> np.ndarray:
    return np.flatnonzero(rng.random(x.shape[1]) < rng.uniform(0, most))


def irrelevant(rng: Generator, x: np.ndarray, n: int) -> None:
    """Noise, and evenly spread ids."""
    for j in _a_share(rng, x[:, 1:], 0.6) + 1:
        x[:, j] = rng.normal(size=len(x)) if rng.random() < 0.6 else rng.uniform(-1.7, 1.7, len(x))


def skewed(rng: Generator, x: np.ndarray, n: int) -> None:
    """Long right tails, bounds, floors at zero and heavy tails."""
    for j in _a_share(rng, x, 1.3):
        v = x[:, j].clip(-8, 8)
        match rng.integers(5):
            case 0 | 1:
                x[:, j] = np.exp(v * rng.uniform(0.3, 2))
            case 2:
                x[:, j] = expit(v * rng.uniform(1, 3))
            case 3:
                x[:, j] = np.maximum(v - rng.uniform(-1, 1.5), 0) ** rng.uniform(1, 2)
            case _:
                x[:, j] = np.sinh(v * rng.uniform(0.3, 1))


def discrete(rng: Generator, x: np.ndarray, n: int) -> None:
    """Flags, counts and rounded readings."""
    for j in _a_share(rng, x):
        v = x[:, j]
        if rng.random() < 0.3:
            x[:, j] = v > np.sort(v[:n])[int(n * rng.uniform(0.3, 0.98))]
        else:
            x[:, j] = np.round(v / (v[:n].std() + 1e-9) * log_uniform(rng, 0.7, 20))


def one_hot(rng: Generator, x: np.ndarray, n: int) -> None:
    """A few columns become the indicators of one category."""
    columns = rng.permutation(x.shape[1])[: min(rng.integers(2, 9), x.shape[1] // 2)]
    if len(columns) > 1:
        x[:, columns] = np.eye(len(columns))[(x[:, columns] + rng.normal(size=len(columns))).argmax(1)]


def missing(rng: Generator, x: np.ndarray, n: int) -> None:
    """Gaps filled with the median or with a code, which says nothing about the label."""
    for j in _a_share(rng, x, 0.5):
        gaps = rng.random(len(x)) < log_uniform(rng, 0.002, 0.3)
        x[gaps, j] = np.median(x[:n, j]) if rng.random() < 0.6 else x[:n, j].min()


def duplicated(rng: Generator, x: np.ndarray, n: int) -> None:
    """Rows that repeat others of their class, exactly or in most columns."""
    share, columns = rng.uniform(0.1, 0.9), np.flatnonzero(rng.random(x.shape[1]) < rng.uniform(0.5, 1.5))
    for rows in (x[:n], x[n:]):
        copies = np.flatnonzero(rng.random(len(rows)) < share)
        originals = (len(rows) * rng.random(len(copies)) ** rng.uniform(1, 4)).astype(int)
        rows[np.ix_(copies, columns)] = rows[np.ix_(originals, columns)]


def near_duplicated(rng: Generator, x: np.ndarray, n: int) -> None:
    """Rows that come in small, tight families, as repeated measurements of one thing do."""
    tightness = log_uniform(rng, 0.03, 0.5)
    for rows in (x[:n], x[n:]):
        family = rng.integers(max(2, int(len(rows) / log_uniform(rng, 1, 12))), size=len(rows))
        rows[:] = rows[family] * np.sqrt(1 - tightness**2) + rng.permutation(rows) * tightness


def sparse(rng: Generator, x: np.ndarray, n: int) -> None:
    """Mostly zeros, as in pixels and word counts."""
    np.clip(x - rng.normal(rng.uniform(-0.5, 1), 1, x.shape[1]), 0, rng.uniform(1, 5), out=x)


def glitchy(rng: Generator, x: np.ndarray, n: int) -> None:
    """Now and then a cell is far off, in inliers as in outliers."""
    for j in _a_share(rng, x):
        x[:, j] += (rng.random(len(x)) < log_uniform(rng, 0.002, 0.05)) * rng.exponential(rng.uniform(1, 5), len(x))


def flattened(rng: Generator, x: np.ndarray, n: int) -> None:
    """Evenly spread columns, with no tails to go to."""
    columns = _a_share(rng, x)
    x[:, columns] = standardised(ndtr(x[:, columns]), n)


# In the order that they apply.
ROUGHNESS = [near_duplicated, irrelevant, one_hot, flattened, glitchy, sparse, skewed, discrete, missing, duplicated]
