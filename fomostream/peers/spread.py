"""How far each key is from its peers, and how far healthy ones are from each other.

Arrays end in (2, columns): a column's level, and the log of its noise.
"""

import numpy as np
from scipy.special import stdtrit

from fomostream.peers.window import Summaries

LEVEL, NOISE = range(2)
# Two or three keys prove nothing.
FEWEST_KEYS = 4
# The bulk of the fleet is within this many median absolute deviations, or half of the least tolerance.
BULK = 5.0
# The tolerance is the bulk's prediction interval, by Student's t, for this share of healthy keys on either side. In a
# large fleet that would be many keys, so it is at least the second of these standard deviations.
TAIL, LEAST_DEVIATIONS = 5e-4, 5.0
# However alike the others are, a level may be off by this many times their noise, or by this share of its size.
LEAST_NOISES, LEAST_SHARE = 6.0, 1e-3
# So it may by this many times what their deviations vary by from one comparison to the next.
LEAST_WANDERS = np.array([[12.0], [0.0]])
# Noise may be off by this factor, and counts as at least the second share of the others'.
LEAST_FACTOR, QUIETEST = 1.75, 0.01


def median(numbers: np.ndarray) -> np.ndarray:
    """Along the first axis, of those that are known. NumPy's warns where none is, and is slow."""
    ordered, counts = np.sort(numbers, axis=0), np.count_nonzero(~np.isnan(numbers), axis=0)[None]
    return np.take_along_axis(ordered, np.r_[np.maximum(counts - 1, 0) // 2, counts // 2], 0).mean(axis=0)


def deviations(summaries: Summaries) -> tuple[np.ndarray, np.ndarray]:
    """Each key's from the median of the same stretch of time, and the least tolerance."""
    usual = median(summaries.noises.swapaxes(0, 1))[:, None]
    ratios = np.log(np.maximum(summaries.noises / np.where(usual > 0, usual, np.nan), QUIETEST))
    # Its inputs may explain its noise, or be too new to the curves to tell. So it must differ both ways.
    noises = np.clip(0, ratios.min(axis=0), ratios.max(axis=0))
    least = np.fmax(LEAST_NOISES * usual[1, 0], LEAST_SHARE * np.abs(median(summaries.means))).clip(1e-100)
    found = np.stack([summaries.levels - median(summaries.levels), noises], axis=1)
    found[:, np.count_nonzero(~np.isnan(found), axis=0) < FEWEST_KEYS] = np.nan
    return found, np.array([least, np.full_like(least, np.log(LEAST_FACTOR))])


def tolerance(found: np.ndarray, least: np.ndarray) -> np.ndarray:
    """For these deviations. It is NaN where too few are known."""
    distances = np.abs(found)
    is_bulk = distances <= np.maximum(BULK * median(distances), least / 2)
    counts = np.where((counts := is_bulk.sum(axis=0)) >= FEWEST_KEYS - 1, counts, np.nan)
    deviation = np.sqrt(np.where(is_bulk, found**2, 0).sum(axis=0) / (counts - 1))
    factor = np.maximum(stdtrit(counts - 1, 1 - TAIL) * np.sqrt(1 + 1 / counts), LEAST_DEVIATIONS)
    return np.maximum(factor * deviation, least)
