"""Encode a context for the compiled network: the NumPy twin of `RouterPFN.encode`, so that the CPU needs no torch."""

import numpy as np
from scipy.special import expit, softmax

from fomostream.compiled.lanes import LANES
from fomostream.compiled.product import pack
from fomostream.model.checkpoint import Architecture, Checkpoint
from fomostream.model.kernels.layers import Affine, Layers, apply, normed
from fomostream.model.kernels.network import Network, Pooling, pool
from fomostream.model.layout import SPREAD_FLOOR, Evidence


def can_compile(architecture: Architecture) -> bool:
    kind = (architecture.embedding, architecture.queries_read, architecture.norm_first, architecture.routers)
    return kind == ("geometric", "routers", True, LANES) and architecture.width % LANES == 0


class Encoder(Layers):
    """Turns a context's table evidence into the panels that score rows against it."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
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
        tokens = apply(z / np.sqrt(np.sqrt(1 + z * z / 4)), token)
        attends, reads = [], []
        for layer in self.layers:
            attend, read = self._distribute(layer, self._summarise(layer, tokens))
            attends.append(pack(*attend))
            reads.append(pack(*read))
            if layer != self.layers[-1]:
                weights = softmax(apply(normed(tokens), attend).reshape(len(tokens), self.heads, -1), axis=-1)
                tokens = tokens + apply(weights.reshape(len(tokens), -1), read)
                tokens = self._feed(layer, tokens)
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
