"""The layout of a key's block: a HEAD, a COLUMN for each numeric column, and then the ring of the records' own cells.

All zeros is a key that has seen nothing, and a page of memory costs nothing until it is written. The ring runs from the
newest record, at `head.newest`, to the oldest, and wraps. Inside a COLUMN, numbers are in its `unit` from its `origin`.
"""

from enum import IntEnum, IntFlag
from typing import Any

import numpy as np

from fomostream.evidence import STATISTICS, TRAITS, Slots, Statistic

# One of these records, in the annotations of compiled code.
Record = Any

# A ring's places are a multiple of the first, and it has at most the second.
RING_STEP, LONGEST_RING = 64, 5056
PANES, HABIT_PANES = 32, 4
# Columns predict each other within groups of this many, so that cost stays linear in the column count.
GROUP = 64
# The calendar has a slot for each five minutes of this many days, and a sample of what it has expected.
DAYS, SLOTS, SAMPLED_SLOTS = 32, 288, 512
# It also has the first and the last day of this many months.
MONTHS = 4
# The latest logits that calibrate a key, and the latest errors that size a column's band.
CALIBRATING, BANDING = 4096, 1024
PREDICTORS = 6
# The widest time layer that the kernels run.
WIDEST = 128
_LINE = 64


class Status(IntEnum):
    """Of a place in the ring. It is stored in state: never renumber."""

    EMPTY, HELD, ADMITTED = 0, 1, 2
    # Those of an episode that became the new normal, and the record that made it so. Both are in the context.
    ADOPTED, ADOPTING = 3, 4


class Verdict(IntEnum):
    """An operator's, on the open episode. It is stored in state: never renumber."""

    NONE, CONFIRMED, ACCEPTED = range(3)


class Pattern(IntFlag):
    """What a calendar can show. A job is a rare level that comes back each day or month."""

    DAILY, WEEKLY, JOB = 1, 2, 4


class Summary(Slots):
    """What a pane holds of each statistic. All but the last two take inliers alone."""

    MEAN, VARIANCE, LEAST, MOST, LEAST_OF_ALL, MOST_OF_ALL = range(6)


def record(**fields: Any) -> np.dtype:
    """Its arrays and nested records begin on cache lines, as vectors like to."""
    offsets, size = [], 0
    for kind in map(np.dtype, fields.values()):
        step = _LINE if kind.kind == "V" else kind.itemsize
        offsets.append(size := size + -size % step)
        size += kind.itemsize
    layout = {"names": list(fields), "formats": list(fields.values()), "offsets": offsets}
    return np.dtype(layout | {"itemsize": size + -size % _LINE}, align=True)  # type: ignore[call-overload]


def floats(*shape: int) -> tuple[str, tuple[int, ...]]:
    return "f4", shape


def _with_names(kind: Any) -> np.dtype:
    """Each cell of `statistics`, which comes first, also goes by its own name."""
    fields = dict(kind.fields) | {each.name.lower(): (np.dtype("f4"), 4 * each.value) for each in Statistic}
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": kind.itemsize})


# Times are in seconds since 1970.
CLOCK = record(
    now="f8",  # of the last stamp that was believed
    offset="f8",  # of the wall clock from it
    missed="f8",  # records since
    doubted="f8",  # the last stamp, if it was a jump
    step="f8",  # the usual time between stamps
    pace="f8",  # the time that a record stands for, which is less where records share a stamp
    # Of the last record: how far the stream had come, its own time, and what a clock on the wall showed then.
    reached="f8",
    instant="f8",
    wall="f8",
)

CALIBRATOR = record(
    scores=floats(CALIBRATING),  # a ring of logits, less the bias that each had
    count="i8",
    replaced="i8",  # of the first scores, before the ring was full
    censored="f8",  # records that were held out, and are known only to have scored high
    # The Pareto tail begins at the anchor.
    anchor="f8",
    scale="f8",
    shape="f8",
    cluster="f8",  # the further records that a high one usually brings
)

EPISODE = record(
    cusum="f8",
    held="i8",  # its records that were held out. It is open while this is not 0
    calm="i8",  # records since the last of them
    # For how many records it has stood to become the new normal, how many of those are in the ring, and since when.
    length="i8",
    written="i8",
    start="f8",
    halves="i8",  # of `adapt_after` that it had lasted when it was last judged
    verdict="i8",
    surprises="i8",  # the latest records in a row that were held out, or might have been
)

