"""The matrix product behind both the neighbour search and the network."""

import numpy as np
from llvmlite.binding import get_host_cpu_features

from fomostream.compiled.compiler import inlined, step
from fomostream.compiled.lanes import LANES, Lanes, aligned, fma, load, number, padded, splat, store

# Without AVX-512, the registers hold the sums of one panel only.
_IN_PAIRS = get_host_cpu_features().get("avx512f", False)


def pack(weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Cut `weights` (..., inputs, outputs) into panels (..., panels, inputs + 1, LANES), each ending in its bias."""
    *stack, inputs, outputs = weights.shape
    whole = np.zeros((*stack, inputs + 1, padded(outputs)), np.float32)
    whole[..., :inputs, :outputs] = weights
    whole[..., inputs, :outputs] = bias
    cut = whole.reshape(*stack, inputs + 1, -1, LANES).swapaxes(-2, -3)
    panels = aligned(*cut.shape)
    panels[:] = cut
    return panels


@inlined
def add_products(sums: tuple[Lanes, ...], values: tuple[Lanes, ...], factor: Lanes) -> tuple[Lanes, ...]:
    """Four sums at a time, since one alone would wait on its own last step."""
    (a, b, c, d), (w, x, y, z) = sums, values
    return fma(w, factor, a), fma(x, factor, b), fma(y, factor, c), fma(z, factor, d)


@step
def affine(rows: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """`out = rows @ weights + bias`. A row's sums run in one order in any batch, so batching changes no bit."""
    inputs, tiled = panels.shape[1] - 1, len(rows) - len(rows) % 4
    for a in range(0, len(panels) if tiled else 0, 1 + _IN_PAIRS):
        b = min(a + 1, len(panels) - 1)
        left_bias, right_bias = load(panels, (a, inputs, 0)), load(panels, (b, inputs, 0))
        for row in range(0, tiled, 4):
            left, right = (left_bias, left_bias, left_bias, left_bias), (right_bias, right_bias, right_bias, right_bias)
            for k in range(inputs):
                values = (
                    splat(number(rows, (row, k))),
                    splat(number(rows, (row + 1, k))),
                    splat(number(rows, (row + 2, k))),
                    splat(number(rows, (row + 3, k))),
                )
                left = add_products(left, values, load(panels, (a, k, 0)))
                right = add_products(right, values, load(panels, (b, k, 0)))
            for index in range(4):
                store(out, (row + index, a * LANES), left[index])
                if _IN_PAIRS:
                    store(out, (row + index, b * LANES), right[index])
    for row in range(tiled, len(rows)):
        _affine_row(rows[row], panels, out[row])


@inlined
def _affine_row(row: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """Four panels at a time, for the same reason as four rows."""
    inputs, last = panels.shape[1] - 1, len(panels) - 1
    quarter = last // 4 + 1
    for a in range(quarter):
        b, c, d = min(a + quarter, last), min(a + 2 * quarter, last), min(a + 3 * quarter, last)
        first, second = load(panels, (a, inputs, 0)), load(panels, (b, inputs, 0))
        third, fourth = load(panels, (c, inputs, 0)), load(panels, (d, inputs, 0))
        for k in range(inputs):
            first = fma(row[k], load(panels, (a, k, 0)), first)
            second = fma(row[k], load(panels, (b, k, 0)), second)
            third = fma(row[k], load(panels, (c, k, 0)), third)
            fourth = fma(row[k], load(panels, (d, k, 0)), fourth)
        store(out, (a * LANES,), first)
        store(out, (b * LANES,), second)
        store(out, (c * LANES,), third)
        store(out, (d * LANES,), fourth)
