"""NumPy twins of the network's layers. They run once for each context, so that the CPU needs no torch."""

import numpy as np
from scipy.special import softmax

from fomostream.model.checkpoint import Checkpoint

NORM_EPSILON = 1e-5
# Weights (inputs, outputs) and bias.
Affine = tuple[np.ndarray, np.ndarray]


class Layers:
    """A checkpoint's layers, by their names in torch. Tokens are (..., tokens, width)."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.weights, self.heads = checkpoint.weights, checkpoint.architecture.heads

    def _summarise(self, layer: str, tokens: np.ndarray) -> np.ndarray:
        routers = self.weights[f"{layer}.routers"]
        return routers + self._attend(f"{layer}.gather", routers, self._norm(f"{layer}.attention_norm", tokens))

    def _attend(self, name: str, readers: np.ndarray, sources: np.ndarray) -> np.ndarray:
        queries = self._split(self._linear(f"{name}.query", readers))
        keys, values = (self._split(self._linear(f"{name}.{part}", sources)) for part in ("key", "value"))
        read = (softmax(queries @ keys.mT / queries.shape[-1] ** 0.5, axis=-1) @ values).swapaxes(-2, -3)
        return self._linear(f"{name}.out", read.reshape(*read.shape[:-2], -1))

    def _feed(self, layer: str, tokens: np.ndarray) -> np.ndarray:
        hidden = self._linear(f"{layer}.widen", self._norm(f"{layer}.feed_norm", tokens))
        return tokens + self._linear(f"{layer}.narrow", np.maximum(hidden, 0))

    def _split(self, tokens: np.ndarray) -> np.ndarray:
        return tokens.reshape(*tokens.shape[:-1], self.heads, -1).swapaxes(-2, -3)

    def _affine(self, name: str) -> Affine:
        return self.weights[f"{name}.weight"].T, self.weights[f"{name}.bias"]

    def _linear(self, name: str, rows: np.ndarray) -> np.ndarray:
        return apply(rows, self._affine(name))

    def _norm(self, name: str, tokens: np.ndarray) -> np.ndarray:
        scale, shift = self._affine(name)
        return normed(tokens) * scale + shift

    def _after_norm(self, norm: str, affine: Affine) -> Affine:
        """One map that applies the scale and shift of the layer norm `norm`, and then `affine`."""
        scale, shift = self._affine(norm)
        return scale[:, None] * affine[0], apply(shift, affine)


def apply(rows: np.ndarray, affine: Affine) -> np.ndarray:
    weights, bias = affine
    return (rows.reshape(-1, len(weights)) @ weights + bias).reshape(*rows.shape[:-1], -1)


def normed(tokens: np.ndarray) -> np.ndarray:
    mean = np.full((tokens.shape[-1], 1), 1 / tokens.shape[-1], np.float32)
    centred = tokens - tokens @ mean
    return centred / np.sqrt(np.square(centred) @ mean + NORM_EPSILON)
