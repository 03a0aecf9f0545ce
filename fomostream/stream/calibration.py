"""From logits to p-values, by the logits that normal records had when they arrived."""

import numpy as np

from fomostream.compiled.bisect import count_below
from fomostream.compiled.compiler import compiled
from fomostream.compiled.pinned import Pins, alone, pin

# Above this many top logits, counting is too coarse, and a fitted tail takes over.
ANCHOR = 4
# Equal rows score a hair differently from one context to the next. Logits this close count as equal.
TIE = 0.02
# The least scale of the tail, in logits. Identical rows have no spread at all.
FLATTEST_TAIL = 0.25
# High logits that are more than this many records apart are separate clusters. In a tiny context, fewer will do.
APART = 8
# A new context can shift the logit of a row that keeps repeating past all of its earlier ones. It gets at least this.
USUAL_P_VALUE = 0.1
# Logits are levelled in stretches of this many. The level of a context is known to about the second.
STRETCH, LEVEL_ERROR = 512, 0.25


class Calibration:
    """The tail is exponential, with a scale that is known only from a few logits. That makes it a Pareto tail."""

    def __init__(self, logits: np.ndarray, held_back: int, usual: float) -> None:
        """`logits` are in time order. `held_back` more records are known only to have scored above them. `usual` is
        a high but ordinary logit against the present context.
        """
        ordered = np.sort(logits)
        tail = ordered[-max(24, len(ordered) // 40) :]
        excess = tail[1:] - tail[0] if len(tail) > 1 else np.ones(1)
        scale = max(FLATTEST_TAIL, float(np.minimum(excess, 5 * np.median(excess)).mean()))
        apart = min(APART, len(logits) // len(tail))
        clusters = 1 + np.count_nonzero(np.diff(np.flatnonzero(logits > tail[0])) > apart)
        # A series goes high in clusters. It knows its tail only as well as their number tells, and a whole one may be
        # next.
        shape = min(int(clusters), len(excess))
        self.lowest, missing = float(ordered[0]), float(held_back + len(excess) / shape - 1)
        self.pins = pin((ordered, missing, usual, float(shape), scale))

    def p_values(self, logits: np.ndarray) -> np.ndarray:
        return calibrate(self.pins, alone(len(logits)), logits)

    def logit_at(self, p_value: float) -> float:
        """The least logit whose p-value is at most `p_value`."""
        # Three rounds of a grid search, after one to bracket it.
        low, step = self.lowest, 1.0
        while self.p_values(np.array([low + step]))[0] > max(p_value, 1e-300):
            step *= 4
        for _ in range(3):
            grid = low + step * np.arange(1, 257) / 256
            low, step = grid[np.argmax(self.p_values(grid) <= max(p_value, 1e-300))] - step / 256, step / 256
        return float(low + step)


def levelled(logits: np.ndarray, median: float) -> np.ndarray:
    """Earlier contexts may have scored everything lower than the present one, whose own rows have this `median`."""
    stretches = np.array_split(logits, len(logits) // STRETCH + 1)
    return np.concatenate([each + max(median - LEVEL_ERROR - np.sort(each)[len(each) // 2], 0) for each in stretches])


@compiled
def calibrate(calibrations: Pins, owners: np.ndarray, logits: np.ndarray) -> np.ndarray:
    p_values = np.empty(len(logits))
    for row in range(len(logits)):
        ordered, held_back, usual, shape, scale = calibrations[owners[row]]
        n, anchor, logit = len(ordered), max(len(ordered) - ANCHOR, 0), logits[row] - TIE
        if logit > ordered[anchor]:
            rank = (n - anchor + held_back) * (1 + (logit - ordered[anchor]) / (scale * shape)) ** -shape
        else:
            rank = n + 1 + held_back - count_below(ordered, logit, False)
        p_values[row] = max(min(rank / (n + 1 + held_back), 1), USUAL_P_VALUE if logit <= usual else 1e-300)
    return p_values


def softplus(logits: np.ndarray | float) -> np.ndarray:
    """A logit as the score that users see."""
    return np.logaddexp(0, logits)
