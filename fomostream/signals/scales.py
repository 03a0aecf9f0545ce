"""How far each statistic usually reaches, so that a value can be placed against the context's bulk and its tail.

Shapes: K statistics, p columns padded to whole vectors.
"""

from typing import NamedTuple

import numpy as np

from fomostream.compiled.compiler import compiled, in_place
from fomostream.compiled.lanes import LANES, fma, load, log, maximum, minimum, store
from fomostream.evidence import LEVEL_BOUND, ONLY_HIGH, STATISTICS, TIME_EVIDENCE, Statistic, Trait
from fomostream.signals.filters import Filters, Series, follow
from fomostream.signals.fitting import evenly, settle_before

SAMPLE_ROWS, CELLS_PER_PASS = 256, 4096
# The context is cut into this many stretches. The tail is as far as this many of them reach, so that one event
# cannot stretch it and what keeps coming back does.
STRETCHES, REACHED_BY = 32, 2
WANDER_STRETCHES = 16
# The least spread, in standard deviations of the column, and as a share of the statistic's range in a typical stretch.
LEAST_SPREAD, LEAST_SHARE = 0.03, 0.05
BULK, TAIL = range(2)
LOW, HIGH = range(2)


class Scales(NamedTuple):
    """What `place` needs of a context."""

    median: np.ndarray  # (K, p)
    per_unit: np.ndarray  # (2, 2, K, p): one over the reach of the BULK and the TAIL, on the LOW and the HIGH side
    usual: np.ndarray  # (2 K, p): the mean evidence of the context


