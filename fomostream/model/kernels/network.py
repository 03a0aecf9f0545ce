"""Table evidence to logits: the compiled twin of `RouterPFN.forward`, after `kernels.encoding`."""

import math
from typing import NamedTuple

import numpy as np

from fomostream.compiled.compiler import allocating, compiled
from fomostream.compiled.lanes import LANES, exp, fma, largest, load, maximum, splat, sqrt, store, total
from fomostream.compiled.product import affine
from fomostream.evidence import CELL_EVIDENCE, ROW_EVIDENCE
from fomostream.model.kernels.copies import Originals, copied
from fomostream.model.kernels.layers import NORM_EPSILON
from fomostream.model.kernels.search import group_size
from fomostream.model.kernels.table_evidence import describe
from fomostream.model.layout import Evidence, Geometry


class Pooling(NamedTuple):
    """Shapes: h column features, p padded columns."""

    weights: np.ndarray  # (h, CELL_EVIDENCE)
    bias: np.ndarray  # (h, p)
    gain: np.ndarray  # (h, p): 0 in the padding
    row_unit: np.ndarray  # (ROW_EVIDENCE,)
    columns: int


class Network(NamedTuple):
    """Panels for `affine`, by layer where there are several. Norms and the routers' memory are folded into them."""

    pooling: Pooling
    mean: np.ndarray
    spread: np.ndarray
    token: np.ndarray
    attend: np.ndarray  # a token to each head's logit for each router
    read: np.ndarray  # those weights to what the token reads
    widen: np.ndarray
    narrow: np.ndarray
    head: np.ndarray
    logit: np.ndarray


@compiled
def row_logits(geometry: Geometry, originals: Originals, network: Network, rows: np.ndarray) -> np.ndarray:
    logits, together = np.empty(len(rows)), group_size(rows.shape[1])
    for start in range(0, len(rows), together):
        some = rows[start : start + together]
        evidence = describe(geometry, some, copied(originals, some))
        tokens = embed(network, pool(network.pooling, evidence))
        for layer in range(len(network.attend)):
            take_layer(network, layer, tokens)
        outputs = through(relu(through(tokens, network.head)), network.logit)
        for row in range(len(outputs)):
            logits[start + row] = float(outputs[row, 0]) + float(evidence.beyond[row])
    return logits


@compiled
def pool(pooling: Pooling, evidence: Evidence) -> np.ndarray:
    """Each row's own evidence, then the mean and the maximum over its columns of each column feature."""
    h, width = pooling.bias.shape
    features = np.empty((len(evidence.rows), ROW_EVIDENCE + 2 * h), np.float32)
    for row in range(len(features)):
        for kind in range(ROW_EVIDENCE):
            ratio = evidence.rows[row, kind] / pooling.row_unit[kind]
            features[row, kind] = 4 * math.sqrt(math.sqrt(ratio + np.float32(0.05)))
        for feature in range(h):
            sums = peaks = splat(0)
            for start in range(0, width, LANES):
                value = load(pooling.bias, (feature, start))
                for kind in range(CELL_EVIDENCE):
                    value = fma(pooling.weights[feature, kind], load(evidence.columns, (row, kind, start)), value)
                value = maximum(value, 0) * load(pooling.gain, (feature, start))
                sums, peaks = sums + value, maximum(peaks, value)
            features[row, ROW_EVIDENCE + feature] = total(sums) / pooling.columns
            features[row, ROW_EVIDENCE + h + feature] = largest(peaks)
    return features


@allocating
def embed(network: Network, features: np.ndarray) -> np.ndarray:
    """Each row's token. It changes the features."""
    one, quarter = np.float32(1), np.float32(0.25)
    for row in range(len(features)):
        for kind in range(features.shape[1]):
            z = (features[row, kind] - network.mean[kind]) / network.spread[kind]
            features[row, kind] = z / math.sqrt(math.sqrt(one + z * z * quarter))
    return through(features, network.token)


@allocating
def take_layer(network: Network, layer: int, tokens: np.ndarray) -> None:
    weights = _softmax(through(normed(tokens), network.attend[layer]))
    add(tokens, through(weights, network.read[layer]))
    add(tokens, through(relu(through(normed(tokens), network.widen[layer])), network.narrow[layer]))


@allocating
def through(rows: np.ndarray, panels: np.ndarray) -> np.ndarray:
    out = np.empty((len(rows), len(panels) * LANES), np.float32)
    affine(rows, panels, out)
    return out


@allocating
def normed(tokens: np.ndarray) -> np.ndarray:
    out = np.empty_like(tokens)
    width = tokens.shape[1]
    for row in range(len(tokens)):
        sums = squares = splat(0)
        for start in range(0, width, LANES):
            sums = sums + load(tokens, (row, start))
        mean = total(sums) / width
        for start in range(0, width, LANES):
            centred = load(tokens, (row, start)) - mean
            squares = fma(centred, centred, squares)
        factor = 1 / sqrt(splat(total(squares) / width + NORM_EPSILON))
        for start in range(0, width, LANES):
            store(out, (row, start), (load(tokens, (row, start)) - mean) * factor)
    return out


@allocating
def _softmax(logits: np.ndarray) -> np.ndarray:
    """In place, over each vector: one head's routers."""
    for row in range(len(logits)):
        for start in range(0, logits.shape[1], LANES):
            value = load(logits, (row, start))
            value = exp(value - largest(value))
            store(logits, (row, start), value / total(value))
    return logits


@allocating
def relu(values: np.ndarray) -> np.ndarray:
    for row in range(len(values)):
        for start in range(0, values.shape[1], LANES):
            store(values, (row, start), maximum(load(values, (row, start)), 0))
    return values


@allocating
def add(tokens: np.ndarray, update: np.ndarray) -> None:
    for row in range(len(tokens)):
        for start in range(0, tokens.shape[1], LANES):
            store(tokens, (row, start), load(tokens, (row, start)) + load(update, (row, start)))
