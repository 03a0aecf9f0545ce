"""What the step is given beside a record's cells, and what it gives back."""

from datetime import timedelta
from enum import IntEnum
from numbers import Integral

import numpy as np

from fomostream.settings import ADAPT_AFTER, NEVER, WARMUP, Settings


class Like(IntEnum):
    """The verdict that a record takes after."""

    NOTHING, FAULT, NORMAL = range(3)


def _fields(**fields: str) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


# From the settings. A span has a count of records, and a duration unless that is 0.
RULES = _fields(
    alpha="f8",
    warmup_records="f8",
    warmup_seconds="f8",
    adapt_records="f8",
    adapt_seconds="f8",
    is_pinned="?",
    uses_order="?",
    explained="f8",  # records up to this p-value get their blame
    with_bands="?",
)
# Where the arrays of a pass are, and their sizes. Handing them over one by one would take as long as a record does.
JOB = _fields(
    **dict.fromkeys(("turns", "rows", "hints", "outcomes", "reports", "zone", "weights"), "i8"),
    given="i8",  # 0 with no inputs
    evidence="i8",  # 0 unless it is wanted
    count="i8",  # of rows
    width="i8",
    columns="i8",  # the numeric ones
    offsets="i8",  # in the zone's table
)
# The count of numbers that `Curves.given` has for each numeric cell.
GIVEN = 3
# For each record. All zeros says nothing.
HINT = _fields(
    stamp="f8",  # its time cell, with the day and the month settled
    has_table="?",
    is_novel="?",  # it has a category for the first time
    like="i1",
    status="i1",  # the one that it must get, if it is replayed or known to be good
    table_logit="f8",
    boost="f8",  # by how like the confirmed faults it is
)
OUTCOME = _fields(
    score="f8",  # NaN in warm-up, as the next three are
    p_value="f8",
    plain_score="f8",  # before any verdict
    instant="f8",
    wall="f8",
    is_dismissed="?",  # it would have been unusual but for a verdict
    is_on_change="?",
    adopted="i8",  # the length of the episode that it has made the new normal
)
# For each numeric cell of a record that gets its blame or its bands.
REPORT = _fields(
    measured="f8",
    expected="f8",
    low="f8",
    high="f8",
    blame="f8",  # in squared standard deviations
    spread="f8",  # of its normal values
    symptom="i1",
    is_on_calendar="?",
)


def rules_of(settings: Settings, explained: float = 0, with_bands: bool = False) -> np.ndarray:
    """An array of one. The count beside a duration is for a stream that turns out to have no clock."""
    spans = [
        each
        for span, default in ((settings.warmup, WARMUP), (settings.adapt_after, ADAPT_AFTER))
        for each in (
            (span, 0)
            if isinstance(span, Integral)
            else (default, span.total_seconds() if isinstance(span, timedelta) else 0)
        )
    ]
    return np.array(
        [(settings.alpha, *spans, settings.adapt_after == NEVER, settings.temporal == "auto", explained, with_bands)],
        RULES,
    )
