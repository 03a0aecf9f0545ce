"""Find out, from the context alone, how each numeric column behaves in time."""

from typing import NamedTuple

import numpy as np

# With fewer rows than this, autocorrelation cannot be told from chance.
FEWEST_ROWS = 48
# A column has shown its range once the context spans this many of its correlation times.
SETTLED_AFTER = 24
# A period counts once the context holds this many cycles, and a cycle resembles the last this much.
CYCLES, CYCLE_LIKENESS = 3, 0.4


class Rhythm(NamedTuple):
    """One entry for each column."""

    ordered: np.ndarray  # its past says something about its next value
    wandering: np.ndarray  # it has not shown its range yet, so a new level is no surprise
    period: np.ndarray  # in records, or 0
    memory: np.ndarray  # its correlation time, in records

    @classmethod
    def none(cls, columns: int) -> "Rhythm":
        return cls(np.zeros(columns, bool), np.zeros(columns, bool), np.zeros(columns, np.int64), np.ones(columns))


def find_rhythm(series: np.ndarray) -> Rhythm:
    """`series` is (columns, consecutive records), with NaN where a record or a cell is not part of the context."""
    columns, length = series.shape
    rhythm = Rhythm.none(columns)
    if length < FEWEST_ROWS:
        return rhythm
    correlations, counts = _autocorrelation(series)
    for column, (correlation, count) in enumerate(zip(correlations, counts, strict=True)):
        if count < FEWEST_ROWS:
            continue
        chance = count**-0.5
        rhythm.period[column] = period = _period(correlation, chance)
        nearby = correlation[1:11].mean()
        rhythm.ordered[column] = period or abs(correlation[1]) > 0.2 + 3 * chance or nearby > 0.08 + 1.5 * chance
        if rhythm.ordered[column] and nearby > 0:
            faded = np.argmax(np.append(correlation[2:], 0) <= 0) + 2
            # Dividing by the first lags leaves out white noise, which would hide a slow drift beneath it.
            rhythm.memory[column] = 1 + 2 * correlation[1:faded].sum() / correlation[1:11].max()
            rhythm.wandering[column] = length < SETTLED_AFTER * rhythm.memory[column]
        if period:
            rhythm.wandering[column] = _cycles_drift(series[column], period)
    return rhythm


def _autocorrelation(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Up to half the length, and how many values each column has. Extremes are clipped, or a few would decide it."""
    length = series.shape[1]
    present = ~np.isnan(series)
    counts = present.sum(axis=1)
    ordered = np.sort(series, axis=1)
    low, high = (np.take_along_axis(ordered, rank[:, None], 1) for rank in (counts // 40, counts - 1 - counts // 40))
    scaled = np.where(present, (series.clip(low, high) - low) / np.where(high > low, high - low, 1), 0).astype(
        np.float32
    )
    scaled -= present * (scaled.sum(axis=1) / np.maximum(counts, 1))[:, None].astype(np.float32)
    size = -(-3 * length // 2048) * 1024
    spectrum = np.fft.rfft(scaled, size)
    covariance = np.fft.irfft(spectrum.real**2 + spectrum.imag**2, size)[:, : length // 2]
    return covariance / np.maximum(covariance[:, :1], 1e-6), counts


def _cycles_drift(series: np.ndarray, period: int) -> bool:
    """Whether the mean of a cycle moves on from one to the next, rather than scatter about one level."""
    series = series - np.nanmean(series)
    cycles = series[len(series) % period :].reshape(-1, period)
    counts = np.count_nonzero(~np.isnan(cycles), axis=1)
    means = (np.nansum(cycles, axis=1) / np.maximum(counts, 1))[counts > 0.9 * period]
    if len(means) < CYCLES:
        return False
    return means.std() > 0.03 * np.nanstd(series) and np.mean(np.diff(means) ** 2) < means.var() * min(
        1.6, 8 / len(means)
    )


def _period(correlation: np.ndarray, chance: float) -> int:
    """The lag of the first strong peak after a dip, or 0."""
    length = 2 * len(correlation)
    longest = length // CYCLES
    unbiased = correlation[: longest + 2] / (1 - np.arange(longest + 2) / length)
    rise = unbiased - np.minimum.accumulate(unbiased)
    peaks = np.where(rise > CYCLE_LIKENESS + 2 * chance, unbiased, 0)
    best = peaks.max()
    if best < CYCLE_LIKENESS + 2 * chance:
        return 0
    # Multiples of the period peak about as high. The first one's hill ends before the second's begins.
    start = int(np.argmax(peaks > 0.9 * best))
    lag = start + int(np.argmax(peaks[start : start + start // 2 + 1]))
    return lag if 2 <= lag <= longest else 0
