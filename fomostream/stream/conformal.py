"""The online conformal calibrator: a p-value is a score's rank among those that the latest inliers had on arrival.

Above the top few, counting is too coarse, and a fitted tail takes over. That is exponential, with a scale that is known
only from a few scores, which makes it a Pareto tail.
"""

import numpy as np

from fomostream.block.layout import CALIBRATING, Record
from fomostream.compiled.compiler import inlined, step
from fomostream.compiled.scalars import count_from, highest

# The tail takes over above this many scores.
ANCHOR = 4
# Equal rows score a hair differently from one pane to the next. Scores this close count as equal.
TIE = 0.02
# The least scale of the tail, in logits: identical rows have no spread at all. A young key has met few of its moods, so
# it gets up to one logit more, and half of that at this many scores.
FLATTEST_TAIL, YOUNG_SCORES = 0.25, 400.0
# A young key scores wildly. So until the ring is full, one score takes the oldest's place for this many that are added.
REPLACING = 4
# High scores within this many records of each other may be one cluster.
NEAR = 64
# The Pareto shape is the first for each cluster, and under the second: real tails are heavier than an exponential one.
TRUST, LIGHTEST_TAIL = 0.43, 25.0
# The least shape grows from 1 to this as the ring fills.
HEAVIEST_TAIL = 2.0


@step
def p_value(calibrator: Record, score: float) -> float:
    size, score = min(calibrator.count, CALIBRATING), score - TIE
    # A series goes high in clusters, and a whole one may be next.
    unseen = calibrator.censored + calibrator.cluster
    rank = count_from(calibrator.scores, size, score) + 1 + unseen
    if score > calibrator.anchor and calibrator.shape:
        tail = (1 + (score - calibrator.anchor) / (calibrator.scale * calibrator.shape)) ** -calibrator.shape
        rank = min(rank, (min(size, ANCHOR) + unseen) * tail)
    return max(rank / (size + 1 + unseen), 1e-300)


@step
def score_at(calibrator: Record, wanted: float) -> float:
    """The least score whose p-value is at most `wanted`. It is 1e6 if none is."""
    low, high = -64.0, 1.0
    while p_value(calibrator, high) > wanted and high < 1e6:
        high *= 4
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if p_value(calibrator, middle) > wanted else (low, middle)
    return high


@inlined
def calibrate(calibrator: Record, score: float) -> None:
    if REPLACING * (calibrator.replaced + 1) <= calibrator.count < CALIBRATING:
        calibrator.scores[calibrator.replaced] = score
        calibrator.replaced += 1
        return
    calibrator.scores[calibrator.count % CALIBRATING] = score
    calibrator.count += 1
    calibrator.censored *= 1 - (calibrator.count > CALIBRATING) / CALIBRATING


@step
def fit_tail(calibrator: Record) -> None:
    scores, size = calibrator.scores, min(calibrator.count, CALIBRATING)
    if size < 2:
        return
    count = min(max(24, size // 40), size)
    threshold = highest(scores, size, count)
    cap, reach = 5 * (highest(scores, size, count // 2) - threshold), min(NEAR, size // 8)
    excess, highs, near, pairs = 0.0, 0, 0, 0
    for index in range(size):
        near -= index > reach and scores[index - reach - 1] > threshold
        if scores[index] > threshold:
            excess += min(np.float64(scores[index]) - threshold, cap)
            highs, pairs, near = highs + 1, pairs + near, near + 1
    calibrator.anchor = highest(scores, size, min(size, ANCHOR))
    calibrator.scale = max(excess / (count - 1), FLATTEST_TAIL + YOUNG_SCORES / (YOUNG_SCORES + size))
    # The high scores that are near one, beyond those that chance would put there.
    calibrator.cluster = max(2 * (pairs / max(highs, 1) - reach * highs / size), 0.0)
    least = 1 + (HEAVIEST_TAIL - 1) * size / CALIBRATING
    # It knows its tail only as well as the number of clusters tells.
    calibrator.shape = max(1 / ((1 + calibrator.cluster) / (TRUST * count) + 1 / LIGHTEST_TAIL), least)
