"""The time layer, compiled: the twin of `fomostream.model.gating`.

Tokens are held as (features, statistics), so that a vector has one feature of all of a column's tokens.
"""

import math

import numpy as np

from fomostream.block.layout import Record
from fomostream.compiled.compiler import inlined, step
from fomostream.compiled.lanes import (
    LANES,
    Lanes,
    exp,
    first_lanes,
    fma,
    largest,
    load,
    load32,
    load64,
    maximum,
    number,
    splat,
    splat32,
    sqrt,
    store,
    total,
)
from fomostream.evidence import STATISTICS, TRAITS
from fomostream.model.kernels.layers import NORM_EPSILON
from fomostream.model.kernels.time_weights import BIAS, Map
from fomostream.model.layout import EVEN_BIAS, EVEN_POOLING, EXCESS_KNEE, GATE_RANGE

# The buffers among the room for tokens.
_TOKENS, _NORMED, _QUERIES, _KEYS, _VALUES, _READ, _SUMMARY, _SHARES = np.arange(8)
_GATHER_KEY, _GATHER_VALUE, _GATHER_OUT, _QUERY, _KEY, _VALUE, _OUT, _WIDEN, _NARROW, _GATE, _TRAIT = np.arange(
    len(Map)
)


@inlined
def weigh_cell(weights: Record, column: Record, cell: Record, room: np.ndarray) -> float:
    """What the gated evidence makes of a cell. It is 0 for a usual one."""
    gated = load64(cell.evidence, (0, 0)) * load64(column.gates, (0, 0))
    logit = np.float64(total(gated * load64(weights.direct, (0,))))
    beyond = maximum(gated - load64(weights.threshold, (0,)), 0) * load64(weights.excess, (0,))
    logit += math.sqrt(total(beyond * beyond) + EXCESS_KNEE**2) - EXCESS_KNEE
    store(room, (0, 0), gated)
    for first in range(0, weights.units, LANES):
        # Four sums at a time, since one alone would wait on its own last step.
        a = b = c = d = splat(0)
        for kind in range(0, 2 * STATISTICS, 4):
            a = fma(number(room, (0, kind)), load(weights.mix, (kind, first)), a)
            b = fma(number(room, (0, kind + 1)), load(weights.mix, (kind + 1, first)), b)
            c = fma(number(room, (0, kind + 2)), load(weights.mix, (kind + 2, first)), c)
            d = fma(number(room, (0, kind + 3)), load(weights.mix, (kind + 3, first)), d)
        x = a + b + c + d - load(weights.knee, (first,))
        logit += total(load(weights.gain, (first,)) * (x / sqrt(fma(x, x, 1)) - load(weights.at_rest, (first,))))
    return logit


@step
def set_gates(weights: Record, column: Record, room: np.ndarray) -> None:
    """The routers read the column's traits. With no time layer, every gate is 1."""
    width, read = weights.width, weights.statistics
    for trait in range(TRAITS):
        store(room, (_NORMED, trait, 0), load32(column.traits, (trait, 0)))
    for feature in range(width):
        store(room, (_TOKENS, feature, 0), load32(weights.embeddings, (feature, 0)))
    _affine(weights, _TRAIT, room, _NORMED, np.int64(TRAITS), _TOKENS, width)
    if weights.routers:
        _normalise(room, width)
        for feature in range(width):
            store(room, (_QUERIES, feature, 0), load32(weights.router_queries, (feature, 0)))
            store(room, (_SUMMARY, feature, 0), load32(weights.router_tokens, (feature, 0)))
            store(room, (_READ, feature, 0), splat32(0))
        _affine(weights, _GATHER_KEY, room, _NORMED, width, _KEYS, width)
        _affine(weights, _GATHER_VALUE, room, _NORMED, width, _VALUES, width)
        _gather(room, width, weights.heads, weights.routers, read)
        _affine(weights, _GATHER_OUT, room, _READ, width, _SUMMARY, width)
        _affine(weights, _KEY, room, _SUMMARY, width, _KEYS, width)
        _affine(weights, _VALUE, room, _SUMMARY, width, _VALUES, width)
        _affine(weights, _QUERY, room, _NORMED, width, _QUERIES, width)
        _distribute(room, width, weights.heads, weights.routers)
        _affine(weights, _OUT, room, _READ, width, _TOKENS, width)
    _normalise(room, width)
    _affine(weights, _WIDEN, room, _NORMED, width, _READ, width)
    for feature in range(width):
        store(room, (_READ, feature, 0), maximum(load32(room, (_READ, feature, 0)), 0))
    _affine(weights, _NARROW, room, _READ, width, _TOKENS, width)
    _affine(weights, _GATE, room, _TOKENS, width, _READ, np.int64(2))
    for kind in range(2):
        store(column.gates, (kind, 0), _factor(load32(room, (_READ, kind, 0))))
    for feature in range(width):
        column.token[feature] = total(first_lanes(load32(room, (_TOKENS, feature, 0)), read)) / read


