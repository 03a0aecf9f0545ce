"""How far each statistic of a column usually reaches, from mergeable summaries of the context's stretches."""

import math

import torch
from torch import Tensor, where

from fomostream.block.layout import HABIT_PANES, PANES, Summary
from fomostream.evidence import BOUNDS, BY_MATCHING, LEVEL_BOUND, ONLY_HIGH, ONLY_LOW, UNITLESS, Statistic, Trait
from fomostream.gpu.step.fields import Fields, assign, constant, indices, pick, put
from fomostream.signals.panes import (
    FAR,
    FIRST_SIZE,
    LAGGING_PANES,
    LEAST,
    LEAST_OF_ALL,
    LEAST_REACH,
    LEAST_SHARE,
    LEAST_SPREAD,
    MEAN,
    MOST,
    MOST_OF_ALL,
    RANGE_SHARE,
    SHRINKING,
    SWAY,
    TAIL_PANES,
    VARIANCE,
    YOUNG_BOUND_ROWS,
    YOUNG_ROWS,
)

_LEVEL = Statistic.LEVEL


def reach(column: Fields, per_reach: Tensor, statistics: Tensor) -> Tensor:
    """How many of those reaches each statistic is from its centre."""
    off = statistics - column.centres
    return off.abs() * where(off > 0, per_reach[:, :, 1], per_reach[:, :, 0])


def place(column: Fields, statistics: Tensor) -> Tensor:
    """The evidence (k, d, 2, K): how much further out than usual each statistic is, by the bulk and by the tail."""
    reaches = [reach(column, each, statistics) for each in (column.per_bulk, column.per_tail)]
    return torch.stack(reaches, 2).log1p() - column.usual


def summarise(summary: Tensor, statistics: Tensor, span: Tensor, mask: Tensor) -> None:
    """Take a record into the mean and the variance, as the last of `span`."""
    mean, variance, rate = summary[:, :, MEAN], summary[:, :, VARIANCE], 1 / span[..., None]
    off = statistics - mean
    assign(variance, variance.addcmul(off * off, rate) * (1 - rate), mask)
    assign(mean, mean.addcmul(off, rate), mask)


def stretch(summary: Tensor, statistics: Tensor, is_inlier: Tensor, mask: Tensor) -> None:
    for least, most, counts in (LEAST, MOST, is_inlier), (LEAST_OF_ALL, MOST_OF_ALL, mask):
        assign(summary[:, :, least], summary[:, :, least].minimum(statistics), counts)
        assign(summary[:, :, most], summary[:, :, most].maximum(statistics), counts)


