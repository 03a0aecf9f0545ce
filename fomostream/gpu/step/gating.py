"""The time layer of `model.gating`, on the packed weights, which stand for a checkpoint of any version.

Products are in double precision, so that TF32 cannot round them.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from fomostream.gpu.step.fields import Fields, assign, constant
from fomostream.gpu.step.setup import Weights
from fomostream.model.kernels.layers import NORM_EPSILON
from fomostream.model.kernels.time_weights import BIAS, Map
from fomostream.model.layout import EVEN_BIAS, EVEN_POOLING, EXCESS_KNEE, GATE_RANGE


def weigh_cells(weights: Weights, column: Fields, evidence: Tensor) -> Tensor:
    """What the gated evidence makes of each cell. It is 0 for a usual one."""
    w, units, gated = weights.arrays, slice(weights.units), (evidence * column.gates).flatten(2).double()
    x = gated @ w.mix[:, units].double() - w.knee[units]
    mixed = (gated * w.direct).sum(2) + (w.gain[units] * (x / (1 + x * x).sqrt() - w.at_rest[units])).sum(2)
    # A mean drowns a fault that only one statistic sees. The norm of what is beyond a threshold does not.
    beyond = (gated - w.threshold).relu() * w.excess
    return mixed + (beyond.square().sum(2) + EXCESS_KNEE**2).sqrt() - EXCESS_KNEE


def set_gates(weights: Weights, column: Fields, mask: Tensor) -> None:
    """The routers read each column's traits. With no time layer, every gate stays 1."""
    if not (width := weights.width):
        return
    w, read, routers = weights.arrays, weights.statistics, weights.routers

    def affine(map: Map, x: Tensor, outputs: int = width) -> Tensor:
        return x @ w.maps[map, : x.shape[-1], :outputs].double() + w.maps[map, BIAS, :outputs]

    def attend(*parts: Tensor) -> Tensor:
        queries, keys, values = (each.unflatten(-1, (weights.heads, -1)).transpose(-2, -3) for each in parts)
        shares = (queries @ keys.mT / math.sqrt(width // weights.heads)).softmax(-1)
        return (shares @ values).transpose(-2, -3).flatten(-2)

    def normed(tokens: Tensor) -> Tensor:
        return layer_norm(tokens, (width,), eps=NORM_EPSILON)

    tokens = w.embeddings[:width].T + affine(Map.TRAIT, column.traits.mT.double())  # (k, d, K, width)
    if routers:
        readers, queries = normed(tokens), w.router_queries[:width, :routers].T.double()
        sources = readers[:, :, :read]
        gathered = attend(queries, affine(Map.GATHER_KEY, sources), affine(Map.GATHER_VALUE, sources))
        summary = w.router_tokens[:width, :routers].T + affine(Map.GATHER_OUT, gathered)  # (k, d, routers, width)
        tokens += affine(
            Map.OUT, attend(affine(Map.QUERY, readers), affine(Map.KEY, summary), affine(Map.VALUE, summary))
        )
    tokens += affine(Map.NARROW, affine(Map.WIDEN, normed(tokens)).relu())
    column.set(mask, gates=_factor(affine(Map.GATE, tokens, 2)).mT)
    assign(column.token[..., :width], tokens[:, :, :read].mean(2), mask)


def set_pooling(weights: Weights, head: Fields, column: Fields, mask: Tensor) -> None:
    """From what the routers have made of each column that has closed a pane, as an input never does."""
    w, tokens, outputs = weights.arrays, column.token[..., : weights.width].double(), 1 + len(EVEN_POOLING)
    of_mean, of_most = w.stream[:, : weights.width, :outputs].double()
    counts = (column.panes > 0)[..., None]
    mean = (tokens * counts).sum(1, keepdim=True) / counts.sum(1, keepdim=True)
    most = tokens.masked_fill(~counts, -math.inf).amax(1, keepdim=True)
    raw = mean @ of_mean + most @ of_most + w.stream_bias[:outputs]
    even = constant(EVEN_POOLING, raw.device, raw.dtype)
    head.set(mask, bias=EVEN_BIAS + 4 * raw[..., 0], pooling=even * _factor(raw[..., 1:]))


def _factor(raw: Tensor) -> Tensor:
    return torch.exp(GATE_RANGE * (raw / GATE_RANGE).tanh())