def fit_scales(filters: Filters, records: Series, members: np.ndarray) -> tuple[Scales, np.ndarray, np.ndarray]:
    """The scales, the traits (d, K, traits), and the filters' state after the last of the `records`."""
    (stop, d), (start, state) = records.z.shape, settle_before(records.z, members[0])
    sample, p = evenly(members, SAMPLE_ROWS), state.shape[1]
    slots, stretches = np.full((2, stop - start), -1)
    slots[sample - start], stretches[members - start] = (
        np.arange(len(sample)),
        np.arange(len(members)) * STRETCHES // len(members),
    )
    sampled = np.empty((len(sample), STATISTICS, p), np.float32)
    extremes = np.full((2, STRETCHES, *sampled.shape[1:]), np.inf, np.float32)
    extremes[HIGH] = -np.inf
    # In passes whose statistics stay in the cache.
    count = max(CELLS_PER_PASS // p, 32)
    statistics, in_turn = np.empty((count, STATISTICS, p), np.float32), np.arange(count)
    for first in range(0, stop - start, count):
        part = slice(first, first + count)
        follow(filters, records, start + first, state, in_turn[: len(slots[part])], statistics)
        _survey(statistics, slots[part], stretches[part], sampled, extremes)

    series = np.ascontiguousarray(sampled[:, :, :d].transpose(1, 2, 0))
    ordered, rank = np.sort(series), len(sample) // 10
    median = ordered[:, :, len(sample) // 2]
    bulk = np.abs([ordered[:, :, rank], ordered[:, :, -1 - rank]] - median)
    reaches = np.sort(np.maximum([median - extremes[LOW, ..., :d], extremes[HIGH, ..., :d] - median], 0), axis=1)
    typical, tail = reaches[:, STRETCHES // 2], reaches[:, -REACHED_BY]
    further = wander(series, len(members))
    further[LEVEL_BOUND] = np.maximum(further[LEVEL_BOUND], further[Statistic.LEVEL])
    floor = LEAST_SPREAD + LEAST_SHARE * typical.sum(axis=0) + further

    scales = Scales(
        *(np.zeros((*shape, p), np.float32) for shape in ([STATISTICS], [2, 2, STATISTICS], [TIME_EVIDENCE]))
    )
    scales.median[:, :d] = median
    scales.per_unit[..., :d] = 1 / (np.array([bulk + 0.2 * typical, 0.25 * typical + 0.75 * tail]) + floor)
    scales.per_unit[:, LOW, ONLY_HIGH] = 0
    scales.usual[:] = place(scales, sampled).mean(axis=0)
    return scales, _traits(series, bulk, typical, tail, further, len(members)), state


@compiled
def place(scales: Scales, statistics: np.ndarray) -> np.ndarray:
    """Evidence (rows, 2 K, p): how much further out than usual each statistic is, by the bulk and then the tail."""
    evidence = np.empty((len(statistics), TIME_EVIDENCE, statistics.shape[2]), np.float32)
    for row in range(len(statistics)):
        for kind in range(STATISTICS):
            for j in range(0, statistics.shape[2], LANES):
                off = load(statistics, (row, kind, j)) - load(scales.median, (kind, j))
                for scale in (BULK, TAIL):
                    below = minimum(off, 0) * load(scales.per_unit, (scale, LOW, kind, j))
                    out = fma(maximum(off, 0), load(scales.per_unit, (scale, HIGH, kind, j)), 1 - below)
                    slot = scale * STATISTICS + kind
                    store(evidence, (row, slot, j), log(out) - load(scales.usual, (slot, j)))
    return evidence


def tails_out(scales: Scales, statistics: np.ndarray) -> np.ndarray:
    """Statistics (..., K, p) in reaches of their tail, and signed: beyond 1 or -1, one is out of its usual range."""
    off = statistics - scales.median
    return off * np.where(off > 0, scales.per_unit[..., TAIL, HIGH, :, :], scales.per_unit[..., TAIL, LOW, :, :])


@in_place
def _survey(
    statistics: np.ndarray, slots: np.ndarray, stretches: np.ndarray, sampled: np.ndarray, extremes: np.ndarray
) -> None:
    for row in range(len(slots)):
        slot, stretch = slots[row], stretches[row]
        for kind in range(STATISTICS if stretch >= 0 else 0):
            for j in range(0, statistics.shape[2], LANES):
                value = load(statistics, (row, kind, j))
                store(extremes, (LOW, stretch, kind, j), minimum(load(extremes, (LOW, stretch, kind, j)), value))
                store(extremes, (HIGH, stretch, kind, j), maximum(load(extremes, (HIGH, stretch, kind, j)), value))
                if slot >= 0:
                    store(sampled, (slot, kind, j), value)


def wander(series: np.ndarray, rows: int) -> np.ndarray:
    """About how much further each series (..., sample) may go in a thousand records than it has in these `rows`.

    That is 0 for one that has shown its range: the means of its stretches then differ no more than neighbouring ones
    do.
    """
    size = series.shape[-1] // WANDER_STRETCHES
    stretches = series[..., -size * WANDER_STRETCHES :].reshape(*series.shape[:-1], WANDER_STRETCHES, size)
    # Without their extremes, so that a few events in a row do not look like a trend.
    means = np.sort(stretches)[..., size // 4 : size - size // 4].mean(axis=-1)
    variance = means.var(axis=-1)
    excess = (variance / (np.square(np.diff(means)).mean(axis=-1) + 1e-12) - 1).clip(0, 8)
    return excess * np.sqrt(variance * 1000 / rows)


def _traits(
    series: np.ndarray, bulk: np.ndarray, typical: np.ndarray, tail: np.ndarray, further: np.ndarray, rows: int
) -> np.ndarray:
    """`series` is (K, d, sample), in order. The reaches are (2, K, d)."""
    size, spread = series.shape[2], series.std(axis=2) + LEAST_SPREAD
    mean, newer, latest = (series[:, :, first:].mean(axis=2) for first in (0, size // 2, size - 1 - size // 8))
    bulk_width, typical_width, tail_width = (reach.sum(axis=0) + LEAST_SPREAD for reach in (bulk, typical, tail))
    traits = {
        Trait.SPREAD: np.log(bulk_width) / 2,
        Trait.TAIL_WEIGHT: np.log(tail_width / bulk_width) / 2,
        Trait.TAIL_EVENNESS: np.log(typical_width / tail_width).clip(-2),
        Trait.SKEW: np.abs(tail[HIGH] - tail[LOW]) / tail_width,
        Trait.DRIFT: 2 * np.abs(newer - mean) / spread,
        Trait.LATE_DRIFT: np.abs(latest - mean) / spread,
        Trait.WANDER: np.log1p(further / spread),
        Trait.MEMORY: np.log(np.diff(series).std(axis=2) / spread + 0.05),
        Trait.ROWS: np.full_like(spread, np.log(rows / 1000) / 2),
        Trait.COLUMNS: np.full_like(spread, np.log(min(spread.shape[1], 64)) / 2),
    }
    return np.array([traits[trait] for trait in Trait], np.float32).T
