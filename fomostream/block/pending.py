"""What `score` works out for a record and `commit` takes in. None of it outlasts a key's turn."""

from fomostream.block.layout import (
    CLOCK,
    COUNTER,
    FILTERS,
    GROUP,
    HABIT_PANES,
    LONGEST_RING,
    PANES,
    USUAL,
    WIDEST,
    floats,
    record,
)
from fomostream.evidence import STATISTICS

# The records whose distances are measured together.
AHEAD = 4
# What a calendar expects of a vector of slots, from the first on. It goes by so many weeks before the latest day.
OUTLOOK = record(first="i8", latest="i8", weeks="i8", values=floats(16), spreads=floats(16), weekly=floats(16))

# One for each numeric column.
CELL = record(
    is_missing="?",
    # Its inputs are new, so it has so much room that its column would learn a calm that is not there.
    is_in_doubt="?",
    is_on_calendar="?",
    is_in_job="?",  # its calendar knows a rare level at this time
    is_unfamiliar="?",  # a statistic of its own is beyond all that keeps coming back
    is_far_out="?",  # its value itself is, or its difference from its season
    measured="f8",  # its number or its rate, as users know it
    # That less an offset and over a stretch, which are its inputs' or whole turns of an angle, in the column's unit.
    offset="f8",
    stretch="f8",
    raw="f8",
    # The same, less what is rare in the calendar's expectation, and over the room that the time of day gets.
    value="f8",
    room="f8",
    season="f8",
    noise="f8",  # the usual error of its forecast, at the levels that the record's columns have
    expected="f8",
    miss="f8",  # the usual size of an error from that
    counter=COUNTER,
    usual=USUAL,
    outlook=OUTLOOK,
    # Its terms in each row of the squares.
    scales=floats(1 + AHEAD),
    shifts=floats(1 + AHEAD),
    filters=FILTERS,
    predictors=floats(16),  # of the forecast, and then what they predict
    evidence=floats(2, STATISTICS),
)

PENDING = record(
    logit="f8",  # before any override
    bias="f8",  # the part of that which is the same for every record
    p_value="f8",
    is_novel="?",
    is_blank="?",  # no column that varies has a number
    is_unfamiliar="?",
    is_dismissed="?",
    is_lost="?",  # it is held out, and the last few records are like nothing in the context
    few_lag="i8",
    dozens_lag="i8",
    matches=floats(4),
    clock=CLOCK,
    # Its mean squared distance from the record at each place in the ring is this row of the squares. The row that was
    # measured ahead for it counts down to 0, which is none.
    row="i8",
    ahead="i8",
    squares=floats(1 + AHEAD, LONGEST_RING + 64),
    # The rest is room to work in.
    lanes=floats(2, GROUP),
    days=floats(4, 8, 16),
    ordered=floats(8, PANES + 2 * HABIT_PANES, STATISTICS),
    matrix=("f8", (GROUP, GROUP)),
    tokens=floats(8, WIDEST, STATISTICS),
)
