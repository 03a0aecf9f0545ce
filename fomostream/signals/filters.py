"""Causal filters that follow a column from record to record: EWMAs, and a linear forecast fitted by least squares."""

import numpy as np

from fomostream.block.layout import PREDICTORS, Record
from fomostream.compiled.compiler import inlined, step
from fomostream.compiled.lanes import fma, load, number, store
from fomostream.compiled.scalars import clip, ewma, invert
from fomostream.evidence import Statistic

# One record without a change counts for this much, so that it takes ten to make the least spread of a statistic. The
# count stops at the second at an end of the column's range, where flags and constants rest, and else at the third.
STUCK_UNIT, MOST_STUCK, LONGEST_STUCK = 0.003, 0.2, 3.2
# The least local spread of a value and of a forecast, and the least noise, in spreads of the column.
LEAST_DEVIATION, LEAST_MISS, LEAST_NOISE = 0.05, 0.02, 0.003
# A floor is the least value of this stretch of records and of the last.
STRETCH = 24
# A value counts for at most this many local spreads in the next ones, so that a fault does not hide itself at once.
LOCAL_REACH = 6.0
# Forecasts and relations are fitted to about this many of the latest inliers.
MEMORY = 2500
_LEVEL_4, _LEVEL_16, _LEVEL_64 = Statistic.LEVEL_4.value, Statistic.LEVEL_16.value, Statistic.LEVEL_64.value


@step
def follow(column: Record, cell: Record, after_few: float, after_dozens: float) -> None:
    """Take the cell's copy of the filters through its value. The others are what came after its best matches."""
    f, value, season, spread = cell.filters, cell.value, cell.season, column.spread
    if not f.seen:
        f.last = f.second_last = f.third_last = f.forecast = f.mean_128 = value
        f.level_4 = f.level_16 = f.level_64 = value
        f.deviation_128 = f.forecast_miss_64 = spread
        f.newer_least = f.newer_most = value
    if f.seen % STRETCH == 0:
        f.older_least, f.older_most, f.newer_least, f.newer_most = f.newer_least, f.newer_most, value, value
    f.seen += 1

    # The predictors are differences, so that the forecast holds wherever the column has wandered to.
    base, predictors = np.float64(f.level_4), cell.predictors
    predictors[0], predictors[1] = f.last - base, f.second_last - base
    predictors[2], predictors[3] = f.level_16 - base, f.level_64 - base
    predictors[4], predictors[5] = season + f.season_error - base, season + f.season_error_8 - base
    predictors[PREDICTORS], forecast = value - base, base
    for index in range(PREDICTORS):
        forecast += number(column.forecast, (index,)) * number(predictors, (index,))
    # A value that the last forecast still fits is no surprise: it is the last value that was off.
    error, stale = value - forecast, value - f.forecast
    error = stale if 4 * abs(stale) < abs(error) else error
    miss, usual = abs(error), f.forecast_miss_64 + LEAST_MISS * spread
    f.forecast, f.forecast_error, f.forecast_miss_2 = forecast, error, ewma(f.forecast_miss_2, miss, 2.0)
    f.forecast_miss_8 = _fading(f.forecast_miss_8, miss, 8.0, 2 * f.forecast_miss_2)
    f.local_error, f.local_miss_8 = error / usual, f.forecast_miss_8 / usual
    f.forecast_miss_64 = ewma(f.forecast_miss_64, min(miss, LOCAL_REACH * usual), min(f.seen + 2.0, 64.0))

    f.level, f.change_1_16 = value, value - f.level_16
    f.change_1 = value - median_of_3(f.last, f.second_last, f.third_last)
    # A lone spike does not get past the median.
    steady = median_of_3(value, f.last, f.second_last)
    f.level_4 = quick = _level(column, _LEVEL_4, ewma(base, steady, min(f.seen, 4.0)), steady)
    f.level_16 = _level(column, _LEVEL_16, ewma(np.float64(f.level_16), steady, min(f.seen, 16.0)), quick)
    f.level_64 = _level(column, _LEVEL_64, ewma(np.float64(f.level_64), steady, min(f.seen, 64.0)), quick)
    f.change_16_64 = f.level_16 - f.level_64

    deviation, off = f.deviation_128 + LEAST_DEVIATION * spread, value - f.mean_128
    f.local_level = off / deviation
    off = clip(off, -LOCAL_REACH * deviation, LOCAL_REACH * deviation)
    f.mean_128 += off / min(f.seen, 128.0)
    f.deviation_128 = ewma(f.deviation_128, abs(off), min(f.seen + 2.0, 128.0))

    f.newer_least, f.newer_most = min(f.newer_least, value), max(f.newer_most, value)
    f.floor, f.ceiling = min(f.older_least, f.newer_least), max(f.older_most, f.newer_most)

    # The ends of its range are in single precision.
    change, is_at_rest = abs(value - f.last), not column.low < np.float32(value) < column.high
    f.stuck = 0.0 if change > 0 else min(f.stuck + STUCK_UNIT, MOST_STUCK if is_at_rest else LONGEST_STUCK)
    f.roughness_2 = ewma(f.roughness_2, change, 2.0)
    f.roughness_4 = quick = _fading(f.roughness_4, change, 4.0, 2 * f.roughness_2)
    f.roughness_32 = _fading(f.roughness_32, change, min(f.seen, 32.0), quick)

    f.analogue_error, miss = value - after_few, abs(value - after_dozens)
    f.analogue_miss_2 = ewma(f.analogue_miss_2, miss, 2.0)
    f.analogue_miss_8 = _fading(f.analogue_miss_8, miss, 8.0, 2 * f.analogue_miss_2)

    f.season_error = error = value - season
    f.season_error_2 = ewma(f.season_error_2, error, 2.0)
    f.season_error_8 = quick = _fading(f.season_error_8, error, 8.0, f.season_error_2)
    f.season_error_32 = _fading(f.season_error_32, error, 32.0, quick)

    f.scaled_error, error = f.forecast_error / cell.noise, error / cell.noise
    steady = median_of_3(error, f.last_scaled, f.second_last_scaled)
    f.last_scaled, f.second_last_scaled = error, f.last_scaled
    f.scaled_season_error_8 = _fading(f.scaled_season_error_8, steady, 8.0, steady)

    f.relation_error_2 = ewma(f.relation_error_2, np.float64(f.relation_error), 2.0)
    f.relation_error_16 = _fading(f.relation_error_16, np.float64(f.relation_error), 16.0, f.relation_error_2)
    f.mahalanobis_2 = ewma(f.mahalanobis_2, np.float64(f.mahalanobis), 2.0)
    f.mahalanobis_8 = _fading(f.mahalanobis_8, np.float64(f.mahalanobis), 8.0, f.mahalanobis_2)
    f.last, f.second_last, f.third_last = value, f.last, f.second_last


