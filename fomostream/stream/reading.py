"""Raw rows in, logits out: for one key, or for a thousand in the same calls."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fomostream.compiled.lanes import LANES
from fomostream.compiled.pinned import joined
from fomostream.gpu.dispatch import matches, table_logits, time_logits
from fomostream.schema.features import tabulate
from fomostream.signals.timeline import Trace, trace
from fomostream.stream.adjustment import Adjusted, adjust
from fomostream.stream.context import Context
from fomostream.stream.measuring import Measured, measure
from fomostream.stream.outages import mark_outages

# A pass has about this many cells, unless that is fewer rows than repay the reading of a wide context from memory.
CELLS_PER_PASS, FEWEST_ROWS = 2**15, 256


class Reading(NamedTuple):
    """What the network makes of some rows."""

    logits: np.ndarray
    table_logits: np.ndarray
    novel: np.ndarray  # it has a first-time category or gap, or is in an outage
    trace: Trace | None  # None where the order of rows is not used
    measured: Measured
    adjusted: Adjusted


def rows_per_pass(columns: int) -> int:
    """The most rows that should be read at once."""
    return max(CELLS_PER_PASS // max(columns, LANES), FEWEST_ROWS)


def read(contexts: Sequence[Context], owners: np.ndarray, rows: np.ndarray) -> Reading:
    """Take `rows` as the next records of their owners, which have one shape and room for them, and which move on."""
    first, measured = contexts[0], measure([context.meter for context in contexts], owners, rows)
    adjusted = Adjusted(measured.rows)
    if first.adjustment and measured.times:
        adjustments = [context.adjustment for context in contexts if context.adjustment]
        adjusted = adjust(adjustments, owners, measured.rows, measured.times.wall)
    features, numbers, novel = tabulate([context.features for context in contexts], owners, adjusted.rows)
    mark_outages(joined([context.outages.pins for context in contexts]), owners, rows, novel)
    timelines = [context.timeline for context in contexts if context.timeline]
    find_matches = partial(matches, first.scorer.model)
    past = trace(timelines, owners, numbers, adjusted.seasons, features, find_matches) if timelines else None
    logits = table = table_logits([context.scorer for context in contexts], owners, features)
    if past:
        logits = time_logits([context.time_scorer for context in contexts], owners, past.statistics, table)
    return Reading(logits, table, novel, past, measured, adjusted)