HEAD = record(
    columns="i8",
    capacity="i8",  # of the ring
    context_size="i8",
    is_scoring="?",  # until its schema is known, records only join the ring
    has_clock="?",
    table_leads="?",  # the order of its rows tells nothing
    is_renamed="?",  # columns that are not scored yet have taken over from those that are
    is_warm="?",
    is_pinned="?",  # it learns no more
    is_on_change="?",  # it sends a record only when a value has changed
    began="f8",
    records="i8",
    next_review="i8",
    newest="i8",
    written="i8",
    turned="i8",  # places that a pinned ring has been taken to move on by, so that a match goes on matching
    held="i8",  # of the ring's records
    learned="i8",  # records that have been admitted
    pane_rows="i8",
    period="i8",
    patterns="i8",  # those that its calendars had shown when the ring was last replayed
    # The lags of the last record's best matches, for a few records and for a few dozen.
    few_lag="i8",
    dozens_lag="i8",
    # The routers' weights for the worst, the mean and the norm of the cells' logits.
    pooling=floats(3),
    bias="f8",
    clock=CLOCK,
    episode=EPISODE,
    calibrator=CALIBRATOR,
    status=("i1", (LONGEST_RING + _LINE,)),  # the first places come again after the last, for vectors that wrap
    # By lag: the mean squared distance between records that far apart, over a few, a few dozen and a thousand records.
    few=floats(LONGEST_RING),
    dozens=floats(LONGEST_RING),
    thousand=floats(LONGEST_RING // 2),
)

COUNTER = record(
    value="f8",
    time="f8",
    peak="f8",  # from before its last fall, until it has risen once
    peak_time="f8",
    rate="f8",
    large_gain="f8",
    is_absent="?",  # the last record lacked it
)

# The last record's statistics, and what else the filters carry from one record to the next.
FILTERS = _with_names(
    record(
        statistics=floats(STATISTICS),
        seen="i8",
        last="f8",
        second_last="f8",
        third_last="f8",
        forecast="f8",
        mean_128="f8",
        deviation_128="f8",
        forecast_miss_64="f8",
        forecast_miss_2="f8",
        roughness_2="f8",
        roughness_4="f8",
        last_scaled="f8",
        second_last_scaled="f8",
        # The least and the greatest value of the last whole stretch, and of the present one.
        older_least="f8",
        older_most="f8",
        newer_least="f8",
        newer_most="f8",
        analogue_miss_2="f8",
        season_error_2="f8",
        relation_error_2="f8",
        mahalanobis_2="f8",
    )
)

# What the calendar expects of one slot, and how far other days have been from that. It is NaN where none has shown it.
# The value includes what its weekday and its day of the month add.
USUAL = record(slot="i8", value="f8", spread="f8", weekly="f8", monthly="f8")

CALENDAR = record(
    is_proved="?",
    patterns="i8",  # each Pattern that it has ever shown
    first_slot="i8",  # 0 until it has one
    replayed_slot="i8",  # while the ring is replayed, it has had the records up to this slot
    # The slot that is being filled, its count of records, and their mean and variance.
    slot="i8",
    count="i8",
    mean="f8",
    variance="f8",
    # On trial: the mean of what it expects and of its errors, its loss, and what the wrong time of day would add.
    trials="i8",
    mean_expected="f8",
    mean_error="f8",
    loss="f8",
    gain="f8",
    weekly_gain="f8",  # what its habits have saved
    # From the sample of what it has expected: the range, and what is common.
    samples="i8",
    swing="f8",
    common_low="f8",
    common_high="f8",
    common_spread="f8",
    usual=USUAL,
    days=("i4", (DAYS,)),  # the day that each row holds, counted from the year 1
    sampled_values=floats(SAMPLED_SLOTS),
    sampled_spreads=floats(SAMPLED_SLOTS),
    means=floats(DAYS, SLOTS),
    spreads=floats(DAYS, SLOTS),
    # For the first and the last days of months: the day that each row holds, and how far it was from what is usual.
    month_days=("i4", (2, MONTHS)),
    month_excess=floats(2, MONTHS, SLOTS),
)

GAPS = record(
    run="i8",  # records in a row that have lacked the column
    is_excused="?",  # this run has been admitted as normal
    # The two longest runs that ended in the last stretch of records, and in the present one.
    older=("i8", (2,)),
    newer=("i8", (2,)),
)

BAND = record(
    is_troubled="?",  # it is to blame for the open episode
    count="i8",
    anchor="f8",  # how far the column was from its season while all was well
    # The usual size of its errors: from the anchor, and from its forecast lately and in the long run.
    anchor_miss="f8",
    recent_miss="f8",
    usual_miss="f8",
    errors=floats(BANDING),  # a ring, in units of those
)

COLUMN = record(
    source="i8",  # its place among the record's cells
    origin="f8",
    unit="f8",
    is_counter="?",
    is_angle="?",
    has_fractions="?",
    has_negatives="?",
    # Of its values: their centre and spread, and the ends of their tails.
    centre="f8",
    spread="f8",
    low="f8",
    high="f8",
    learned="i8",
    # Panes that are closed, the inliers in the open one, and the records in the episode's.
    panes="i8",
    pane_rows="i8",
    pane_size="i8",
    panes_left="i8",
    episode_rows="i8",
    episode_distance="f8",  # of its level from the centre, when the episode was last judged
    mean="f8",
    precision="f8",  # one over its variance given the other columns
    counter=COUNTER,
    gaps=GAPS,
    filters=FILTERS,
    forecast=floats(PREDICTORS),  # weights
    gram=floats(PREDICTORS, 16),
    covariance=floats(GROUP),
    relation=floats(GROUP),  # the weight of each column of its group in its error
    # The log of the forecast's usual error, and what each column of its group adds to that, by its standard score.
    noise="f8",
    own_noise="f8",
    noise_weights=floats(GROUP),
    # For each statistic: its centre, and one over its reach below and above that: of the bulk, the tail and the habit.
    centres=floats(STATISTICS),
    per_bulk=floats(2, STATISTICS),
    per_tail=floats(2, STATISTICS),
    per_habit=floats(2, STATISTICS),
    # By the bulk and by the tail: its mean evidence, and the routers' gate on it.
    usual=floats(2, STATISTICS),
    gates=floats(2, STATISTICS),
    traits=floats(TRAITS, STATISTICS),
    token=floats(WIDEST),  # what the routers make of the column as a whole
    episode=floats(len(Summary), STATISTICS),
    summaries=floats(PANES + 1, len(Summary), STATISTICS),
    # The most extreme of the panes that have left, in order: of the last PANES of them, and of those that are leaving.
    left=floats(2, 2, HABIT_PANES, STATISTICS),
    band=BAND,
    ring=floats(LONGEST_RING),
    calendar=CALENDAR,
)
