"""A checkpoint's layers as the kernels want them. This runs once for each model."""

import numpy as np

from fomostream.model.checkpoint import Checkpoint

NORM_EPSILON = 1e-5
# Weights (inputs, outputs) and bias.
Affine = tuple[np.ndarray, np.ndarray]


class Layers:
    """By their names in torch."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.weights = checkpoint.weights

    def affine(self, name: str) -> Affine:
        return self.weights[f"{name}.weight"].T, self.weights[f"{name}.bias"]

    def after_norm(self, norm: str, affine: Affine) -> Affine:
        """One map that applies the scale and shift of the layer norm `norm`, and then `affine`."""
        scale, shift = self.affine(norm)
        return scale[:, None] * affine[0], apply(shift, affine)


def apply(rows: np.ndarray, affine: Affine) -> np.ndarray:
    return rows @ affine[0] + affine[1]
