"""Fit the filters to a context. Its `members` are places in a series."""

import numpy as np
import scipy.fft

from fomostream.compiled.lanes import aligned, padded
from fomostream.evidence import BLOCK
from fomostream.evidence import Statistic as S
from fomostream.signals.filters import MOST_STUCK, PREDICTORS, STATE, Filters, Memory, Series, follow

# Forecasts are fitted to this many members, drawn from this many of the latest records.
FITTED_ROWS, FITTED_SPAN = 512, 2048
# The period is that of up to this many columns.
PERIOD_COLUMNS = 64
# The records that it takes the filters to settle.
SETTLING = 128
# The band of the shortest average reaches this many standard deviations further, so that it only acts after gross
# faults.
SLACK = 3.0


def fit_filters(series: Series, members: np.ndarray) -> Filters:
    z, d = series.z, series.z.shape[1]
    p, sample = padded(d), z[evenly(members, 2 * FITTED_ROWS)]
    unbounded = np.tile(np.array([[-np.inf], [np.inf]], np.float32), (3, 1, p))
    relation, extent = _relation(sample), np.zeros((2, p), np.float32)
    rows = evenly(members[members > members[-1] - FITTED_SPAN], FITTED_ROWS)
    period = _period(z[:, :PERIOD_COLUMNS], members)
    extent[:, :d] = sample.min(axis=0), sample.max(axis=0)
    # Nothing that is fitted here depends on the relations, which cost the most.
    plain = Filters(
        period, np.ones(p, np.float32), extent, np.zeros((PREDICTORS, p), np.float32), relation[:0], unbounded
    )
    states = replay(plain, series, rows, STATE)[:, :, :d]
    bands, forecast = np.zeros_like(unbounded), np.zeros_like(plain.forecast)
    levels = np.sort(states[:, [S.LEVEL_4, S.LEVEL_16, S.LEVEL_64]].T)
    bands[:, :, :d] = levels[:, :, [len(rows) // 20, -1 - len(rows) // 20]].transpose(1, 2, 0)
    bands[0] += [[-SLACK], [SLACK]]
    level, earlier = states[:, S.LEVEL], states[:, S.LEVEL] - states[:, S.SEASON_ERROR]
    seasonality = np.zeros(p, np.float32)
    seasonality[:d] = (2 * (level * earlier).sum(axis=0) / (np.square(earlier).sum(axis=0) + 1e-9) - 0.4).clip(0, 1)
    plain = plain._replace(seasonality=seasonality, bands=bands)
    states = replay(plain, series, rows, STATE)[:, :, :d]
    predictors = states[:, Memory.FIRST_PREDICTOR :]
    forecast[:, :d] = _least_squares(predictors, states[:, S.LEVEL] - states[:, Memory.BASE])
    return plain._replace(forecast=forecast, relation=relation)


def replay(filters: Filters, series: Series, rows: np.ndarray, kinds: int) -> np.ndarray:
    """The first `kinds` of the filters' state after each of `rows`, which are in order."""
    start, state = settle_before(series.z, rows[0])
    out, slots = np.empty((len(rows), kinds, state.shape[1]), np.float32), np.full(rows[-1] + 1 - start, -1)
    slots[rows - start] = np.arange(len(rows))
    follow(filters, series, start, state, slots, out)
    return out


def settle_before(z: np.ndarray, row: int) -> tuple[int, np.ndarray]:
    """Where to start the filters so that they have settled by `row`, and their state there."""
    start, whole = max(int(row) - SETTLING, 0), aligned(STATE, padded(z.shape[1]))
    first, state = z[start : start + SETTLING].clip(-4, 4), whole[:, : z.shape[1]]
    state[[S.LEVEL_4, S.LEVEL_16, S.LEVEL_64]] = np.sort(first[:16], axis=0)[len(first[:16]) // 2]
    state[Memory.MEAN_128], state[S.STUCK] = (
        first.mean(axis=0),
        MOST_STUCK * (first[0] == first[min(8, len(first) - 1)]),
    )
    state[Memory.DEVIATION_128] = np.abs(first - state[Memory.MEAN_128]).mean(axis=0)
    state[Memory.FORECAST_MISS_64] = 0.8 * np.abs(np.diff(first, axis=0)).mean(axis=0)
    return start, whole


def evenly(rows: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` of `rows`, one from each stretch. The places vary, so that they cannot keep step with a period."""
    if len(rows) <= most:
        return rows
    edges = np.arange(most + 1) * len(rows) // most
    return rows[edges[:-1] + (np.arange(most) * 0.618034 % 1 * np.diff(edges)).astype(int)]


def _period(z: np.ndarray, members: np.ndarray) -> int:
    """The lag at which the autocorrelation has best recovered from a dip. The network judges whether it is a period."""
    length = members[-1] + 1 - members[0]
    longest, size = max(length // 2, 1), scipy.fft.next_fast_len(length + length // 2 + 1, real=True)
    series = np.zeros((z.shape[1], size), np.float32)
    series[:, members - members[0]] = z[members].clip(-3, 3).T
    spectrum = scipy.fft.rfft(series)
    power = (spectrum.real**2 + spectrum.imag**2).sum(axis=0)
    power[0] = 0
    # Half of the usual correction for short overlaps, so that a period beats its multiples.
    correlation = scipy.fft.irfft(power, size)[: longest + 1] / (1 - np.arange(longest + 1) / length) ** 0.5
    return 1 + int(np.argmax((correlation - np.minimum.accumulate(correlation))[1:]))


def _relation(rows: np.ndarray) -> np.ndarray:
    d = rows.shape[1]
    relation = aligned(padded(d), min(padded(d), BLOCK))
    for start in range(0, d, BLOCK):
        block = rows[:, start : min(start + BLOCK, d)].astype(np.float64)
        size = block.shape[1]
        precision = np.linalg.inv(block.T @ block / len(rows) + (0.003 + 0.3 * size / len(rows)) * np.eye(size))
        relation[start : start + size, :size] = precision / precision.diagonal()
    return relation


def _least_squares(predictors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each column apart: weights (predictors, d), from predictors (rows, predictors, d) and targets (rows, d)."""
    table = np.ascontiguousarray(np.concatenate([predictors, targets[:, None]], axis=1).T)
    table /= np.abs(targets).mean(axis=0)[:, None, None] + 1e-6
    # Damping the largest rows keeps spikes from deciding the fit.
    table /= np.maximum(1, np.abs(table[:, [0, 1, -1]]).max(axis=1, keepdims=True) / 6)
    gram = (table @ table.mT).astype(np.float64) / len(targets)
    ridge = np.eye(PREDICTORS) * (1e-3 + 2 / len(targets) + 1e-4 * gram[:, :-1, :-1])
    return np.linalg.solve(gram[:, :-1, :-1] + ridge, gram[:, :-1, -1:])[:, :, 0].T
