"""A checkpoint's time layer as one record that the kernels can read."""

import logging
from enum import auto

import numpy as np
from scipy.special import softmax

from fomostream.block.layout import WIDEST, floats, record
from fomostream.compiled.lanes import aligned
from fomostream.evidence import RETIRED, STATISTICS, STATISTICS_READ, VERSION, Slots
from fomostream.model.checkpoint import Checkpoint
from fomostream.model.kernels.layers import Affine, Layers, apply
from fomostream.model.layout import EVEN_POOLING

log = logging.getLogger(__name__)


class Map(Slots):
    """The affine maps that set the gates."""

    GATHER_KEY = auto()
    GATHER_VALUE = auto()
    GATHER_OUT = auto()
    QUERY = auto()
    KEY = auto()
    VALUE = auto()
    OUT = auto()
    WIDEN = auto()
    NARROW = auto()
    GATE = auto()
    TRAIT = auto()


# The row of a map that holds its bias.
BIAS = WIDEST

TIME_WEIGHTS = record(
    statistics="i8",  # how many it reads
    width="i8",
    heads="i8",
    routers="i8",
    units="i8",
    direct=floats(2 * STATISTICS),
    excess=floats(2 * STATISTICS),  # 0 before version 3 of the evidence
    threshold=floats(2 * STATISTICS),
    # Rows are a little over a power of two apart, so that they do not crowd each other out of the cache.
    mix=floats(2 * STATISTICS, WIDEST + 16),
    knee=floats(WIDEST),
    gain=floats(WIDEST),
    at_rest=floats(WIDEST),
    embeddings=floats(WIDEST, STATISTICS),
    router_tokens=floats(WIDEST, STATISTICS),
    router_queries=floats(WIDEST, STATISTICS),
    stream=floats(2, WIDEST, STATISTICS),
    stream_bias=floats(STATISTICS),
    maps=floats(len(Map), WIDEST + 1, WIDEST + 16),
)


class TimeWeights(Layers):
    """`packed` is an array of one. With no time layer in the checkpoint, it gives the even mix."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        shape, self.packed = checkpoint.architecture, aligned(1, dtype=TIME_WEIGHTS)
        fits = max(shape.time_width, shape.time_units) <= WIDEST and shape.time_routers <= STATISTICS
        if not fits:
            log.warning(f"the time layer is over {WIDEST} wide or has over {STATISTICS} routers, so it is not used")
        packed, has_layer = self.packed[0], bool(shape.time_width and fits)
        packed["statistics"] = count = STATISTICS_READ[checkpoint.evidence if has_layer else VERSION]
        read = np.r_[:count, STATISTICS : STATISTICS + count]
        if has_layer and (retired := RETIRED[checkpoint.evidence]):
            both = np.r_[retired, np.add(retired, count + len(retired))]
            places = {"time.statistics": retired, "time.direct": both, "time.mix": both}
            self.weights = self.weights | {name: np.delete(self.weights[name], at, 0) for name, at in places.items()}
        packed["direct"][read] = softmax(self.weights["time.direct"]) if has_layer else 1 / len(read)
        if has_layer and checkpoint.evidence > 2:
            packed["excess"][read] = np.exp(self.weights["time.excess"])
            packed["threshold"][read] = self.weights["time.threshold"]
        if has_layer:
            packed["width"], packed["heads"], packed["units"] = shape.time_width, shape.heads, shape.time_units
            packed["routers"] = shape.time_routers * (shape.queries_read == "routers")
            packed["mix"][read, : shape.time_units] = 3 * softmax(self.weights["time.mix"], axis=0)
            for name, array in self._arrays(shape.time_width).items():
                packed[name][tuple(map(slice, array.shape))] = array
            for index, (weights, bias) in self._maps().items():
                packed["maps"][index, : len(weights), : len(bias)], packed["maps"][index, BIAS, : len(bias)] = (
                    weights,
                    bias,
                )

    def _arrays(self, width: int) -> dict[str, np.ndarray]:
        knee, gain, routers = (self.weights[f"time.{name}"] for name in ("knee", "gain", "layer.routers"))
        # A layer of version 2 also read the table logit, and weighed it. It gets one that is always usual.
        stream, bias = (each[..., : len(EVEN_POOLING) + 1] for each in self.affine("time.stream"))
        return {
            "knee": knee,
            "gain": np.exp(gain) / len(gain),
            "at_rest": -knee / np.sqrt(1 + knee**2),
            "embeddings": self.weights["time.statistics"].T,
            "router_tokens": routers.T,
            "router_queries": apply(routers, self.affine("time.layer.gather.query")).T,
            "stream": stream[: 2 * width].reshape(2, width, -1),
            "stream_bias": bias,
        }

    def _maps(self) -> dict[Map, Affine]:
        def own(name: str, norm: str = "") -> Affine:
            affine = self.affine(f"time.layer.{name}")
            return self.after_norm(f"time.layer.{norm}_norm", affine) if norm else affine

        return {
            Map.GATHER_KEY: own("gather.key", "attention"),
            Map.GATHER_VALUE: own("gather.value", "attention"),
            Map.GATHER_OUT: own("gather.out"),
            Map.QUERY: own("distribute.query", "attention"),
            Map.KEY: own("distribute.key"),
            Map.VALUE: own("distribute.value"),
            Map.OUT: own("distribute.out"),
            Map.WIDEN: own("widen", "feed"),
            Map.NARROW: own("narrow"),
            Map.GATE: self.affine("time.gate"),
            Map.TRAIT: self.affine("time.trait"),
        }
