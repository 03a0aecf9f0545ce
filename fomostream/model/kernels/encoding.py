"""Encode a context for the compiled network: the NumPy twin of `RouterPFN.encode`, so that the CPU needs no torch."""

import numpy as np
from scipy.special import expit, softmax

from fomostream.model.checkpoint import Architecture, Checkpoint
from fomostream.model.kernels.lanes import LANES
from fomostream.model.kernels.network import NORM_EPSILON, Network, Pooling, pool
from fomostream.model.kernels.product import pack
from fomostream.model.layout import SPREAD_FLOOR, Evidence

# Weights (inputs, outputs) and bias.
Affine = tuple[np.ndarray, np.ndarray]


def can_compile(architecture: Architecture) -> bool:
    kind = (architecture.embedding, architecture.queries_read, architecture.norm_first, architecture.routers)
    return kind == ("geometric", "routers", True, LANES) and architecture.width % LANES == 0


class Encoder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.weights, self.heads = checkpoint.weights, checkpoint.architecture.heads
        self.layers = [f"layers.{index}" for index in range(checkpoint.architecture.layers)]
        widen = (self._after_norm(f"{layer}.feed_norm", self._affine(f"{layer}.widen")) for layer in self.layers)
        # These do not depend on the context, so all contexts share them.
        self.fixed = (
            np.stack([pack(*each) for each in widen]),
            np.stack([pack(*self._affine(f"{layer}.narrow")) for layer in self.layers]),
            pack(*self._affine("head")),
            pack(*self._affine("logit")),
        )

    def encode(self, context: Evidence, traits: np.ndarray) -> Network:
        pooling, table_bias = self._weigh_columns(context, traits)
        features = pool(pooling, context)
        mean, spread = features.mean(0), np.sqrt(features.var(0) + SPREAD_FLOOR**2)
        z = (features - mean) / spread
        token = self.weights["embedding.token.weight"].T, table_bias
        tokens = _apply(z / np.sqrt(np.sqrt(1 + z * z / 4)), token)
        attends, reads = [], []
        for layer in self.layers:
            normed, routers = _normed(tokens), self.weights[f"{layer}.routers"]
            summary = routers + self._gather(layer, routers, normed)
            attend, read = self._distribute(layer, summary)
            attends.append(pack(*attend))
            reads.append(pack(*read))
            if layer != self.layers[-1]:
                weights = softmax(_apply(normed, attend).reshape(len(tokens), self.heads, -1), axis=-1)
                tokens = tokens + _apply(weights.reshape(len(tokens), -1), read)
                widen = self._after_norm(f"{layer}.feed_norm", self._affine(f"{layer}.widen"))
                tokens = tokens + self._linear(f"{layer}.narrow", np.maximum(_apply(_normed(tokens), widen), 0))
        return Network(pooling, mean, spread, pack(*token), np.stack(attends), np.stack(reads), *self.fixed)

    def _weigh_columns(self, context: Evidence, traits: np.ndarray) -> tuple[Pooling, np.ndarray]:
        d, width = len(traits), context.columns.shape[2]
        usual = context.columns.mean(0)
        deviation = np.abs(context.columns - usual).mean(0)
        usual, deviation = usual.T[:d], deviation.T[:d]
        profile = np.maximum(self._linear("embedding.profile", np.hstack([usual - 3, 2 * deviation - 1, traits])), 0)
        table = profile.mean(0)
        compared = self._linear("embedding.compare", np.hstack([profile, np.broadcast_to(table, profile.shape)]))
        column = self.weights["embedding.column.weight"]
        raw_bias, raw_gain = np.split(self._linear("embedding.weigh", np.maximum(compared, 0)).T, 2)
        bias, gain = np.zeros((2, len(column), width), np.float32)
        bias[:, :d], gain[:, :d] = raw_bias - column @ usual.T, 2 * expit(raw_gain)
        return Pooling(column, bias, gain, context.rows.mean(0) + 1e-3, d), self._linear("embedding.table", table)

    def _gather(self, layer: str, routers: np.ndarray, normed: np.ndarray) -> np.ndarray:
        queries = self._split(self._linear(f"{layer}.gather.query", routers))
        keys, values = (
            self._split(
                _apply(normed, self._after_norm(f"{layer}.attention_norm", self._affine(f"{layer}.gather.{part}")))
            )
            for part in ("key", "value")
        )
        read = softmax(queries @ keys.mT / queries.shape[-1] ** 0.5, axis=-1) @ values
        return self._linear(f"{layer}.gather.out", read.swapaxes(0, 1).reshape(len(routers), -1))

    def _distribute(self, layer: str, summary: np.ndarray) -> tuple[Affine, Affine]:
        """With keys and values fixed, attention is two affine maps with a softmax between them."""
        keys, values = (self._split(self._linear(f"{layer}.distribute.{part}", summary)) for part in ("key", "value"))
        query = np.vstack(self._after_norm(f"{layer}.attention_norm", self._affine(f"{layer}.distribute.query")))
        attend = (self._split(query) @ keys.mT / keys.shape[-1] ** 0.5).swapaxes(0, 1).reshape(len(query), -1)
        out, bias = self._affine(f"{layer}.distribute.out")
        return (attend[:-1], attend[-1]), (
            (values @ out.reshape(self.heads, -1, len(bias))).reshape(-1, len(bias)),
            bias,
        )

    def _split(self, tokens: np.ndarray) -> np.ndarray:
        return tokens.reshape(len(tokens), self.heads, -1).swapaxes(0, 1)

    def _affine(self, name: str) -> Affine:
        return self.weights[f"{name}.weight"].T, self.weights[f"{name}.bias"]

    def _linear(self, name: str, rows: np.ndarray) -> np.ndarray:
        return _apply(rows, self._affine(name))

    def _after_norm(self, norm: str, affine: Affine) -> Affine:
        """One map that applies the scale and shift of the layer norm `norm`, and then `affine`."""
        scale, shift = self._affine(norm)
        return scale[:, None] * affine[0], _apply(shift, affine)


def _apply(rows: np.ndarray, affine: Affine) -> np.ndarray:
    return rows @ affine[0] + affine[1]


def _normed(tokens: np.ndarray) -> np.ndarray:
    return (tokens - tokens.mean(1, keepdims=True)) / np.sqrt(tokens.var(1, keepdims=True) + NORM_EPSILON)
