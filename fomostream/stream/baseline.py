"""All that a stream is scored by from one refresh to the next: a record goes through these steps in this order."""

from datetime import timedelta
from typing import NamedTuple

import numpy as np

from fomostream.compiled.threads import single_threaded_blas
from fomostream.model.scorer import Model
from fomostream.settings import Settings
from fomostream.signals.timeline import REFRESH_EVERY
from fomostream.stream import admission
from fomostream.stream.calibration import Calibration, levelled, softplus
from fomostream.stream.context import Context, Position, Reading
from fomostream.stream.feedback import Feedback
from fomostream.stream.overrides import Overrides
from fomostream.stream.reservoir import Reservoir, Status
from fomostream.stream.verdicts import Verdicts


class Assessment(NamedTuple):
    """Some consecutive records, scored but not yet learned. Scores and p-values are NaN for those in warm-up."""

    scores: np.ndarray
    p_values: np.ndarray
    reading: Reading
    dismissed: np.ndarray | None = None  # which would have been unusual but for a verdict


class Baseline:
    """A context, the overrides and a calibration. It is made from what `reservoir` and `verdicts` held at the last
    refresh, so saved state gives the same baseline. It fills in what the reservoir lacks of its members' logits.
    """

    def __init__(self, reservoir: Reservoir, verdicts: Verdicts, settings: Settings, model: Model) -> None:
        self.reservoir, self.settings, self.model = reservoir, settings, model
        untimed = np.flatnonzero(np.isnan(reservoir.matches[: reservoir.fitted, 0]))
        with single_threaded_blas():
            self.feedback = feedback = Feedback.of(reservoir, verdicts, settings)
            self.context = Context(reservoir, reservoir.fitted, settings, model, feedback.trusted if feedback else None)
            if self.context.timeline:
                # What a row scored without time evidence, while the context was tiny, says nothing of scores to come.
                reservoir.logits[untimed] = np.nan
            members = self.context.members
            if len(unscored := members[np.isnan(reservoir.logits[members])]):
                reservoir.logits[unscored] = self.context.reread(unscored)
            self._calibrate()

    def assess(self, rows: np.ndarray, position: Position) -> Assessment:
        reading = self.context.read(rows, position)
        logits = self.overrides.apply(reading.logits, reading.measured.rows, reading.novel, self.calibration)
        scores, p_values = softplus(logits), self.calibration.p_values(logits)
        timing, times, warmup = self.reservoir.timing, reading.measured.times, self.settings.warmup
        if timing.warming and isinstance(warmup, timedelta):
            early = slice(None) if times is None else timing.in_warm_up(times.now, warmup)
            scores[early] = p_values[early] = np.nan
        if not self.feedback:
            return Assessment(scores, p_values, reading)
        dismissed = (logits < reading.logits) & (self.calibration.p_values(reading.logits) <= admission.FLAGGABLE)
        return Assessment(scores, p_values, reading, dismissed)

    def like_faults(self, places: np.ndarray) -> np.ndarray:
        """Whether each of these rows of the reservoir is like a confirmed fault."""
        return self.feedback.match(self._measured(places)).fault if self.feedback else np.zeros(len(places), bool)

    def hold_out_latest(self) -> None:
        """Score the last third of a first context against the rows before it, as if they had just arrived.

        Scored against each other, the rows of a series look more usual than new ones will.
        """
        members, reservoir = self.context.members, self.reservoir
        if not self.context.timeline:
            return
        places = members[-min(len(members) // 3, REFRESH_EVERY) :]
        with single_threaded_blas():
            earlier = Context(reservoir, places[0], self.settings, self.model)
            if earlier.timeline:
                logits = earlier.read(reservoir.rows[places[0] :], earlier.start).logits
                reservoir.logits[places] = logits[places - places[0]]
                self._calibrate()

    def _measured(self, places: np.ndarray) -> np.ndarray:
        return self.context.meter.replay(self.reservoir.rows).rows[places]

    def _calibrate(self) -> None:
        reservoir = self.reservoir
        normal = reservoir.where(Status.ADMITTED)
        normal = normal[~np.isnan(reservoir.logits[normal])]
        logits = levelled(reservoir.logits[normal], self.context.median_logit)
        self.overrides = Overrides(self.feedback, float(logits.std()))
        if self.feedback:
            logits = self.overrides.boosted(logits, self._measured(normal))
        self.calibration = Calibration(logits, admission.held_back(reservoir), self.context.usual_logit)
