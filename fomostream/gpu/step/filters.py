"""Each column's recursive filters, and its linear forecast."""

import torch
from torch import Tensor, where

from fomostream.block.layout import FILTERS, PREDICTORS
from fomostream.evidence import Statistic
from fomostream.gpu.step.fields import Fields, assign
from fomostream.gpu.step.scalars import ewma, median_of_3
from fomostream.gpu.step.setup import Pending
from fomostream.schema.angles import TURN
from fomostream.signals.filters import (
    LEAST_DEVIATION,
    LEAST_MISS,
    LOCAL_REACH,
    LONGEST_STUCK,
    MEMORY,
    MOST_STUCK,
    STRETCH,
    STUCK_UNIT,
)

NAMES = [each.name.lower() for each in Statistic]
# What else the filters carry from one record to the next.
CARRIED = [name for name in FILTERS.names or () if name not in (*NAMES, "statistics")]
# Those that are where the value is, and not a difference from it.
_LEVELS = "last", "second_last", "third_last", "forecast", "mean_128", "level_4", "level_16", "level_64"


def opened(filters: Fields) -> Pending:
    """A copy in which each statistic goes by its name."""
    statistics = dict(zip(NAMES, filters.statistics.double().unbind(2), strict=True))
    return Pending(**statistics, **{name: getattr(filters, name) for name in CARRIED})


def stacked(f: Pending) -> Tensor:
    """The statistics (k, d, K)."""
    return torch.stack(torch.broadcast_tensors(*(getattr(f, name) for name in NAMES)), 2).float()


def follow(column: Fields, cell: Pending, after_few: Tensor, after_dozens: Tensor) -> None:
    """Take the cell's copy of the filters through its value. The others are what came after its best matches."""
    f, value, season, spread = cell.filters, cell.value, cell.season, column.spread
    is_first = f.seen == 0
    for name in (*_LEVELS, "newer_least", "newer_most"):
        setattr(f, name, where(is_first, value, getattr(f, name)))
    for name in ("deviation_128", "forecast_miss_64"):
        setattr(f, name, where(is_first, spread, getattr(f, name)))
    turns = f.seen % STRETCH == 0
    f.older_least, f.older_most = where(turns, f.newer_least, f.older_least), where(turns, f.newer_most, f.older_most)
    f.seen = f.seen + 1
    seen = f.seen.double()

    # The predictors are differences, so that the forecast holds wherever the column has wandered to.
    base, seasonal = f.level_4, (season + f.season_error, season + f.season_error_8)
    terms = torch.stack([f.last, f.second_last, f.level_16, f.level_64, *seasonal, value], 2)
    cell.predictors = (terms - base[..., None]).float()
    forecast = base + (column.forecast * cell.predictors[..., :PREDICTORS]).sum(2, dtype=torch.float64)
    # A value that the last forecast still fits is no surprise: it is the last value that was off.
    error, stale = value - forecast, value - f.forecast
    error = where(4 * stale.abs() < error.abs(), stale, error)
    miss, usual = error.abs(), f.forecast_miss_64 + LEAST_MISS * spread
    f.forecast, f.forecast_error, f.forecast_miss_2 = forecast, error, ewma(f.forecast_miss_2, miss, 2)
    f.forecast_miss_8 = _fading(f.forecast_miss_8, miss, 8, 2 * f.forecast_miss_2)
    f.local_error, f.local_miss_8 = error / usual, f.forecast_miss_8 / usual
    f.forecast_miss_64 = ewma(f.forecast_miss_64, miss.minimum(LOCAL_REACH * usual), (seen + 2).clamp(max=64))

    f.level, f.change_1_16 = value, value - f.level_16
    f.change_1 = value - median_of_3(f.last, f.second_last, f.third_last)
    # A lone spike does not get past the median.
    steady, bulk = median_of_3(value, f.last, f.second_last), 1 / column.per_bulk
    f.level_4 = quick = _level(column, bulk, Statistic.LEVEL_4, ewma(base, steady, seen.clamp(max=4)), steady)
    f.level_16 = _level(column, bulk, Statistic.LEVEL_16, ewma(f.level_16, steady, seen.clamp(max=16)), quick)
    f.level_64 = _level(column, bulk, Statistic.LEVEL_64, ewma(f.level_64, steady, seen.clamp(max=64)), quick)
    f.change_16_64 = f.level_16 - f.level_64

    deviation, off = f.deviation_128 + LEAST_DEVIATION * spread, value - f.mean_128
    f.local_level = off / deviation
    off = off.clamp(-LOCAL_REACH * deviation, LOCAL_REACH * deviation)
    f.mean_128 = f.mean_128 + off / seen.clamp(max=128)
    f.deviation_128 = ewma(f.deviation_128, off.abs(), (seen + 2).clamp(max=128))

    f.newer_least = where(turns, value, f.newer_least.minimum(value))
    f.newer_most = where(turns, value, f.newer_most.maximum(value))
    f.floor, f.ceiling = f.older_least.minimum(f.newer_least), f.older_most.maximum(f.newer_most)

    change, is_inside = (value - f.last).abs(), (column.low < value.float()) & (value.float() < column.high)
    f.stuck = where(change > 0, 0, (f.stuck + STUCK_UNIT).minimum(where(is_inside, LONGEST_STUCK, MOST_STUCK)))
    f.roughness_2 = ewma(f.roughness_2, change, 2)
    f.roughness_4 = _fading(f.roughness_4, change, 4, 2 * f.roughness_2)
    f.roughness_32 = _fading(f.roughness_32, change, seen.clamp(max=32), f.roughness_4)

    f.analogue_error, miss = value - after_few, (value - after_dozens).abs()
    f.analogue_miss_2 = ewma(f.analogue_miss_2, miss, 2)
    f.analogue_miss_8 = _fading(f.analogue_miss_8, miss, 8, 2 * f.analogue_miss_2)

    f.season_error = value - season
    f.season_error_2 = ewma(f.season_error_2, f.season_error, 2)
    f.season_error_8 = _fading(f.season_error_8, f.season_error, 8, f.season_error_2)
    f.season_error_32 = _fading(f.season_error_32, f.season_error, 32, f.season_error_8)

    f.scaled_error, scaled = f.forecast_error / cell.noise, f.season_error / cell.noise
    steady = median_of_3(scaled, f.last_scaled, f.second_last_scaled)
    # A copy, since the block's own is written first.
    f.last_scaled, f.second_last_scaled = scaled, f.last_scaled.clone()
    f.scaled_season_error_8 = _fading(f.scaled_season_error_8, steady, 8, steady)

    f.relation_error_2 = ewma(f.relation_error_2, f.relation_error, 2)
    f.relation_error_16 = _fading(f.relation_error_16, f.relation_error, 16, f.relation_error_2)
    f.mahalanobis_2 = ewma(f.mahalanobis_2, f.mahalanobis, 2)
    f.mahalanobis_8 = _fading(f.mahalanobis_8, f.mahalanobis, 8, f.mahalanobis_2)
    f.last, f.second_last, f.third_last = value, f.last, f.second_last


