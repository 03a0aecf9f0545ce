"""Shapes of fault, and the same shapes made weak: real streams are full of blemishes that nobody calls a fault."""

import numpy as np
from numpy.random import Generator
from scipy.ndimage import minimum_filter1d

from pretrain.priors.draws import log_integer, log_uniform
from pretrain.priors.series import coloured

SHAPES = ("shift", "shift", "faint shift", "ramp", "noise", "stuck", "outage", "gain", "pace", "replay", "scale")
SHAPES_THAT_LAST = ("floor", "ceiling", "stuck")
# A floor or a ceiling shows once it has held for this many records.
HOLDING = 48


def faulty(rng: Generator, x: np.ndarray, at: int, length: int) -> np.ndarray:
    """What `length` values of the column `x` are from `at` on, under a fault."""
    old, before = x[at : at + length], x[max(at - 500, 0) : at + 1]
    local = np.diff(before[-rng.choice([30, 500]) :]).std() + 1e-3 if at > 8 else x.std()
    size = rng.choice([-1, 1, 1]) * (
        x.std() * log_uniform(rng, 1.2, 15) if rng.random() < 0.7 else local * log_uniform(rng, 5, 30)
    )
    shapes = SHAPES + SHAPES_THAT_LAST * (length > HOLDING) if length > 5 else ("shift", "shift", "shift", "outage")
    match rng.choice(shapes):
        case "shift":
            return old + size
        case "faint shift":
            return old + np.sign(size) * before.std() * rng.uniform(1, 3)
        case "ramp":
            return old + size * rng.choice(
                [np.linspace(0.2, 1.3, length), np.linspace(1.3, 0.2, length), 0.2 + np.hanning(length)]
            )
        case "noise":
            return old + 0.6 * size * rng.choice([rng.normal(size=length), np.abs(coloured(rng, length, 4))])
        case "stuck":
            return np.full(length, before[-1])
        case "floor":
            return np.maximum(old, np.quantile(x, rng.uniform(0.6, 0.99)) + 0.05 * x.std() * rng.random(length))
        case "ceiling":
            return np.minimum(old, np.quantile(x, rng.uniform(0.05, 0.5)) - 0.05 * x.std() * rng.random(length))
        case "outage":
            return np.full(length, x.min() - abs(size) * rng.uniform(0, 0.5))
        case "gain":
            return old.mean() + (old - old.mean()) * rng.choice([-1, 0.2, 2.5])
        case "pace":
            return x.take(at + (np.arange(length) * rng.choice([-1, 0.5, 2])).astype(int), mode="clip")
        case "replay":
            return np.roll(x, rng.integers(20, 400))[at : at + length]
        case _:
            return x.min() + (old - x.min()) * rng.choice([0.4, 1.8])


def can_leak(recorded: np.ndarray, length: int) -> bool:
    """Whether the column keeps coming back to rest, so that a small flow which lasts this long would show."""
    is_resting = recorded == recorded.min()
    return length > HOLDING and not is_resting.all() and _longest_run(~is_resting) < HOLDING // 2


def blemish(rng: Generator, x: np.ndarray) -> None:
    """Change one column in place."""
    strength, limit = rng.uniform(0.05, 0.4), x.std()
    for _ in range(rng.poisson(log_uniform(rng, 0.2, 12) * len(x) / 3000)):
        length = log_integer(rng, 1, min(60, len(x) // 4))
        at = int(rng.integers(len(x) - length))
        change = rng.uniform(0.3, 1) * (faulty(rng, x, at, length) - x[at : at + length])
        x[at : at + length] += strength * change.clip(-4 * limit, 4 * limit)


def settle(rng: Generator, x: np.ndarray) -> None:
    """Now and then a column moves a little for good, as after a deploy that nobody minds."""
    for at in rng.integers(len(x), size=rng.integers(1, 4)):
        x[at:] += rng.normal(0, 0.6) * x[max(at - 500, 0) : at + 1].std()


def hold(rng: Generator, x: np.ndarray) -> None:
    """From some record on, a column repeats its last value now and then, as after a change in how it is sampled."""
    held = (rng.random(len(x)) < log_uniform(rng, 0.01, 0.7)) & (np.arange(len(x)) > rng.integers(len(x)))
    x[:] = x[np.maximum.accumulate(np.where(held, 0, np.arange(len(x))))]


def shows(clean: np.ndarray, changed: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Which records (records,) of a fault someone could be expected to notice. Arrays are as recorded, (records, d)."""
    # Noise hides less of a change that lasts, but one record in a hundred of an ordinary stream must not be as large.
    steps = np.abs(np.diff(before, axis=0))
    lasting = np.minimum(np.arange(1, len(clean) + 1), 16)[:, None] ** 0.5
    large = np.abs(changed - clean) * lasting > 1.2 * np.quantile(steps, 0.99, axis=0) + 1e-6
    age = np.arange(1, len(clean) + 1)[:, None]
    stuck = (np.ptp(changed, axis=0) == 0) & (age > 8 + 2 * np.array([_longest_run(each == 0) for each in steps.T]))
    for sign in (1, -1):
        floor = np.minimum.accumulate(sign * changed)
        stuck |= (age > HOLDING) & (floor > minimum_filter1d(sign * before, HOLDING // 2, axis=0).max(axis=0) + 1e-6)
    # Where it is quiet, less will do.
    nearby = np.abs(np.diff(clean, axis=0))
    quiet = (
        len(nearby) > 8 and np.abs(changed - clean) * lasting > 3 * nearby.max(axis=0) + 0.3 * steps.mean(axis=0) + 1e-6
    )
    return (large | quiet | (stuck & (changed != clean).any(axis=0))).any(axis=1)


def _longest_run(mask: np.ndarray) -> int:
    return int(np.diff(np.flatnonzero(np.r_[True, ~mask, True])).max() - 1)
