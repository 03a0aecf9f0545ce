"""`reading.read` and calibration for one record of one key, in one call. Tests hold the two equal.

For a record alone, the Python between the stages would take longer than the stages do.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from fomostream.compiled.compiler import compiled
from fomostream.compiled.pinned import Pins, alone, joined, pin
from fomostream.model.kernels.gating import weigh_statistics
from fomostream.model.kernels.network import row_logits
from fomostream.schema.cells import LARGEST
from fomostream.schema.features import table_of
from fomostream.signals.matching import MATCHES, find_nearest, finish_matches
from fomostream.signals.timeline import run_filters, standardise
from fomostream.stream.baseline import Baseline
from fomostream.stream.calibration import calibrate
from fomostream.stream.outages import mark_outages
from fomostream.stream.position import Position
from fomostream.stream.reservoir import Arrivals


class Stages(NamedTuple):
    """A baseline's pins, in the order in which a record meets them, and where its results go."""

    moving: Pins  # each array that moves on, and its copy
    moving_count: int
    owners: np.ndarray
    layout: Pins
    width: int
    outages: Pins
    record: Pins
    past: Pins
    track: Pins
    geometry: Pins
    network: Pins
    time_layer: Pins
    calibration: Pins
    arrivals: Arrivals


class Lone:
    """Owned by an engine, for as long as its context has the same arrays. It does not move the clock."""

    @classmethod
    def of(cls, baseline: Baseline) -> Self | None:
        """None if a record needs more than these stages."""
        context, reservoir = baseline.context, baseline.reservoir
        timed = context.adjustment or context.meter.has_counters or reservoir.timing.warming
        plain = (
            context.timeline
            and baseline.model.encoder
            and baseline.model.torch_work
            and not (timed or baseline.feedback or reservoir.huge)
        )
        return cls(baseline) if plain else None

    def __init__(self, baseline: Baseline) -> None:
        context, timeline = baseline.context, baseline.context.timeline
        assert timeline is not None
        # Where the context stood before the last record.
        self.before = Position(context.moving)
        self.arrivals = Arrivals(np.zeros(1), np.zeros(1), np.zeros((1, MATCHES), np.float32))
        pairs = [pin(tuple(array.reshape(-1).view(np.int32) for array in pair)) for pair in self.before.pairs]
        inputs = (
            joined(pairs),
            len(pairs),
            alone(1),
            context.features.pins,
            context.features.width,
            context.outages.pins,
        )
        signals = timeline.pins, timeline.matcher.pins, timeline.track
        model = context.scorer.pins, context.scorer.network, context.time_scorer.pins, baseline.calibration.pins
        self._pins = pin(Stages(*inputs, *signals, *model, self.arrivals))

    def score(self, row: np.ndarray) -> float:
        """It also fills in `arrivals`. NaN if the record is huge or novel, and must be read again the long way."""
        return _score(self._pins, row)


@compiled
def _score(pins: Pins, row: np.ndarray) -> float:
    stages = pins[0]
    for index in range(stages.moving_count):
        array, saved = stages.moving[index]
        for cell in range(len(array)):
            saved[cell] = array[cell]
    owners = stages.owners
    features, numbers, novel = table_of(stages.layout, owners, row, stages.width)
    mark_outages(stages.outages, owners, row, novel)
    for cell in row[0]:
        if novel[0] or cell < -LARGEST:
            return np.nan
    standardise(stages.record, owners, numbers)
    matches = find_nearest(stages.past, owners, 0.0, 1.0)
    finish_matches(stages.past, owners, matches)
    statistics = run_filters(stages.record, stages.track, owners, np.empty((0, 0), np.float32), matches, features)
    table_logits = row_logits(stages.geometry, stages.network, owners, features, owners[:0])
    logits = weigh_statistics(stages.time_layer, owners, statistics, table_logits)
    arrivals, logit = stages.arrivals, logits[0]
    arrivals.logits[0], arrivals.p_values[0] = logit, calibrate(stages.calibration, owners, logits)[0]
    for slot in range(MATCHES):
        arrivals.matches[0, slot] = matches[0, slot]
    return max(logit, 0) + math.log1p(math.exp(-abs(logit)))