def unwind(column: Fields, cell: Pending, after_few: Tensor, after_dozens: Tensor) -> tuple[Tensor, Tensor]:
    """Move all that an angle is compared with to within half a turn of it. Return those two, as moved."""
    f, turn = cell.filters, (TURN / column.unit)[..., None]
    others = torch.stack([f.last, cell.season, after_few, after_dozens], 2)
    shifts = where(
        column.is_angle[..., None], turn * ((cell.value[..., None].clamp(-turn, turn) - others) / turn).round(), 0
    )
    levels = torch.stack([getattr(f, name) for name in _LEVELS], 2) + shifts[..., :1]
    vars(f).update(zip(_LEVELS, levels.unbind(2), strict=True))
    _, cell.season, after_few, after_dozens = (others + shifts).unbind(2)
    return after_few, after_dozens


def learn_forecast(column: Fields, cell: Pending, mask: Tensor) -> None:
    predictors, gram = cell.predictors, column.gram[..., : PREDICTORS + 1]
    # Damping the largest rows keeps spikes from deciding the fit.
    reach = LOCAL_REACH * (cell.filters.forecast_miss_64 + LEAST_MISS * column.spread)
    weight = (predictors[..., 0].abs().maximum(predictors[..., PREDICTORS].abs()) / (4 * reach)).clamp(min=1) ** -2
    products = (weight[..., None] * predictors[..., :PREDICTORS]).float()[..., None] * predictors[..., None, :]
    assign(gram, gram.lerp(products, 1 / column.learned.clamp(max=MEMORY)[..., None, None]), mask)


def fit_forecast(column: Fields, mask: Tensor) -> None:
    gram = column.gram.double()
    squares, wanted = gram[..., :PREDICTORS], gram[..., PREDICTORS]
    diagonal = squares.diagonal(dim1=2, dim2=3)
    # A column that has stood still has predictors of next to nothing, which must not get huge weights.
    trace = (5 * LEAST_MISS * column.spread) ** 2 + diagonal.mean(2)
    ridge = 1e-3 * trace[..., None] + 2 * diagonal / column.learned.clamp(min=1)[..., None]
    inverse = torch.linalg.inv_ex(squares + ridge.diag_embed()).inverse
    column.set(mask, forecast=(inverse * wanted[:, :, None]).sum(3))


def _fading(average: Tensor, value: Tensor, span: Tensor | float, quick: Tensor) -> Tensor:
    """An EWMA that is never over twice a `quick` one, so that it builds up slowly but does not outlast a fault."""
    most = 2 * quick.abs()
    return ewma(average, value, span).clamp(-most, most)


def _level(column: Fields, bulk: Tensor, slot: int, average: Tensor, quick: Tensor) -> Tensor:
    """An average stays out of its bulk only as far as a `quick` one bears out, so it comes back when a fault ends."""
    centre, (below, above) = column.centres[..., slot].double(), bulk.unbind(2)
    low = (centre - below[..., slot]).minimum(quick - above[..., Statistic.LEVEL_4])
    high = (centre + above[..., slot]).maximum(quick + below[..., Statistic.LEVEL_4])
    return where(column.panes <= 8, average, average.clamp(low, high))
