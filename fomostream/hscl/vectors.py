"""Vectors: how they are scaled, and their random views."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor, nn

from fomostream.hscl.network import mlp
from fomostream.hscl.recipe import Recipe

QUANTILES = 101
# A view takes this share of its cells from other rows, and adds noise of this deviation to all.
SWAPPED, NOISE = 0.3, 0.5
# That is for this many columns. Wider rows are easier to learn by heart, so both go by the cube root, up to twice.
COLUMNS = 32
# This share of a batch is copied, and moved by this deviation.
DISPLACED, DISPLACEMENT = 1 / 8, 3.0
# Bounds what no scale can tame, such as an infinity.
LARGEST, FARTHEST = 1e150, 1e6


@dataclass(frozen=True, eq=False)
class Vectors:
    """What was learned of each column, so that no column needs scaling or filling in."""

    quantiles: np.ndarray
    spreads: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray) -> Self:
        X = np.where(np.isfinite(X), X, np.nan).clip(-LARGEST, LARGEST)
        X[:, np.isnan(X).all(0)] = 0
        quantiles = np.nanquantile(X, np.linspace(0, 1, QUANTILES), axis=0).T
        # Without its extremes, so that one wild cell does not flatten a column.
        spreads = np.where(quantiles[:, -2] > quantiles[:, 1], quantiles[:, 1:-1].std(1), np.ptp(quantiles, axis=1) / 4)
        return cls(quantiles, np.where(spreads > 0, spreads, 1))

    def prepare(self, X: np.ndarray, recipe: Recipe) -> Tensor:
        """(rows, columns, 3): a cell's rank as a Gaussian, its distance from the median, and whether it is missing."""
        X, levels = X.clip(-LARGEST, LARGEST), (np.arange(QUANTILES) + 0.5) / QUANTILES
        # From both ends, so that tied values take their middle rank.
        ranks = [
            (np.interp(column, knots, levels) + np.interp(-column, -knots[::-1], levels[::-1])) / 2
            for column, knots in zip(X.T, self.quantiles, strict=True)
        ]
        with np.errstate(over="ignore"):
            distances = ((X - self.quantiles[:, QUANTILES // 2]) / self.spreads).clip(-FARTHEST, FARTHEST)
        cells = np.stack([ndtri(ranks).T, 2 * np.arcsinh(distances / 2), np.isnan(X)], -1)
        return torch.from_numpy(np.nan_to_num(cells).astype(np.float32))

    def encoder(self, recipe: Recipe) -> tuple[nn.Module, int]:
        layers, width = mlp(3 * len(self.spreads))
        return nn.Sequential(nn.Flatten(), layers), width

    def scored(self, samples: Tensor, recipe: Recipe) -> Tensor:
        return samples

    def augmentation(self, recipe: Recipe) -> Callable[[Tensor], Tensor]:
        """Makes two views of a batch, with displaced copies of some rows after it. They take the place of rotations."""

        def views(batch: Tensor) -> Tensor:
            batch = torch.cat([batch, _displace(batch[-math.ceil(DISPLACED * len(batch)) :])])
            return torch.stack([_corrupt(batch), _corrupt(batch)])

        return views


def _displace(samples: Tensor) -> Tensor:
    """Moves anything from one cell of a row to all of them."""
    draws = torch.rand_like(samples[..., :1])
    moved = draws <= torch.maximum(torch.rand_like(draws[:, :1]), draws.amin(1, keepdim=True))
    return samples + moved * torch.randn_like(draws) * samples.new_tensor([DISPLACEMENT, DISPLACEMENT, 0])


def _corrupt(samples: Tensor) -> Tensor:
    strength = min((samples.shape[1] / COLUMNS) ** (1 / 3), 2)
    swapped = torch.rand_like(samples[..., :1]) < strength * SWAPPED
    donors = samples[torch.randperm(len(samples))]
    return torch.where(swapped, donors, samples) + strength * NOISE * torch.randn_like(samples)
