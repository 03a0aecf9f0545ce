"""The matrix product behind both the neighbour search and the network."""

import numpy as np

from fomostream.compiled.compiler import compiled
from fomostream.compiled.lanes import LANES, fma, load, padded, store


def pack(weights: np.ndarray, bias: np.ndarray, padding: float = 0.0) -> np.ndarray:
    """Cut `weights` (..., inputs, outputs) into panels (..., panels, inputs + 1, LANES), each ending in its bias."""
    *stack, inputs, outputs = weights.shape
    whole = np.zeros((*stack, inputs + 1, padded(outputs)), np.float32)
    whole[..., :inputs, :outputs] = weights
    whole[..., inputs, :outputs] = bias
    whole[..., inputs, outputs:] = padding
    cut = whole.reshape(*stack, inputs + 1, -1, LANES).swapaxes(-2, -3)
    # Aligned, so that no vector straddles two cache lines.
    room = np.empty(cut.size + LANES, np.float32)
    panels = room[-(room.ctypes.data // 4) % LANES :][: cut.size].reshape(cut.shape)
    panels[:] = cut
    return panels


@compiled
def affine(rows: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """`out = rows @ weights + bias`. A row's sums run in one order in any batch, so batching changes no bit."""
    inputs = panels.shape[1] - 1
    tiled = len(rows) - len(rows) % 4
    for panel in range(len(panels) if tiled else 0):
        bias = load(panels, (panel, inputs, 0))
        for row in range(0, tiled, 4):
            first = second = third = fourth = bias
            for k in range(inputs):
                weights = load(panels, (panel, k, 0))
                first = fma(rows[row, k], weights, first)
                second = fma(rows[row + 1, k], weights, second)
                third = fma(rows[row + 2, k], weights, third)
                fourth = fma(rows[row + 3, k], weights, fourth)
            store(out, (row, panel * LANES), first)
            store(out, (row + 1, panel * LANES), second)
            store(out, (row + 2, panel * LANES), third)
            store(out, (row + 3, panel * LANES), fourth)
    for row in range(tiled, len(rows)):
        _affine_row(rows[row], panels, out[row])


@compiled
def _affine_row(row: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """Four panels at a time, for the same reason as four rows: one sum alone would wait on its own last step."""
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