@step
def unwind(cell: Record, turn: float, after_few: float, after_dozens: float) -> tuple[float, float]:
    """Move all that an angle is compared with to within half a turn of it. Return those two, as moved."""
    f, value = cell.filters, clip(cell.value, -turn, turn)
    cell.season += turn * np.rint((value - cell.season) / turn)
    shift = turn * np.rint((value - f.last) / turn)
    if shift != 0:
        f.last, f.second_last, f.third_last = f.last + shift, f.second_last + shift, f.third_last + shift
        f.level_4, f.level_16, f.level_64 = f.level_4 + shift, f.level_16 + shift, f.level_64 + shift
        f.forecast, f.mean_128 = f.forecast + shift, f.mean_128 + shift
    return (
        after_few + turn * np.rint((value - after_few) / turn),
        after_dozens + turn * np.rint((value - after_dozens) / turn),
    )


@inlined
def learn_forecast(column: Record, cell: Record) -> None:
    predictors, rate = cell.predictors, 1 / min(column.learned, MEMORY)
    # Damping the largest rows keeps spikes from deciding the fit.
    reach = LOCAL_REACH * (cell.filters.forecast_miss_64 + LEAST_MISS * column.spread)
    weight = 1 / max(1.0, max(abs(predictors[0]), abs(predictors[PREDICTORS])) / (4 * reach)) ** 2
    for index in range(PREDICTORS):
        row = load(column.gram, (index, 0))
        product = load(predictors, (0,)) * (weight * number(predictors, (index,)))
        store(column.gram, (index, 0), fma(product - row, rate, row))


@step
def fit_forecast(column: Record, matrix: np.ndarray) -> None:
    # A column that has stood still has predictors of next to nothing, which must not get huge weights.
    gram, trace = column.gram, (5 * LEAST_MISS * column.spread) ** 2
    for a in range(PREDICTORS):
        trace += gram[a, a] / PREDICTORS
    for a in range(PREDICTORS):
        for b in range(PREDICTORS):
            matrix[a, b] = gram[a, b]
        matrix[a, a] += 1e-3 * trace + 2 / max(column.learned, 1) * gram[a, a]
    invert(matrix, np.int64(PREDICTORS))
    for a in range(PREDICTORS):
        column.forecast[a] = 0
        for b in range(PREDICTORS):
            column.forecast[a] += matrix[a, b] * gram[b, PREDICTORS]


@inlined
def median_of_3(a: float, b: float, c: float) -> float:
    return clip(c, min(a, b), max(a, b))


@inlined
def _fading(average: float, value: float, span: float, quick: float) -> float:
    """An EWMA that is never over twice a `quick` one, so that it builds up slowly but does not outlast a fault."""
    return clip(ewma(np.float64(average), value, span), -2 * abs(quick), 2 * abs(quick))


@inlined
def _level(column: Record, slot: int, average: float, quick: float) -> float:
    """An average stays out of its bulk only as far as a `quick` one bears out, so it comes back when a fault ends."""
    if column.panes <= 8:
        return average
    low = np.float64(column.centres[slot]) - 1 / column.per_bulk[0, slot]
    high = np.float64(column.centres[slot]) + 1 / column.per_bulk[1, slot]
    below, above = 1 / column.per_bulk[0, _LEVEL_4], 1 / column.per_bulk[1, _LEVEL_4]
    return clip(average, min(low, quick - above), max(high, quick + below))
