"""Streaming detectors to compare with. Each scores a row, then learns it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from krcf import RandomCutForest
from river import anomaly, compose, preprocessing

WINDOW = 1000


def half_space_trees() -> compose.Pipeline:
    return compose.Pipeline(preprocessing.MinMaxScaler(), anomaly.HalfSpaceTrees(seed=0))


class Forest:
    """The random cut forest, with River's methods."""

    def __init__(self, columns: int) -> None:
        self.forest = RandomCutForest({"dimensions": columns, "shingle_size": 4, "random_seed": 0})

    def score_one(self, x: dict[Any, float]) -> float:
        return self.forest.score(list(x.values()))

    def learn_one(self, x: dict[Any, float]) -> None:
        self.forest.update(list(x.values()))


def _half_space_trees(rows: np.ndarray, warmup: int) -> np.ndarray:
    model, scores = half_space_trees(), []
    for row in rows.tolist():
        scores.append(model.score_one(x := dict(enumerate(row))))
        model.learn_one(x)
    return np.array(scores)


def _window_knn(rows: np.ndarray, warmup: int) -> np.ndarray:
    """The distance to the fifth nearest of the last WINDOW rows, in their standard deviations."""
    scores = np.zeros(len(rows))
    for index in range(warmup, len(rows)):
        window = rows[max(0, index - WINDOW) : index]
        scores[index] = np.partition(np.linalg.norm((window - rows[index]) / (window.std(0) + 1e-9), axis=1), 4)[4]
    return scores


def _frozen_mahalanobis(rows: np.ndarray, warmup: int) -> np.ndarray:
    """From the mean and the covariance of the warm-up. It learns nothing after that."""
    z = (rows - rows[:warmup].mean(0)) / (rows[:warmup].std(0) + 1e-9)
    precision = np.linalg.inv(z[:warmup].T @ z[:warmup] / warmup + 1e-3 * np.eye(z.shape[1]))
    return np.sqrt(np.sum(z @ precision * z, axis=1))


def _moving_z_score(rows: np.ndarray, warmup: int) -> np.ndarray:
    """The worst column, against the mean and the standard deviation of the last WINDOW rows."""
    earlier = pd.DataFrame(rows).rolling(WINDOW, min_periods=2)
    return ((rows - earlier.mean().shift()).abs() / (earlier.std().shift() + 1e-9)).max(axis=1).fillna(0).to_numpy()


def _random_cut_forest(rows: np.ndarray, warmup: int) -> np.ndarray:
    forest, scores = Forest(rows.shape[1]).forest, []
    for row in ((rows - rows[:warmup].mean(0)) / (rows[:warmup].std(0) + 1e-9)).tolist():
        scores.append(forest.score(row))
        forest.update(row)
    return np.array(scores)


PEERS: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "HalfSpaceTrees": _half_space_trees,
    "sliding-window kNN": _window_knn,
    "random cut forest": _random_cut_forest,
    "frozen Mahalanobis": _frozen_mahalanobis,
    "moving z-score": _moving_z_score,
}
