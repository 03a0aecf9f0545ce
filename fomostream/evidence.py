"""All the evidence that the network is given, by name. A checkpoint records the VERSION that it was trained on.

Version 1 is the table evidence alone: `Cell` and `Row`. Version 2 adds the time evidence, `Statistic`, as far as
`ANY_MATCH_DOZENS`. Version 3 drops a few of those, adds the rest, and places it against what earlier records had
when they arrived.
"""

from enum import IntEnum, auto

VERSION = 3
# Columns predict each other within blocks of this many, so that cost stays linear in the column count.
BLOCK = 128
# A constant column has no spread to measure by, so a change is measured against this share of its value.
CONSTANT_SCALE = 0.01
# A constant under this counts as zero.
SMALLEST = 1e-290


class Slots(IntEnum):
    """Positions in an array, in the order of their declaration."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count


class Cell(Slots):
    """How a cell sits among the context rows. RANK is the rank-Gaussian metric, and RANGE the range-scaled one."""

    QUANTILE_ABOVE = auto()  # its normal quantile, if that is positive
    QUANTILE_BELOW = auto()
    STANDARD_SCORE = auto()
    RARITY = auto()  # of its exact value
    NARROW_GAP = auto()  # how far it is to the second nearest value
    WIDE_GAP = auto()  # and to a sixteenth of them
    RANK_RESIDUAL = auto()  # from the row's neighbours, against what is usual
    RANK_LOCAL_RESIDUAL = auto()  # the same, against these neighbours' own spread
    RANK_CLOSEST = auto()  # its gap to the closest of them
    RANGE_RESIDUAL = auto()
    RANGE_LOCAL_RESIDUAL = auto()
    RANGE_CLOSEST = auto()
    RANK_ERROR = auto()  # when predicted from the other columns, about the context's mean
    RANGE_ERROR = auto()
    RANK_LOCAL_ERROR = auto()  # the same, about the neighbours' mean
    RANGE_LOCAL_ERROR = auto()


class Row(Slots):
    """How a whole row sits among the context rows."""

    RANK_NEIGHBOUR_1 = auto()  # the distance to its nearest neighbour
    RANK_NEIGHBOUR_2 = auto()
    RANK_NEIGHBOUR_4 = auto()
    RANK_NEIGHBOUR_8 = auto()
    RANK_NEIGHBOUR_16 = auto()
    RANK_RESIDUAL = auto()  # the distance from its neighbours' mean
    RANK_SPREAD = auto()  # of its neighbours
    RANK_MANHATTAN = auto()  # to the nearest four
    RANK_FROM_MEAN = auto()
    RANGE_NEIGHBOUR_1 = auto()
    RANGE_NEIGHBOUR_2 = auto()
    RANGE_NEIGHBOUR_4 = auto()
    RANGE_NEIGHBOUR_8 = auto()
    RANGE_NEIGHBOUR_16 = auto()
    RANGE_RESIDUAL = auto()
    RANGE_SPREAD = auto()
    RANGE_MANHATTAN = auto()
    RANGE_FROM_MEAN = auto()
    SAMPLE_NEIGHBOUR_2 = auto()  # among a sample of the context, for a wider view
    SAMPLE_NEIGHBOUR_8 = auto()
    SAMPLE_NEIGHBOUR_16 = auto()
    RANK_MAHALANOBIS = auto()
    RANGE_MAHALANOBIS = auto()
    RANK_LOCAL_MAHALANOBIS = auto()
    RANGE_LOCAL_MAHALANOBIS = auto()


class Statistic(Slots):
    """What the past says about a cell. A number in a name is how many records it averages over.

    The network gets each one twice: as placed against the bulk of the context, and against its tail.
    """

    LEVEL = auto()
    LEVEL_4 = auto()
    LEVEL_16 = auto()
    LEVEL_64 = auto()
    CHANGE_1 = auto()  # the value less the median of the last three
    CHANGE_1_16 = auto()  # the value less LEVEL_16
    CHANGE_16_64 = auto()
    LOCAL_LEVEL = auto()  # against the mean and the spread of the last 128 records
    ROUGHNESS_32 = auto()  # the size of the steps
    STUCK = auto()  # for how long the value has not changed
    FORECAST_ERROR = auto()  # from a linear forecast
    FORECAST_MISS_8 = auto()  # a miss is the size of an error
    LOCAL_ERROR = auto()  # those two, against the misses of the last 64 records
    LOCAL_MISS_8 = auto()
    ANALOGUE_ERROR = auto()  # from what came next after the best match for the last few records
    ANALOGUE_MISS_8 = auto()  # the same, for the last few dozen
    SEASON_ERROR = auto()  # from the median of the last three periods
    SEASON_ERROR_8 = auto()
    SEASON_ERROR_32 = auto()
    RELATION_ERROR = auto()  # when predicted from the other columns
    RELATION_ERROR_16 = auto()
    # The distance from the last records to the stretch that they match best. It is the same for a row's cells.
    CONTEXT_MATCH_FEW = auto()
    CONTEXT_MATCH_DOZENS = auto()
    # The same among all earlier records, faults and the very latest included.
    ANY_MATCH_FEW = auto()
    ANY_MATCH_DOZENS = auto()
    # The record's Mahalanobis distance. It too is the same for a row's cells.
    MAHALANOBIS = auto()
    MAHALANOBIS_8 = auto()
    # The least and the greatest of the last few dozen values.
    FLOOR = auto()
    CEILING = auto()
    # The forecast's error, and the season's, against the noise that goes with the levels of the record's columns.
    SCALED_ERROR = auto()
    SCALED_SEASON_ERROR_8 = auto()
    # The logit of the table layers, where they run. Admission reads it, and the time layer does not.
    TABLE_LOGIT = auto()


class Trait(Slots):
    """How one statistic of one column behaves across the context. The routers read these."""

    SPREAD = auto()
    TAIL_WEIGHT = auto()  # the tails' reach over the bulk's
    TAIL_EVENNESS = auto()  # the reach of a typical stretch of the context over the tails'
    SKEW = auto()
    DRIFT = auto()  # from the older half of the context to the newer
    LATE_DRIFT = auto()  # of the last eighth
    WANDER = auto()  # how much further it may go than it has been
    MEMORY = auto()  # how little of its spread lies within a pane
    ROWS = auto()
    COLUMNS = auto()


# These are the same for all of a row's cells.
OF_THE_ROW = [*list(Statistic)[Statistic.CONTEXT_MATCH_FEW : Statistic.FLOOR], Statistic.TABLE_LOGIT]
BY_MATCHING = [
    Statistic.ANALOGUE_ERROR,
    Statistic.ANALOGUE_MISS_8,
    *list(Statistic)[Statistic.CONTEXT_MATCH_FEW : Statistic.MAHALANOBIS],
]
BOUNDS = [Statistic.FLOOR, Statistic.CEILING]
# For the first a low value is no sign of a fault, and for the second a high one is not.
ONLY_HIGH = [
    Statistic.STUCK,
    Statistic.FORECAST_MISS_8,
    Statistic.LOCAL_MISS_8,
    Statistic.ANALOGUE_MISS_8,
    Statistic.FLOOR,
    *OF_THE_ROW,
]
ONLY_LOW = [Statistic.CEILING]

# These grow by themselves as a column wanders away from where it has been, however steady they were in the context.
LEVEL_BOUND = list(Statistic)[Statistic.ANALOGUE_ERROR : Statistic.CONTEXT_MATCH_FEW]

# The others are in the units of their column.
UNITLESS = [
    Statistic.LOCAL_LEVEL,
    Statistic.STUCK,
    Statistic.LOCAL_ERROR,
    Statistic.LOCAL_MISS_8,
    Statistic.SCALED_ERROR,
    Statistic.SCALED_SEASON_ERROR_8,
    *OF_THE_ROW,
]
# Compiled code cannot take the length of an enum.
CELL_EVIDENCE, ROW_EVIDENCE, STATISTICS = len(Cell), len(Row), len(Statistic)
TRAITS = len(Trait)
# How many of the statistics the time layer reads, by the version that it was trained on.
STATISTICS_READ = {2: Statistic.ANY_MATCH_DOZENS + 1, 3: Statistic.TABLE_LOGIT.value}
# The places that four statistics had in version 2, which an ablation has since shown to be idle.
RETIRED = {2: [6, 9, 10, 24], 3: []}
