"""How a stream behaves when nothing is wrong: cycles, modes, ordinary bursts, drift and noise, as they get recorded."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from pretrain.priors.draws import activate, log_integer, log_uniform

# Records in a day, at the steps that people sample at.
DAYS = (24, 24, 48, 96, 144, 288, 288, 720, 1440, 1440)


def unit(x: np.ndarray) -> np.ndarray:
    return (x - x.mean()) / (x.std() + 1e-9)


def smoothed(x: np.ndarray, span: float) -> np.ndarray:
    return lfilter([1 / span], [1, 1 / span - 1], x - x[0]) + x[0]


def coloured(rng: Generator, n: int, span: float) -> np.ndarray:
    """Noise of unit variance that remembers `span` records."""
    kept = 1 - 1 / span
    return lfilter([np.sqrt(1 - kept**2)], [1, -kept], rng.normal(size=n), zi=[rng.normal()])[0]


def cycle(rng: Generator, n: int, day: int) -> np.ndarray:
    """A day, or the beat of a machine or a body, whose pace wanders."""
    daily = rng.random() < 0.5
    period = day if daily else log_uniform(rng, 8, 500)
    wander = 0 if daily or rng.random() < 0.3 else log_uniform(rng, 0.01, 0.2)
    phase, grid = np.cumsum(1 + wander * coloured(rng, n, 2 * period)) / period + rng.random(), np.arange(1024) / 1024
    match rng.integers(4):
        case 0 | 1:
            harmonics, decay = np.arange(1, rng.integers(2, 16))[:, None], rng.uniform(0.7, 2)
            waves = np.sin(2 * np.pi * (harmonics * grid + rng.random(harmonics.shape))) / harmonics**decay
            shape = rng.normal(size=len(waves)) @ waves
        case 2:
            shape = np.tanh((np.sin(2 * np.pi * grid) + rng.uniform(-0.7, 0.7)) * log_uniform(rng, 2, 30))
        case _:
            peaks = [(grid - rng.uniform(0.1, 0.9)) / log_uniform(rng, 0.008, 0.15) for _ in range(rng.integers(1, 5))]
            shape = rng.normal(size=len(peaks)) @ np.exp(-np.square(peaks))
    wave = unit(shape)[(phase % 1 * len(grid)).astype(int)]
    if daily and rng.random() < 0.3:
        wave = (wave - wave.min()) * np.where(phase % 7 < 5, 1, rng.uniform(0.3, 0.9))
    if daily and rng.random() < 0.15:
        # A job that runs each night, or each week.
        every = day * rng.choice([1, 1, 7])
        runs = (np.arange(n) + rng.integers(every)) % every < log_integer(rng, 1, day / 8)
        wave = wave + log_uniform(rng, 1, 20) * runs
    return unit(wave * (1 + log_uniform(rng, 0.005, 0.25) * coloured(rng, n, period)))


def modes(rng: Generator, n: int) -> np.ndarray:
    """A few levels that take turns, in a fixed order or at random."""
    count, dwell = rng.integers(2, 5), log_uniform(rng, 10, max(n / 15, 12))
    order = np.arange(n // 2) % count if rng.random() < 0.5 else rng.integers(count, size=n // 2)
    stays = 2 + dwell * rng.lognormal(0, 0.7, count)[order] * rng.lognormal(0, rng.uniform(0.1, 0.8), len(order))
    mode = order[np.minimum(np.searchsorted(stays.cumsum(), np.arange(n)), len(order) - 1)]
    return unit(smoothed(rng.normal(size=count)[mode], log_uniform(rng, 1, 10)))


def bursts(rng: Generator, n: int) -> np.ndarray:
    heights = (rng.random(n) < log_uniform(rng, 8 / n, 0.1)) * rng.lognormal(0, rng.uniform(0.1, 0.8), n)
    return unit(smoothed(heights, log_uniform(rng, 1, 8)))


def memory(rng: Generator, n: int) -> np.ndarray:
    return smoothed(coloured(rng, n, log_uniform(rng, 2, 100)), log_uniform(rng, 1, 10))


def drift(rng: Generator, n: int) -> np.ndarray:
    """A level that has not shown its range yet: a random walk, or a trend that bends."""
    steps = rng.normal(size=n) if rng.random() < 0.5 else coloured(rng, n, log_uniform(rng, 10, 3000))
    return unit(steps.cumsum())


def noise(rng: Generator, n: int) -> np.ndarray:
    """Light, heavy or skewed, and more in some stretches than in others."""
    match rng.integers(4):
        case 0 | 1:
            white = rng.normal(size=n)
        case 2:
            white = rng.standard_t(rng.uniform(2.5, 8), n)
        case _:
            white = rng.lognormal(0, rng.uniform(0.3, 1), n)
    return unit(white) * np.exp(max(rng.uniform(-0.3, 0.5), 0) * coloured(rng, n, log_uniform(rng, 3, 300)))


def ordinary_stream(rng: Generator, n: int, d: int, day: int, chances: dict[str, float]) -> np.ndarray:
    """(n, d). `chances` says how often each source is part of a signal. Columns share some signals, and their `day`."""
    sources: dict[str, Callable[[Generator, int], np.ndarray]] = {
        "cycle": partial(cycle, day=day),
        **{source.__name__: source for source in (modes, bursts, memory, drift)},
    }

    def signal() -> np.ndarray:
        parts = [log_uniform(rng, 0.15, 1) * sources[name](rng, n) for name in chances if rng.random() < chances[name]]
        return unit(np.sum(parts, axis=0)) if parts else np.zeros(n)

    shared = np.array([signal() for _ in range(log_integer(rng, 1, min(d, 6) + 0.4))])
    related, noisiness, columns = rng.uniform(0.3, 1), log_uniform(rng, 0.02, 1), []
    for _ in range(d):
        mix = rng.normal(size=len(shared)) * (rng.permutation(len(shared)) <= rng.integers(2))
        x = unit(np.abs(mix) @ shared if d == 1 else mix @ shared) if d == 1 or rng.random() < related else signal()
        if d > 1 and rng.random() < 0.4:
            x = unit(smoothed(activate(rng, x), log_uniform(rng, 1, 20)))
        # The noise of a count grows with it, and that of a ratio or a mean falls as some count grows.
        driver, power = (x, rng.uniform(0.4, 1)) if rng.random() < 0.6 else (shared[0], -rng.uniform(0.3, 0.6))
        growth = (0.05 + driver - driver.min()) ** (power * (rng.random() < 0.45))
        growth /= np.sqrt(np.mean(growth**2))
        columns.append(x + noisiness * log_uniform(rng, 0.4, 2.5) * noise(rng, n) * growth)
    return np.transpose(columns)


def recorder(rng: Generator, x: np.ndarray, other: np.ndarray) -> Callable[[np.ndarray, int], np.ndarray]:
    """How values like those of `x` get recorded, from some record on.

    That is as they are, skewed, clipped, rounded, counted, as a flag, as draws on a tap, or as a share of some count
    that grows with the `other` column.
    """
    mean, spread, seed = x.mean(), x.std() + 1e-9, rng.integers(2**32)
    floor, skew, step = np.quantile(x, rng.uniform(0.1, 0.95)), rng.uniform(0.2, 1), log_uniform(rng, 0.05, 1.5)
    rate, raised = log_uniform(rng, 0.1, 300), np.quantile(x, 1 - log_uniform(rng, 0.003, 0.5))
    chance, luck, sizes = log_uniform(rng, 0.01, 0.3), rng.random(len(x)), rng.lognormal(0, skew, len(x))
    trials = 1 + rng.poisson(
        log_uniform(rng, 1, 10) + 10 * rate * ((other - other.min()) / (np.ptp(other) + 1e-9)) ** 2
    )

    def level(x: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, 1 + (x - mean) / spread)

    def counted(x: np.ndarray, _: int) -> np.ndarray:
        return np.random.default_rng(seed).poisson(rate * level(x)).astype(float)

    def drawn(x: np.ndarray, at: int) -> np.ndarray:
        return (luck[at : at + len(x)] < chance * level(x)) * sizes[at : at + len(x)] * np.maximum(level(x) / 3, 1)

    def share(x: np.ndarray, at: int) -> np.ndarray:
        own, chances = trials[at : at + len(x)], np.minimum(chance / 2 * np.maximum(level(x) - 2, 1 + level(x) / 10), 1)
        return np.random.default_rng(seed).binomial(own, chances) / own

    ways: list[tuple[float, Callable[[np.ndarray, int], np.ndarray]]] = [
        (0.4, lambda x, _: x),
        (0.09, lambda x, _: np.logaddexp(0, skew * 2 * (x - mean) / spread) ** 2),
        (0.09, lambda x, _: np.maximum(x, floor)),
        (0.16, lambda x, _: np.round(x / spread / step)),
        (0.09, counted),
        (0.06, lambda x, _: (x > raised).astype(float)),
        (0.06, drawn),
        (0.05, share),
    ]
    return ways[rng.choice(len(ways), p=[chance for chance, _ in ways])][1]
