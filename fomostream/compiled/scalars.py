"""Small steps on numbers that many kernels take."""

import math
from typing import Any

import numpy as np

from fomostream.compiled.compiler import inlined, step
from fomostream.compiled.lanes import at_most, count_bits, load, load32

# Keeps averages from decaying into denormal numbers, which some processors are very slow at.
TINY = 1e-12


@inlined
def clip(value: float, low: float, high: float) -> float:
    value = low if value < low else value
    return high if value > high else value


@inlined
def ewma(average: float, value: float, span: float) -> float:
    """An exponentially weighted moving average, after one more value."""
    return average + (value + TINY - average) * (1 / span)


@inlined
def softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


@inlined
def count_from(values: np.ndarray, size: int, least: float) -> int:
    """How many of the first `size` values are at least `least`. The array must hold whole vectors of 32."""
    count, whole = 0, size - size % 32
    for start in range(0, whole, 32):
        count += count_bits(at_most(least, load32(values, (start,))))
    if whole < size:
        count += count_bits(at_most(least, load32(values, (whole,))) & ((1 << (size - whole)) - 1))
    return count


@step
def highest(values: np.ndarray, size: int, rank: int) -> Any:
    """Among the first `size` values, counting from 1. Floats order as their bits do, so it is found a bit at a time."""
    is_positive, found, bit = count_from(values, size, 0.0) >= rank, 0, 1 << 30
    while bit:
        trial = np.float64(np.int32(found | bit).view(np.float32))
        # Below zero, this finds the greatest magnitude that too few values are within.
        is_beyond = count_from(values, size, trial if is_positive else -trial) >= rank
        found, bit = found | bit * (is_beyond == is_positive), bit >> 1
    return np.int32(found).view(np.float32) if is_positive else -np.int32(found + 1).view(np.float32)


@step
def median(room: np.ndarray, row: int, count: int) -> float:
    """Of the row's first values, which are fewer than a vector. Counting needs no branch, as sorting would."""
    values, lower, upper = load(room, (row, 0)), np.inf, np.inf
    for index in range(count):
        value = np.float64(room[row, index])
        rank = count_bits(at_most(values, value) & ((1 << count) - 1))
        lower = min(lower, value if rank > (count - 1) // 2 else np.inf)
        upper = min(upper, value if rank > count // 2 else np.inf)
    return (lower + upper) / 2


@step
def invert(matrix: np.ndarray, size: int) -> None:
    """Its first `size` rows and columns, in place. They must be positive definite."""
    for i in range(size):
        pivot, matrix[i, i] = 1 / matrix[i, i], 1
        for k in range(size):
            matrix[i, k] *= pivot
        for row in range(size):
            if row != i:
                factor, matrix[row, i] = matrix[row, i], 0
                for k in range(size):
                    matrix[row, k] -= factor * matrix[i, k]
