"""Encode a context for the compiled network: the twin of `RouterPFN.encode`, so that the CPU needs no torch.

Shapes: m sample rows, d columns, h column features, w the width of a token. A vector has a lane for each router.
"""

import math
from typing import NamedTuple

import numpy as np

from fomostream.compiled.compiler import allocating, compiled
from fomostream.compiled.lanes import LANES, exp, fma, load, maximum, number, splat, store
from fomostream.compiled.product import pack
from fomostream.evidence import CELL_EVIDENCE, ROW_EVIDENCE
from fomostream.model.checkpoint import Architecture, Checkpoint
from fomostream.model.kernels.layers import Layers, apply
from fomostream.model.kernels.network import Network, Pooling, add, embed, normed, pool, relu, take_layer, through
from fomostream.model.layout import SPREAD_FLOOR, Evidence


class Encoder(NamedTuple):
    """The weights that do not depend on the context. They are panels for `affine` unless a shape is given."""

    column: np.ndarray  # (h, CELL_EVIDENCE)
    profile: np.ndarray
    compare: np.ndarray
    weigh: np.ndarray
    table: np.ndarray
    token: np.ndarray
    head: np.ndarray
    logit: np.ndarray
    # The rest are by layer, with the norms folded in.
    routers: np.ndarray  # (LANES, w)
    gather_logits: np.ndarray  # a token to each router's logit for it, in each head
    gather_value: np.ndarray
    gather_out: np.ndarray
    query: np.ndarray  # (w + 1, w), with the bias last
    key: np.ndarray
    value: np.ndarray
    out: np.ndarray
    widen: np.ndarray
    narrow: np.ndarray


def can_compile(architecture: Architecture) -> bool:
    kind = (architecture.embedding, architecture.queries_read, architecture.norm_first, architecture.routers)
    return kind == ("geometric", "routers", True, LANES) and architecture.width % LANES == 0


def pack_encoder(checkpoint: Checkpoint) -> Encoder:
    own, shape = Layers(checkpoint), checkpoint.architecture
    size, token = shape.width // shape.heads, own.weights["embedding.token.weight"].T

    def pack_layer(layer: str) -> list[np.ndarray]:
        def of_tokens(name: str, norm: str = "attention_norm") -> tuple[np.ndarray, np.ndarray]:
            return own.after_norm(f"{layer}.{norm}", own.affine(f"{layer}.{name}"))

        routers = own.weights[f"{layer}.routers"]
        queries = apply(routers, own.affine(f"{layer}.gather.query")).reshape(LANES, -1, size)
        keys = np.vstack(of_tokens("gather.key")).reshape(shape.width + 1, -1, size)
        logits = np.einsum("ihk,rhk->ihr", keys, queries).reshape(len(keys), -1) / size**0.5
        return [
            routers,
            pack(logits[:-1], logits[-1]),
            pack(*of_tokens("gather.value")),
            pack(*own.affine(f"{layer}.gather.out")),
            np.vstack(of_tokens("distribute.query")) / size**0.5,
            *(pack(*own.affine(f"{layer}.distribute.{part}")) for part in ("key", "value", "out")),
            pack(*of_tokens("widen", "feed_norm")),
            pack(*own.affine(f"{layer}.narrow")),
        ]

    layers = zip(*(pack_layer(f"layers.{index}") for index in range(shape.layers)), strict=True)
    arrays = [
        own.weights["embedding.column.weight"],
        *(pack(*own.affine(f"embedding.{name}")) for name in ("profile", "compare", "weigh", "table")),
        pack(token, np.zeros(shape.width)),
        *(pack(*own.affine(name)) for name in ("head", "logit")),
        *map(np.stack, layers),
    ]
    return Encoder(*(np.require(array, np.float32, ["C", "W"]) for array in arrays))


def encode(encoder: Encoder, context: Evidence, traits: np.ndarray) -> Network:
    """The weights that all contexts share are not copied."""
    layers, heads, inputs, _ = encoder.gather_logits.shape
    (bias, gain), (mean, spread) = (
        np.zeros((2, len(encoder.column), context.columns.shape[2]), np.float32),
        np.zeros((2, encoder.token.shape[1] - 1), np.float32),
    )
    pooling = Pooling(encoder.column, bias, gain, context.rows.mean(axis=0) + 1e-3, len(traits))
    attend = np.zeros((layers, heads, inputs, LANES), np.float32)
    read = np.zeros((layers, len(encoder.token), heads * LANES + 1, LANES), np.float32)
    shared = encoder.widen, encoder.narrow, encoder.head, encoder.logit
    network = Network(pooling, mean, spread, encoder.token.copy(), attend, read, *shared)
    _fill_network(encoder, context, np.ascontiguousarray(traits), network)
    return network


