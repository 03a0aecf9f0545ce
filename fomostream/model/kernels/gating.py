"""Time evidence and table logits to logits: the compiled twin of `fomostream.model.gating`.

Shapes: d columns, p = d padded to whole vectors, K statistics, u units.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from fomostream.compiled.compiler import compiled, step
from fomostream.compiled.lanes import LANES, fma, load, padded, splat, sqrt, store
from fomostream.compiled.pinned import Pins, run_end
from fomostream.evidence import TIME_EVIDENCE
from fomostream.model.checkpoint import Checkpoint
from fomostream.model.kernels.layers import Layers
from fomostream.model.layout import EVEN_BIAS, EVEN_POOLING, GATE_RANGE
from fomostream.signals.scales import place

# Their evidence stays in the L1 cache.
CELLS_PER_PASS = 128


class Weighing(NamedTuple):
    """The time layer, as gated by one context."""

    gates: np.ndarray  # (2 K, p)
    direct: np.ndarray  # (2 K,)
    mix: np.ndarray  # (u, 2 K), where u is a multiple of 4
    knee: np.ndarray  # (u,)
    gain: np.ndarray  # (u,)
    pooling: np.ndarray  # (6,)
    bias: float
    table_median: float
    columns: int


class GateEncoder(Layers):
    """Sets the gates for a context. With no time layer in the checkpoint, they are those of the even mix."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.architecture = checkpoint.architecture
        direct, mix, knee, gain = np.zeros(TIME_EVIDENCE), np.zeros((TIME_EVIDENCE, 0)), np.zeros(0), np.zeros(0)
        if self.architecture.time_width:
            direct, mix, knee, gain = (self.weights[f"time.{name}"] for name in ("direct", "mix", "knee", "gain"))
        units = [3 * softmax(mix, axis=0).T, knee, np.exp(gain) / max(len(gain), 1)]
        units = [np.concatenate([part, np.zeros((-len(gain) % 4, *part.shape[1:]))]) for part in units]
        self.fixed = [np.ascontiguousarray(part, np.float32) for part in (softmax(direct), *units)]

    def encode(self, traits: np.ndarray, table_traits: np.ndarray) -> Weighing:
        d = len(traits)
        gates, pooling, bias = np.ones((TIME_EVIDENCE, padded(d)), np.float32), np.array(EVEN_POOLING), EVEN_BIAS
        if self.architecture.time_width:
            layer, tokens = "time.layer", self.weights["time.statistics"] + self._linear("time.trait", traits)
            if self.architecture.queries_read == "routers":
                readers = self._norm(f"{layer}.attention_norm", tokens)
                tokens = tokens + self._attend(f"{layer}.distribute", readers, self._summarise(layer, tokens))
            tokens = self._feed(layer, tokens)
            gates[:, :d] = _factor(self._linear("time.gate", tokens)).T.reshape(TIME_EVIDENCE, d)
            columns = tokens.mean(axis=1)
            stream = self._linear("time.stream", np.r_[columns.mean(axis=0), columns.max(axis=0), table_traits / 4])
            pooling, bias = pooling * _factor(stream[1:]), bias + 4 * float(stream[0])
        direct, mix, knee, gain = self.fixed
        return Weighing(gates, direct, mix, knee, gain, pooling, float(bias), float(table_traits[0]), d)


def _factor(raw: np.ndarray) -> np.ndarray:
    return np.exp(GATE_RANGE * np.tanh(raw / GATE_RANGE))


@compiled
def weigh_statistics(layers: Pins, owners: np.ndarray, statistics: np.ndarray, table_logits: np.ndarray) -> np.ndarray:
    """Logits, from statistics (rows, K, p). `layers` hold a context's scales and its weighing."""
    logits, start = np.empty(len(owners)), 0
    while start < len(owners):
        scales, weighing = layers[owners[start]]
        stop = run_end(owners, start, CELLS_PER_PASS // statistics.shape[2])
        for row, logit in enumerate(weigh(weighing, place(scales, statistics[start:stop]), table_logits[start:stop])):
            logits[start + row] = logit
        start = stop
    return logits


@compiled
def weigh(weighing: Weighing, evidence: np.ndarray, table_logits: np.ndarray) -> np.ndarray:
    """Logits, from evidence (rows, 2 K, p) and each row's table logit."""
    cells, logits = weigh_cells(weighing, evidence), np.empty(len(evidence))
    for row in range(len(logits)):
        worst, mean, squares = -np.inf, 0.0, 1e-6
        for cell in cells[row, : weighing.columns]:
            worst, mean, squares = max(worst, cell), mean + cell / weighing.columns, squares + max(cell, 0) ** 2
        table = table_logits[row] - weighing.table_median
        pooled = (worst, mean, math.sqrt(squares), table, _softplus(table - 4), math.log1p(_softplus(table - 2)))
        logits[row] = weighing.bias
        for slot, value in enumerate(pooled):
            logits[row] += weighing.pooling[slot] * value
    return logits


@step
def weigh_cells(weighing: Weighing, evidence: np.ndarray) -> np.ndarray:
    """(rows, p): what the time evidence makes of each cell. It is 0 for a usual one."""
    gates, direct, mix, knee, gain = weighing[:5]
    cells, gated = np.empty((len(evidence), gates.shape[1]), np.float32), np.empty((TIME_EVIDENCE, LANES), np.float32)
    at_rest = 0.0
    for unit in range(len(gain)):
        at_rest -= gain[unit] * knee[unit] / math.sqrt(1 + knee[unit] ** 2)
    for row in range(len(evidence)):
        for j in range(0, gates.shape[1], LANES):
            cell = splat(-at_rest)
            for kind in range(TIME_EVIDENCE):
                value = load(evidence, (row, kind, j)) * load(gates, (kind, j))
                store(gated, (kind, 0), value)
                cell = fma(direct[kind], value, cell)
            # Four units at a time, since one sum alone would wait on its own last step.
            for unit in range(0, len(gain), 4):
                a, b, c, d = splat(0), splat(0), splat(0), splat(0)
                for kind in range(TIME_EVIDENCE):
                    value = load(gated, (kind, 0))
                    a, b = fma(mix[unit, kind], value, a), fma(mix[unit + 1, kind], value, b)
                    c, d = fma(mix[unit + 2, kind], value, c), fma(mix[unit + 3, kind], value, d)
                for index, mixed in enumerate((a, b, c, d)):
                    x = mixed - knee[unit + index]
                    cell = fma(gain[unit + index], x / sqrt(fma(x, x, 1)), cell)
            store(cells, (row, j), cell)
    return cells


@step
def _softplus(x: float) -> float:
    return max(x, 0) + math.log1p(math.exp(-abs(x)))
