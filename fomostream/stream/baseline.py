"""All that a stream is scored by from one refresh to the next: a record goes through these steps in this order."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from fomostream.compiled.pinned import alone, joined
from fomostream.compiled.threads import single_threaded_blas
from fomostream.model.scorer import Model
from fomostream.settings import Settings
from fomostream.signals.matcher import REFRESH_EVERY
from fomostream.stream import admission
from fomostream.stream.calibration import Calibration, calibrate, levelled, softplus
from fomostream.stream.context import Context
from fomostream.stream.feedback import Feedback
from fomostream.stream.overrides import Overrides
from fomostream.stream.reading import Reading, read, rows_per_pass
from fomostream.stream.reservoir import Arrivals, Reservoir, Status
from fomostream.stream.verdicts import Verdicts


class Assessment(NamedTuple):
    """Some records, scored but not yet learned. Scores and p-values are NaN for those in warm-up."""

    scores: np.ndarray
    p_values: np.ndarray
    reading: Reading
    dismissed: np.ndarray | None  # which would have been unusual but for a verdict
    arrivals: Arrivals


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

    def catch_up(self) -> None:
        """Move past the reservoir's rows that came after the context was made. What they scored on arrival stands."""
        reservoir, since = self.reservoir, slice(self.reservoir.fitted, self.reservoir.size)
        known = reservoir.matches[since, 0] if self.context.timeline else reservoir.logits[since]
        if not np.isnan(known).any():
            for start, stop, settle in (since.start, reservoir.served, True), (reservoir.served, since.stop, False):
                if start < stop:
                    self.context.skip(reservoir.values[start:stop], reservoir.matches[start:stop], settle)
            return
        # Another model scored them, so only their p-values stand.
        self.context.reserve(since.stop - since.start)
        for start in range(since.start, since.stop, count := rows_per_pass(len(reservoir.names))):
            part = slice(start, min(start + count, since.stop))
            now = assess([self], alone(part.stop - start), reservoir.values[part]).arrivals
            then = reservoir.p_values[part]
            reservoir.note_arrivals(part, now._replace(p_values=np.where(np.isnan(then), now.p_values, then)))
        reservoir.served = reservoir.fitted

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
                earlier.reserve(len(later := reservoir.rows[places[0] :]))
                logits = read([earlier], alone(len(later)), later).logits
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


def assess(baselines: Sequence[Baseline], owners: np.ndarray, rows: np.ndarray) -> Assessment:
    """Take `rows` as the next records of their owners. All or none of those have verdicts, or are in warm-up."""
    first, reading = baselines[0], read([baseline.context for baseline in baselines], owners, rows)
    logits = kept = reading.logits
    if first.feedback or np.count_nonzero(reading.novel):
        logits = logits.copy()
        for owner in np.unique(owners if first.feedback else owners[reading.novel]):
            own, at = baselines[owner], _span(owners, owner)
            logits[at] = own.overrides.apply(logits[at], reading.measured.rows[at], reading.novel[at], own.calibration)
    calibrations, dismissed = joined([baseline.calibration.pins for baseline in baselines]), None
    scores = softplus(logits)
    p_values = kept_p_values = calibrate(calibrations, owners, logits)
    if first.reservoir.timing.warming and isinstance(warmup := first.settings.warmup, timedelta):
        early = np.ones(len(rows), bool)
        if times := reading.measured.times:
            for owner, own in enumerate(baselines):
                at = _span(owners, owner)
                early[at] = own.reservoir.timing.in_warm_up(times.now[at], warmup)
        kept_p_values = np.where(early, 1, p_values)
        scores[early] = p_values[early] = np.nan
    if first.feedback:
        dismissed = (logits < reading.logits) & (calibrate(calibrations, owners, reading.logits) <= admission.FLAGGABLE)
        # Their high logits would make every other fault look ordinary.
        kept = np.where(dismissed, np.array([each.context.usual_logit for each in baselines])[owners], kept)
    arrivals = Arrivals(kept, kept_p_values, reading.trace.matches if reading.trace else None)
    return Assessment(scores, p_values, reading, dismissed, arrivals)


def _span(owners: np.ndarray, owner: int) -> slice:
    return slice(*owners.searchsorted([owner, owner + 1]))
