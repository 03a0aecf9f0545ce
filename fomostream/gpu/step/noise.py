"""Noise that depends on a column's level or on the other columns: a log-linear model of the forecast's error."""

from torch import Tensor

from fomostream.block.layout import GROUP
from fomostream.evidence import Statistic
from fomostream.gpu.step.fields import Fields, assign, indices
from fomostream.gpu.step.relations import of_group
from fomostream.gpu.step.setup import Pending
from fomostream.signals.filters import LEAST_NOISE
from fomostream.signals.noise import FARTHEST, MOST_CHANGE, RATE, REACH, SPAN, YOUNG_RATE, YOUTH


def expect_noise(column: Fields, cell: Pending) -> None:
    """Fill in each cell's noise."""
    levels = of_group(_standard(column, cell.value))
    change = (levels * column.noise_weights[..., : levels.shape[2]]).sum(2) + column.own_noise * _own_level(column)
    cell.noise = (column.noise + change.clamp(-MOST_CHANGE, MOST_CHANGE)).exp() + LEAST_NOISE * column.spread


def learn_noise(column: Fields, cell: Pending, mask: Tensor) -> None:
    """Before the filters move on."""
    mask, least, learned = mask & cell.is_known & (column.panes > 0), LEAST_NOISE * column.spread, column.learned
    excess = (cell.filters.scaled_error.square() + (least / cell.noise).square()).clamp(max=REACH**2) - 1
    noise = column.noise + (excess / (learned / 4 + 1.5).clamp(max=SPAN)).log1p() / 2
    surprise = excess * (RATE + YOUNG_RATE / (1 + learned / YOUTH))
    own_noise = column.own_noise + surprise / 4 * _own_level(column)
    column.set(mask, noise=noise.maximum((least / 4).log()), own_noise=own_noise)

    levels = of_group(_standard(column, cell.value))
    (_, count, size), step = levels.shape, surprise / (2 + levels.square().sum(2))
    weights, is_own = column.noise_weights[..., :size], indices(count, mask)[:, None] % GROUP == indices(size, mask)
    assign(weights, (weights * (1 - RATE / 10)).addcmul(levels, step.float()[..., None]).masked_fill(is_own, 0), mask)


def _own_level(column: Fields) -> Tensor:
    """From before this record, or a spike would excuse itself."""
    return _standard(column, column.filters.statistics[..., Statistic.LEVEL_4])


def _standard(column: Fields, value: Tensor) -> Tensor:
    return ((value - column.mean) / column.spread).clamp(-FARTHEST, FARTHEST)
