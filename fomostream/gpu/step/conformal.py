"""The online conformal calibrator: a p-value is a score's rank among those that the latest inliers had on arrival."""

import math

import torch
from torch import Tensor, where

from fomostream.block.layout import CALIBRATING
from fomostream.gpu.step.fields import Fields, gather, indices, put
from fomostream.gpu.step.scalars import descending, ranked
from fomostream.stream.conformal import (
    ANCHOR,
    FLATTEST_TAIL,
    HEAVIEST_TAIL,
    LIGHTEST_TAIL,
    NEAR,
    REPLACING,
    TIE,
    TRUST,
    YOUNG_SCORES,
)


def p_value(calibrator: Fields, score: Tensor) -> Tensor:
    size, score = calibrator.count.clamp(max=CALIBRATING), score - TIE
    # A series goes high in clusters, and a whole one may be next.
    unseen = calibrator.censored + calibrator.cluster
    # The places that have had no score hold 0.
    above = (calibrator.scores >= score.float()[..., None]).sum(2, dtype=torch.int16)
    rank = above - (score.float() <= 0) * (CALIBRATING - size) + 1 + unseen
    tail = (1 + (score - calibrator.anchor) / (calibrator.scale * calibrator.shape)) ** -calibrator.shape
    in_tail = (score > calibrator.anchor) & (calibrator.shape != 0)
    rank = where(in_tail, rank.minimum((size.clamp(max=ANCHOR) + unseen) * tail), rank)
    return (rank / (size + 1 + unseen)).clamp(min=1e-300)


def score_at(calibrator: Fields, wanted: Tensor | float, most: float) -> Tensor:
    """The least score whose p-value is at most `wanted`, which is at most `most`. The kernels find it by bisection."""
    size, unseen = calibrator.count.clamp(max=CALIBRATING), calibrator.censored + calibrator.cluster
    rank = wanted * (size + 1 + unseen)
    above, ordered = (
        (rank - 1 - unseen).floor().long(),
        descending(calibrator.scores, size, int(most * CALIBRATING) + 1),
    )
    by_count = where(above >= 0, ranked(ordered, above + 1), math.inf)
    share = (rank / (size.clamp(max=ANCHOR) + unseen)).clamp(max=1)
    by_tail = calibrator.anchor + calibrator.scale * calibrator.shape * (share ** (-1 / calibrator.shape) - 1)
    return (where(calibrator.shape != 0, by_count.minimum(by_tail), by_count) + TIE).clamp(-64, 2**20)


def calibrate(calibrator: Fields, score: Tensor, mask: Tensor) -> None:
    count, replaced = calibrator.count, calibrator.replaced
    replaces = (REPLACING * (replaced + 1) <= count) & (count < CALIBRATING)
    put(calibrator.scores, where(replaces, replaced, count % CALIBRATING), score, mask)
    replaced.add_(mask & replaces)
    count.add_(adds := mask & ~replaces)
    calibrator.set(adds & (count > CALIBRATING), censored=calibrator.censored * (1 - 1 / CALIBRATING))


def fit_tail(calibrator: Fields, mask: Tensor) -> None:
    scores, size = calibrator.scores, calibrator.count.clamp(max=CALIBRATING)
    count, ordered, index = (
        (size // 40).clamp(min=24).minimum(size),
        descending(scores, size),
        indices(CALIBRATING, size),
    )
    threshold = ranked(ordered, count)[..., None]
    cap, reach = 5 * (ranked(ordered, count // 2)[..., None] - threshold), (size // 8).clamp(max=NEAR)
    is_high = (scores > threshold) & (index < size[..., None])
    excess, highs = where(is_high, (scores - threshold).minimum(cap), 0).sum(2), is_high.sum(2).double()
    before = is_high.cumsum(2) - is_high.long()
    pairs = (is_high * (before - gather(before, (index - reach[..., None]).clamp(min=0)))).sum(2)
    # The high scores that are near one, beyond those that chance would put there.
    cluster = (2 * (pairs / highs.clamp(min=1) - reach * highs / size)).clamp(min=0)
    least = 1 + (HEAVIEST_TAIL - 1) * size.double() / CALIBRATING
    calibrator.set(
        mask & (size >= 2),
        anchor=ranked(ordered, size.clamp(max=ANCHOR)),
        scale=(excess / (count - 1)).maximum(FLATTEST_TAIL + YOUNG_SCORES / (YOUNG_SCORES + size.double())),
        cluster=cluster,
        # It knows its tail only as well as the number of clusters tells.
        shape=(1 / ((1 + cluster) / (TRUST * count.double()) + 1 / LIGHTEST_TAIL)).maximum(least),
    )
