"""The part of a refresh that has to do with the records' own time."""

from datetime import timedelta

import numpy as np

from fomostream.settings import WARMUP, Settings
from fomostream.stream.measuring import Meter
from fomostream.stream.reservoir import Reservoir
from fomostream.stream.verdicts import Verdicts

# The pace of a stream is that of this many of its latest records.
PACED_RECORDS = 64


def review_timing(reservoir: Reservoir, verdicts: Verdicts, settings: Settings) -> bool:
    """Bring the reservoir's timing up to its last row. Return whether a column is now read another way."""
    timing, names, rows = reservoir.timing, reservoir.names, reservoir.rows
    counters, seasonal, weekly = set(timing.counters), timing.seasonal, timing.knows_weeks
    timing.find_clock(names, rows, settings)
    timing.find_counters(names, rows, settings)
    verdicts.forget([names[name] for name in counters ^ set(timing.counters) if name in names])
    measured, times = Meter(reservoir, reservoir.size).replay(rows)
    if times and settings.temporal == "auto":
        new = times.believed & (np.arange(len(rows)) >= (reservoir.fitted if len(timing.profile.times) else 0))
        timing.learn(names, times.wall[new], measured[new], settings)
    else:
        timing.seasonal = []
    if timing.warming and isinstance(settings.warmup, timedelta):
        if times and timing.began is None:
            timing.began = float(times.now[0])
        timing.warming = bool(timing.in_warm_up(times.now[-1], settings.warmup)) if times else len(rows) < WARMUP
    return (counters, seasonal, weekly) != (set(timing.counters), timing.seasonal, timing.knows_weeks)


def records_in(span: timedelta, reservoir: Reservoir, start: int) -> int | None:
    """How many there are in this long from the row `start` on, or will be at today's pace. None with no clock."""
    if (clock := reservoir.timing.clock(reservoir.names, reservoir.rows)) is None:
        return None
    now = clock.read(reservoir.rows).now
    left = span.total_seconds() - (now[start:] - now[start])
    if (left <= 0).any():
        return int(np.argmax(left <= 0))
    pace = max(np.diff(now[-PACED_RECORDS:]).mean(), clock.pace / 2, 1e-6)
    return len(left) - 1 + int(np.ceil(left[-1] / pace))