def close_pane(column: Fields, context_size: int, mask: Tensor) -> None:
    """Once there are too many, they are merged in pairs until they span the context. From then on the oldest goes."""
    panes, size, full_size = column.summaries, column.pane_size, max(context_size // PANES, FIRST_SIZE)
    is_full = mask & (column.panes >= PANES)
    merges, slides = is_full & (size < full_size), is_full & (size >= full_size)
    _retire_oldest(column, slides)
    assign(panes[:, :, :PANES], panes[:, :, 1:].clone(), slides)

    older, newer, signs = panes[:, :, 1::2], panes[:, :, 2::2], _signs(panes)
    merged, half = (older * signs).maximum(newer * signs) * signs, (newer - older)[..., MEAN, :] / 2
    merged[..., MEAN, :] = older[..., MEAN, :] + half
    merged[..., VARIANCE, :] = (older + newer)[..., VARIANCE, :] / 2 + half * half
    assign(panes[:, :, : PANES // 2], merged, merges)

    column.set(is_full, pane_size=where(3 * size < full_size, 2 * size, full_size))
    column.set(mask, panes=where(merges, PANES // 2, (column.panes + 1).clamp(max=PANES)), pane_rows=0)
    put(panes[..., LEAST:, :], column.panes, -FAR * signs[None, None, LEAST:], mask)


def pane_of_episode(column: Fields, mask: Tensor) -> None:
    """Make the open pane that of the episode's latest records, without what its onset did to them."""
    mean, variance = column.episode[:, :, MEAN], column.episode[:, :, VARIANCE]
    pane = mean[:, :, None] + 2.7 * _signs(mean) * variance.sqrt()[:, :, None]
    pane[:, :, MEAN], pane[:, :, VARIANCE] = mean, variance
    put(column.summaries, column.panes, pane, mask)


def set_scales(column: Fields, context_size: int, mask: Tensor) -> None:
    """From the closed panes: the column's spread, and each statistic's centre, reaches and traits."""
    panes, rows = column.summaries[:, :, :PANES], (column.panes * column.pane_size)[..., None]
    n = (column.panes - column.panes * LAGGING_PANES // PANES * (column.pane_size >= context_size // PANES)).clamp(
        min=1
    )
    middle, last, index = n // 2, n - 1, indices(PANES, n)[:, None]
    counts = index < n[..., None, None]  # (k, d, panes, 1)
    ordered = where(counts[..., None], panes, math.inf).sort(2).values

    def lowest(kind: int, rank: Tensor) -> Tensor:
        return pick(ordered[..., kind, :], rank)

    def highest(kind: int, rank: Tensor) -> Tensor:
        return lowest(kind, last - rank)

    def mean(values: Tensor) -> Tensor:
        return where(counts, values, 0).sum(2) / n[..., None]

    # Without the extreme panes, so that one event does not look like a trend.
    centre, variances = lowest(MEAN, middle), panes[..., VARIANCE, :]
    inner = (lowest(MEAN, rank)[:, :, None] for rank in (middle.clamp(max=1), middle.maximum(n - 2)))
    off = panes[..., MEAN, :].clamp(*inner) - centre[:, :, None]
    between, within = mean(off * off), mean(variances.minimum(highest(VARIANCE, last.clamp(max=1))[:, :, None]))
    squares = where(counts, off.diff(dim=2, prepend=off[:, :, :1]).square(), 0) / n[..., None, None]
    newer = mean(where(index >= middle[..., None, None], 2 * off, -2 * off))
    deviation = pick(where(counts, off * off + variances, math.inf).sort(2).values, middle).sqrt()
    # A statistic has shown its range once its panes differ no more than neighbouring ones do. Until then it gets room.
    # One shift is no such wandering.
    steps, overall = squares.sum(2) + 1e-30, (between + within).sqrt()
    gradual = (1 - (squares[:, :, 1:] + squares[:, :, :-1]).amax(2) / steps).clamp(min=0)
    further = (between / steps - 1).clamp(0, 8) * (between * gradual * 1000 / rows).sqrt()
    further = further.maximum(_among(LEVEL_BOUND, n) * further[..., _LEVEL, None])

    tail_rank, habit_rank = middle.clamp(max=TAIL_PANES - 1), middle.clamp(max=HABIT_PANES - 1)
    low, high = lowest(LEAST, tail_rank)[..., _LEVEL].double(), highest(MOST, tail_rank)[..., _LEVEL].double()
    spread = overall[..., _LEVEL].double().maximum(RANGE_SHARE * (high - low))
    widest = (highest(MOST_OF_ALL, 0 * n) - lowest(LEAST_OF_ALL, 0 * n))[..., _LEVEL]
    spread = where(spread < LEAST_SPREAD, RANGE_SHARE * widest.double(), spread)
    column.set(mask, centre=centre[..., _LEVEL], low=low, high=high, centres=centre)
    column.set(
        mask & (spread >= LEAST_SPREAD), spread=spread.maximum(SHRINKING * column.spread * (column.panes_left > 0))
    )

    unit = where(_among(UNITLESS, n), 1, (column.spread - 1).float()[..., None] + 1)
    typical_width = (lowest(MOST, middle) - highest(LEAST, middle)).clamp(min=0)
    least = LEAST_REACH * unit
    young = (where(_among(BOUNDS, n), YOUNG_BOUND_ROWS, YOUNG_ROWS) / rows.clamp(min=1)) ** 2 * unit
    floor, bulks, tails = least + LEAST_SHARE * typical_width + further + _among(BOUNDS, n) * overall + young, [], []
    sway = SWAY * between[..., Statistic.SEASON_ERROR].sqrt() / column.spread
    floor = floor + _among(BY_MATCHING, n) * unit * sway.float()[..., None]
    has_left = (indices(2, n) * PANES < column.panes_left[..., None])[..., None, None]
    for side, (sign, extreme, kind, of_all) in enumerate(
        [(-1, lowest, LEAST, LEAST_OF_ALL), (1, highest, MOST, MOST_OF_ALL)]
    ):
        typical = (sign * (extreme(kind, last - middle) - centre)).clamp(min=0)
        tails.append(tail := (sign * (extreme(kind, tail_rank) - centre)).clamp(min=0))
        bulks.append(bulk := (sign * (extreme(MEAN, n // 8) - centre)).maximum(1.28 * deviation))
        left = where(has_left, column.left[:, :, :, side], -math.inf).flatten(2, 3)
        extremes = torch.cat([where(counts, sign * panes[..., of_all, :], -math.inf), left], 2)
        habit = (pick(extremes.topk(HABIT_PANES, 2).values, habit_rank) - sign * centre).clamp(min=0)
        matters = ~_among(ONLY_LOW if side else ONLY_HIGH, n)
        assign(column.per_bulk[:, :, side], matters / (bulk + 0.2 * typical + floor), mask)
        assign(column.per_tail[:, :, side], matters / (tail + floor), mask)
        assign(column.per_habit[:, :, side], matters / (habit + floor), mask)

    bulk_width, tail_width, overall = bulks[0] + bulks[1] + least, tails[0] + tails[1] + least, overall + least
    traits = {
        Trait.SPREAD: (bulk_width / unit).log() / 2,
        Trait.TAIL_WEIGHT: (tail_width / bulk_width).log() / 2,
        Trait.TAIL_EVENNESS: ((typical_width + least) / tail_width).log().clamp(min=-2),
        Trait.SKEW: (tails[1] - tails[0]).abs() / tail_width,
        Trait.DRIFT: newer.abs() / overall,
        Trait.LATE_DRIFT: pick(off, last).abs() / overall,
        Trait.WANDER: (further / overall).log1p(),
        Trait.MEMORY: ((2 * within).sqrt() / overall + 0.05).log(),
        Trait.ROWS: (rows.clamp(min=100) / 1000).log().expand_as(unit) / 2,
        Trait.COLUMNS: torch.full_like(unit, math.log(min(n.shape[1], 64)) / 2),
    }
    column.set(mask, traits=torch.stack([traits[each] for each in Trait], 2))


def _retire_oldest(column: Fields, mask: Tensor) -> None:
    """Its extremes still count towards the habit, for one or two more turns of the panes."""
    turn, is_new = column.panes_left // PANES % 2, column.panes_left % PANES == 0
    assign(left := pick(column.left, turn), -FAR, is_new)  # (k, d, sides, ranks, K)
    oldest = (column.summaries[:, :, 0] * _signs(left))[:, :, LEAST_OF_ALL:, None]
    put(column.left, turn, torch.cat([left, oldest], 3).topk(HABIT_PANES, 3).values, mask)
    column.panes_left.add_(mask)


def _signs(like: Tensor) -> Tensor:
    """(summaries, 1): they turn each least into a most."""
    return constant(tuple(-1.0 if each in (LEAST, LEAST_OF_ALL) else 1.0 for each in Summary), like.device, like.dtype)[
        :, None
    ]


def _among(statistics: list[Statistic], like: Tensor) -> Tensor:
    return constant(tuple(each in statistics for each in Statistic), like.device, torch.bool)
