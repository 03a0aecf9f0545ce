"""Images: their layouts and pixel ranges, and the paper's augmentations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from fomostream.errors import InputError
from fomostream.hscl.network import convnet, resnet18
from fomostream.hscl.recipe import Recipe

MOST_CHANNELS, TURNS = 4, 4
PIXELS_PER_PASS = 2**24


def channels_first(X: np.ndarray) -> np.ndarray:
    """(N, C, H, W), from that, (N, H, W) or (N, H, W, C)."""
    given = X.shape
    if X.ndim == 3:
        X = X[:, None]
    elif X.ndim == 4 and X.shape[3] <= MOST_CHANNELS:
        X = X.transpose(0, 3, 1, 2)
    if X.ndim != 4 or not 0 < X.shape[1] <= MOST_CHANNELS or min(X.shape[2:]) <= MOST_CHANNELS:
        raise InputError(
            f"images must be (N, H, W), (N, H, W, C) or (N, C, H, W), with at most {MOST_CHANNELS} channels and more "
            f"pixels than that to a side, but X is {given}. A single image goes in a list"
        )
    return X


@dataclass(frozen=True, eq=False)
class Images:
    """The shape (C, H, W) of the training images, their lowest and highest pixel, and whether they were uint8."""

    shape: np.ndarray
    extremes: np.ndarray
    uint8: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray) -> Self:
        return cls(np.array(X.shape[1:]), np.array([X.min(), X.max()], float), np.array([X.dtype == np.uint8]))

    def prepare(self, X: np.ndarray, recipe: Recipe) -> Tensor:
        """Square, so that they can be rotated, and with the training images' pixels between 0 and 1."""
        if X.shape[1:] != tuple(self.shape):
            raise InputError(f"these images have (C, H, W) = {X.shape[1:]}, but fit saw {tuple(self.shape.tolist())}")
        low, high = self.extremes * self._unit(X)
        side, parts = self._side(recipe), []
        for part in np.array_split(X, min(len(X), 1 + X.size // PIXELS_PER_PASS)):
            pixels = torch.from_numpy(((part - low) / (high - low or 1)).clip(-1e3, 1e3).astype(np.float32))
            parts.append(interpolate(pixels.contiguous(), side, mode="bilinear", antialias=True))
        return torch.cat(parts)

    def encoder(self, recipe: Recipe) -> tuple[nn.Module, int]:
        layers, width = (resnet18 if recipe.encoder == "resnet18" else convnet)(int(self.shape[0]))
        return layers.to(memory_format=torch.channels_last), width  # type: ignore[call-overload]

    def scored(self, samples: Tensor, recipe: Recipe) -> Tensor:
        """The samples, then each rotation of them. A rotated image counts as another image."""
        return torch.cat([samples.rot90(turns, (2, 3)) for turns in range(TURNS if recipe.rotations else 1)])

    def augmentation(self, recipe: Recipe) -> Callable[[Tensor], Tensor]:
        """Makes two views of a batch, with its rotations after it."""
        try:
            from kornia import augmentation
        except ImportError as error:
            raise ImportError("images need kornia: in fomostream's folder, pip install '.[images]'") from error
        side, colour = self._side(recipe), self.shape[0] == 3
        flip = augmentation.RandomHorizontalFlip()
        distort = nn.Sequential(
            augmentation.RandomResizedCrop((side, side), (recipe.min_crop, 1.0), cropping_mode="resample"),
            augmentation.ColorJitter(0.4, 0.4, 0.4 * colour, 0.1 * colour, p=0.8),
            augmentation.RandomGrayscale(p=0.2) if colour else nn.Identity(),
        )
        # A flip after a quarter turn would pass for three quarter turns.
        return lambda batch: torch.stack([distort(self.scored(flip(batch), recipe)) for _ in range(2)])

    def _side(self, recipe: Recipe) -> int:
        return min(recipe.image_size, int(self.shape[1:].max()))

    def _unit(self, X: np.ndarray) -> float:
        """Lets uint8 images and floats between 0 and 1 stand in for each other."""
        if self.uint8.item():
            return 1 / 255 if X.dtype.kind == "f" and X.max() <= 1 < self.extremes[1] else 1
        return 255 if X.dtype == np.uint8 and self.extremes[1] <= 1 else 1
