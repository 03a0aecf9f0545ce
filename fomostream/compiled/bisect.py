"""Binary search. NumPy's takes Numba seconds to compile, for every type and for complex numbers."""

import numpy as np

from fomostream.compiled.compiler import inlined


@inlined
def count_below(ordered: np.ndarray, value: float, or_equal: bool) -> int:
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        is_below = ordered[middle] < value or (or_equal and ordered[middle] == value)
        low, high = (middle + 1, high) if is_below else (low, middle)
    return low
