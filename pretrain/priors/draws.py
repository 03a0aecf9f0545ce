"""Small random choices that the priors share."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

# Inliers (n, d) and outliers (m, d).
Tables = tuple[np.ndarray, np.ndarray]

ACTIVATIONS: list[Callable[[np.ndarray], np.ndarray]] = [
    np.tanh,
    np.abs,
    np.sin,
    np.positive,
    lambda v: np.maximum(v, 0),
    lambda v: (v + np.sqrt(v * v + 2)) / 2,
]


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def log_integer(rng: Generator, low: float, high: float) -> int:
    return max(1, round(log_uniform(rng, low, high)))


def some_columns(rng: Generator, d: int) -> np.ndarray:
    """At least one of `d` columns, and more often few than many."""
    return rng.permutation(d)[: log_integer(rng, 0.6, d + 0.4)]


def uneven_labels(rng: Generator, groups: int, count: int, evenness: float = 2.0) -> np.ndarray:
    return rng.choice(groups, count, p=rng.dirichlet(np.full(groups, evenness)))


def activate(rng: Generator, values: np.ndarray) -> np.ndarray:
    return ACTIVATIONS[rng.integers(len(ACTIVATIONS))](values)


def mixing(rng: Generator, inputs: int, outputs: int) -> np.ndarray:
    """A random linear map that keeps the scale."""
    return rng.normal(size=(inputs, outputs)) / np.sqrt(inputs)


def standardised(values: np.ndarray, n: int) -> np.ndarray:
    """`values`, in the units of their first `n` rows."""
    return (values - values[:n].mean(0)) / (values[:n].std(0) + 1e-6)
