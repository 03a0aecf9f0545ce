"""Score records that may never be learned. The context moves on past them, and is taken back unless they are."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fomostream.compiled.pinned import alone
from fomostream.schema.cells import Records
from fomostream.stream.baseline import Assessment, Baseline, assess
from fomostream.stream.lone import Lone
from fomostream.stream.position import Position
from fomostream.stream.reading import rows_per_pass
from fomostream.stream.reservoir import Arrivals


class Outcome(NamedTuple):
    """Of one record. Its score and p-value are NaN in a warm-up of some duration."""

    score: float
    p_value: float
    arrivals: Arrivals  # these hold until the next record is scored


class Preview:
    """Owned by an engine until its next refresh. Each call scores records as the next in the stream."""

    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline
        self._before: Position | None = None

    def assess(self, record: Records) -> Assessment:
        self._begin()
        return assess([self.baseline], alone(1), self.baseline.reservoir.align(record))

    def outcome(self, record: Records) -> Outcome:
        """Quicker, where no reasons are wanted."""
        if lone := self._lone:
            self.take_back()
            reservoir, self._before = self.baseline.reservoir, lone.before
            score = lone.score(record.values if record.names == reservoir.in_order else reservoir.align(record))
            if not math.isnan(score):
                return Outcome(score, lone.arrivals.p_values.item(), lone.arrivals)
        scores, p_values, *_, arrivals = self.assess(record)
        return Outcome(scores.item(), p_values.item(), arrivals)

    def scores(self, records: Records) -> np.ndarray:
        """Of any number, in passes that bound the memory."""
        self._begin()
        rows = self.baseline.reservoir.align(records)
        # That may move the arrays that a lone record's kernel knows.
        self.baseline.context.reserve(len(rows))
        vars(self).pop("_lone", None)
        parts = np.split(rows, range(count := rows_per_pass(rows.shape[1]), len(rows), count)) if len(rows) else []
        return np.concatenate([np.empty(0), *(assess([self.baseline], alone(len(at)), at).scores for at in parts)])

    def keep(self) -> None:
        """The last record has been learned."""
        self._before = None

    def take_back(self) -> None:
        if self._before:
            self._before.restore()
            self._before = None

    @cached_property
    def _lone(self) -> Lone | None:
        return Lone.of(self.baseline)

    def _begin(self) -> None:
        self.take_back()
        self._before = Position(self.baseline.context.moving)
