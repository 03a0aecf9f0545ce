"""The prior of the FoMo-0D paper (section 3.1, appendices B and D): Gaussian mixtures with subspace outliers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy.stats import chi2, ortho_group

from fomostream.model.quantiles import QuantileInput
from pretrain.batch import Batch

PERCENTILE = 0.9
INFLATION = 5.0


class Mixture(NamedTuple):
    """A Gaussian mixture with diagonal covariances."""

    weights: np.ndarray  # (clusters,)
    means: np.ndarray  # (clusters, d)
    variances: np.ndarray  # (clusters, d)

    def is_outlier(self, rows: np.ndarray) -> np.ndarray:
        """Outside the 90th percentile of every cluster, by Mahalanobis distance."""
        squared = [np.square(rows - mean) @ (1 / variance) for mean, variance in zip(*self[1:], strict=True)]
        return np.min(squared, axis=0) > chi2.ppf(PERCENTILE, rows.shape[1])

    def sample(self, rng: Generator, count: int) -> np.ndarray:
        cluster = rng.choice(len(self.weights), count, p=self.weights)
        return rng.normal(self.means[cluster], np.sqrt(self.variances[cluster]))


class Dataset(NamedTuple):
    """The inliers and outliers drawn from one mixture."""

    mixture: Mixture
    subspace: np.ndarray
    inliers: np.ndarray
    outliers: np.ndarray


class LinearMap(NamedTuple):
    """x -> Wx + b. It keeps Mahalanobis distances, so a mapped data set needs no new labels."""

    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.weights.T + self.bias


def draw_dataset(rng: Generator, d: int, clusters: int, size: int) -> Dataset:
    shape = (clusters, d)
    mixture = Mixture(rng.dirichlet(np.ones(clusters)), rng.uniform(-5, 5, shape), 5 - rng.uniform(0, 5, shape))
    subspace = rng.permutation(d)[: rng.integers(1, d + 1)]
    inflated = mixture._replace(variances=mixture.variances * np.where(np.isin(np.arange(d), subspace), INFLATION, 1))

    def kept(source: Mixture, outliers: bool) -> np.ndarray:
        rows = np.empty((0, d))
        while len(rows) < size:
            drawn = source.sample(rng, size)
            rows = np.r_[rows, drawn[mixture.is_outlier(drawn) == outliers]]
        return rows[:size].astype(np.float32)

    return Dataset(mixture, subspace, kept(mixture, outliers=False), kept(inflated, outliers=True))


def draw_map(rng: Generator, d: int, subspace: np.ndarray) -> LinearMap:
    """An invertible map of the inflated columns that leaves the others alone."""
    size = len(subspace)
    rotation = ortho_group.rvs(size, random_state=rng) if size > 1 else np.ones((1, 1))
    weights, bias = np.eye(d), np.zeros(d)
    weights[np.ix_(subspace, subspace)] = rotation * rng.uniform(0.1, 1, size) * rng.choice([-1, 1], size) @ rotation.T
    bias[subspace] = rng.uniform(-1, 1, size)
    return LinearMap(weights, bias)


@dataclass(frozen=True)
class PaperPrior:
    """FoMo-0D's prior, for the linear embedding."""

    max_columns: int = 100
    max_clusters: int = 5
    rows: tuple[int, int] = (500, 5000)
    # The paper's S: inliers, and outliers, in each data set. The inliers outside the context are the queries.
    size: int = 5000
    # The share of uses that take a data set as it was drawn: the paper has 1 to every 15 mapped.
    unmapped: float = 1 / 16

    def draw(self, rng: Generator, tasks: int) -> list[Dataset]:
        shapes = rng.integers(1, [self.max_columns + 1, self.max_clusters + 1], (tasks, 2))
        return [draw_dataset(rng, d, clusters, self.size) for d, clusters in shapes]

    def vary(self, rng: Generator, datasets: list[Dataset]) -> Batch:
        n = int(rng.integers(*self.rows))
        tables = []
        for _, subspace, inliers, outliers in datasets:
            rows = np.r_[rng.permutation(inliers), rng.permutation(outliers)[n:]]
            if rng.random() >= self.unmapped:
                rows = draw_map(rng, rows.shape[1], subspace)(rows)
            tables.append(QuantileInput(rows[:n], self.max_columns)(rows))
        stacked = torch.from_numpy(np.stack(tables))
        labels = (torch.arange(n, stacked.shape[1]) >= self.size).float().expand(len(tables), -1)
        return Batch(stacked[:, :n], stacked[:, n:], labels)