@compiled
def _fill_network(encoder: Encoder, context: Evidence, traits: np.ndarray, network: Network) -> None:
    _weigh_columns(encoder, context.columns, traits, network)
    features = pool(network.pooling, context)
    for kind in range(ROW_EVIDENCE + 2 * len(encoder.column)):
        sums = squares = 0.0
        for row in range(len(features)):
            sums, squares = sums + features[row, kind], squares + np.float64(features[row, kind]) ** 2
        network.mean[kind] = mean = sums / len(features)
        network.spread[kind] = math.sqrt(squares / len(features) - mean * mean + SPREAD_FLOOR**2)
    tokens = embed(network, features)
    for layer in range(len(encoder.routers)):
        _distribute(encoder, layer, _gather(encoder, layer, normed(tokens)), network)
        if layer + 1 < len(encoder.routers):
            take_layer(network, layer, tokens)


@allocating
def _weigh_columns(encoder: Encoder, cells: np.ndarray, traits: np.ndarray, network: Network) -> None:
    """Fill in each column's bias and gain, and what the table as a whole adds to a token."""
    (d, count), m, h, size = traits.shape, len(cells), len(encoder.column), encoder.table.shape[1] - 1
    inputs = np.empty((d, 2 * CELL_EVIDENCE + count), np.float32)
    for j in range(d):
        for kind in range(CELL_EVIDENCE):
            usual = deviation = 0.0
            for row in range(m):
                usual += cells[row, kind, j] * (1 / m)
            for row in range(m):
                deviation += abs(cells[row, kind, j] - usual)
            inputs[j, kind], inputs[j, CELL_EVIDENCE + kind] = usual - 3, 2 * deviation / m - 1
            for feature in range(h):
                network.pooling.bias[feature, j] -= encoder.column[feature, kind] * usual
        for trait in range(count):
            inputs[j, 2 * CELL_EVIDENCE + trait] = traits[j, trait]
    profiles = relu(through(inputs, encoder.profile))
    table, both = np.zeros((1, size), np.float32), np.empty((d, 2 * size), np.float32)
    for feature in range(size):
        for j in range(d):
            table[0, feature] += profiles[j, feature] / d
        for j in range(d):
            both[j, feature], both[j, size + feature] = profiles[j, feature], table[0, feature]
    raw = through(relu(through(both, encoder.compare)), encoder.weigh)
    for feature in range(h):
        for j in range(d):
            network.pooling.bias[feature, j] += raw[j, feature]
            network.pooling.gain[feature, j] = 2 / (1 + math.exp(-raw[j, h + feature]))
    bias = through(table, encoder.table)
    for panel in range(len(network.token)):
        store(network.token, (panel, network.token.shape[1] - 1, 0), load(bias, (0, panel * LANES)))


@allocating
def _gather(encoder: Encoder, layer: int, tokens: np.ndarray) -> np.ndarray:
    """(LANES, w): the routers, once they have attended to the tokens."""
    shares, values = through(tokens, encoder.gather_logits[layer]), through(tokens, encoder.gather_value[layer])
    (m, w), heads = values.shape, encoder.gather_logits.shape[1]
    read, routers = np.empty((LANES, w), np.float32), np.empty((1, LANES), np.float32)
    for head in range(heads):
        most, sums = splat(-np.inf), splat(0)
        for row in range(m):
            most = maximum(most, load(shares, (row, head * LANES)))
        for row in range(m):
            share = exp(load(shares, (row, head * LANES)) - most)
            store(shares, (row, head * LANES), share)
            sums = sums + share
        for feature in range(head * w // heads, (head + 1) * w // heads):
            weighed = splat(0)
            for row in range(m):
                weighed = fma(load(shares, (row, head * LANES)), number(values, (row, feature)), weighed)
            store(routers, (0, 0), weighed / sums)
            for router in range(LANES):
                read[router, feature] = routers[0, router]
    summary = through(read, encoder.gather_out[layer])
    add(summary, encoder.routers[layer])
    return summary


@allocating
def _distribute(encoder: Encoder, layer: int, summary: np.ndarray, network: Network) -> None:
    """With keys and values fixed, attention is two affine maps with a softmax between them."""
    keys, values = through(summary, encoder.key[layer]), through(summary, encoder.value[layer])
    w, heads, attend, read = summary.shape[1], network.attend.shape[1], network.attend[layer], network.read[layer]
    for feature in range(w):
        head = feature * heads // w
        for router in range(LANES):
            for source in range(w + 1):
                attend[head, source, router] += encoder.query[layer, source, feature] * keys[router, feature]
            for panel in range(len(read)):
                place, out = (panel, head * LANES + router, 0), load(encoder.out, (layer, panel, feature, 0))
                store(read, place, fma(out, values[router, feature], load(read, place)))
    for panel in range(len(read)):
        store(read, (panel, heads * LANES, 0), load(encoder.out, (layer, panel, w, 0)))