@step
def set_pooling(weights: Record, head: Record, columns: np.ndarray, room: np.ndarray) -> None:
    """From what the routers have made of each column that has closed a pane, as an input never does."""
    raw, judged = load32(weights.stream_bias, (0,)), 0
    for j in range(len(columns)):
        judged += columns[j].panes > 0
    for feature in range(weights.width):
        mean, most = 0.0, -np.inf
        for j in range(len(columns)):
            if columns[j].panes:
                token = np.float64(columns[j].token[feature])
                mean, most = mean + token / judged, max(most, token)
        raw = fma(
            mean, load32(weights.stream, (0, feature, 0)), fma(most, load32(weights.stream, (1, feature, 0)), raw)
        )
    store(room, (0, 0), raw)
    store(room, (1, 0), _factor(raw))
    head.bias = EVEN_BIAS + 4 * room[0, 0]
    for slot in range(len(EVEN_POOLING)):
        head.pooling[slot] = EVEN_POOLING[slot] * room[1, slot + 1]


@step
def _affine(weights: Record, map: int, room: np.ndarray, source: int, inputs: int, target: int, outputs: int) -> None:
    """Four outputs at a time. The tokens and the routers' summary are residual streams, so they are added to."""
    maps, is_residual = weights.maps, target in (_TOKENS, _SUMMARY)
    for lane in range(0, weights.routers if _SUMMARY in (source, target) else STATISTICS, LANES):
        for out in range(0, outputs, 4):
            a, b = splat(number(maps, (map, BIAS, out))), splat(number(maps, (map, BIAS, out + 1)))
            c, d = splat(number(maps, (map, BIAS, out + 2))), splat(number(maps, (map, BIAS, out + 3)))
            for feature in range(inputs):
                x = load(room, (source, feature, lane))
                a, b = fma(number(maps, (map, feature, out)), x, a), fma(number(maps, (map, feature, out + 1)), x, b)
                c = fma(number(maps, (map, feature, out + 2)), x, c)
                d = fma(number(maps, (map, feature, out + 3)), x, d)
            for index, y in enumerate((a, b, c, d)):
                place = target, out + index, lane
                store(room, place, y + load(room, place) if is_residual else y)


@step
def _normalise(room: np.ndarray, width: int) -> None:
    """A layer norm's scale and shift are folded into the maps that follow it."""
    mean = variance = splat32(0)
    for feature in range(width):
        mean = fma(load32(room, (_TOKENS, feature, 0)), 1 / width, mean)
    for feature in range(width):
        off = load32(room, (_TOKENS, feature, 0)) - mean
        variance = fma(off * off, 1 / width, variance)
    factor = 1 / sqrt(variance + NORM_EPSILON)
    for feature in range(width):
        store(room, (_NORMED, feature, 0), (load32(room, (_TOKENS, feature, 0)) - mean) * factor)


@inlined
def _gather(room: np.ndarray, width: int, heads: int, routers: int, count: int) -> None:
    """Each router, which is a lane of the queries, attends to the first `count` lanes."""
    size, masked = width // heads, first_lanes(splat32(1e9), count) - 1e9
    for first in range(0, width, size):
        for router in range(routers):
            logits = masked
            for feature in range(first, first + size):
                logits = fma(number(room, (_QUERIES, feature, router)), load32(room, (_KEYS, feature, 0)), logits)
            shares = first_lanes(exp((logits - largest(logits)) * (1 / math.sqrt(size))), count)
            shares = shares / total(shares)
            for feature in range(first, first + size):
                room[_READ, feature, router] = total(shares * load32(room, (_VALUES, feature, 0)))


@inlined
def _distribute(room: np.ndarray, width: int, heads: int, routers: int) -> None:
    """Each token attends to the routers, which are lanes of the keys and the values."""
    size = width // heads
    for first in range(0, width, size):
        most, sums = splat32(-np.inf), splat32(0)
        for router in range(routers):
            logits = splat32(0)
            for feature in range(first, first + size):
                logits = fma(number(room, (_KEYS, feature, router)), load32(room, (_QUERIES, feature, 0)), logits)
            store(room, (_SHARES, router, 0), logits)
            most = maximum(most, logits)
        for router in range(routers):
            shares = exp((load32(room, (_SHARES, router, 0)) - most) * (1 / math.sqrt(size)))
            store(room, (_SHARES, router, 0), shares)
            sums = sums + shares
        for feature in range(first, first + size):
            read = splat32(0)
            for router in range(routers):
                read = fma(number(room, (_VALUES, feature, router)), load32(room, (_SHARES, router, 0)), read)
            store(room, (_READ, feature, 0), read / sums)


@inlined
def _factor(raw: Lanes) -> Lanes:
    return exp(GATE_RANGE * (1 - 2 / (exp(raw * (2 / GATE_RANGE)) + 1)))
