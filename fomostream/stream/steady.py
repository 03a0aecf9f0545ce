"""A steady stream is not stopped for refreshes.

Every thousand records, those that have come join the matches' context in place. What is fitted, from the geometry to
the calibration, is fitted less often, as a draft: from the rows up to some record, on another thread, while the next
ones are scored. It takes over at a later record. Both are set by counts, so the thread's pace changes no result.
"""

import os
from concurrent.futures import Future
from typing import ClassVar, Self
from weakref import WeakSet

import numpy as np

from fomostream.compiled.threads import beside
from fomostream.evidence import Trait
from fomostream.schema.cells import is_number, run_lengths
from fomostream.settings import Settings
from fomostream.signals.matcher import REFRESH_EVERY
from fomostream.stream import admission
from fomostream.stream.baseline import Baseline
from fomostream.stream.outages import LONGEST_GAP, OCCASIONS
from fomostream.stream.overrides import NOVEL_P_VALUE
from fomostream.stream.refresh import Refresher
from fomostream.stream.reservoir import Reservoir
from fomostream.stream.verdicts import Verdicts

CHECK_EVERY = REFRESH_EVERY
# A draft is begun this many records after the last, and has this many before it takes over.
DRAFT_EVERY, LEAD = 4000, 2000
# Between the halves of a stationary context of the default size, its statistics differ by fewer standard deviations.
STATIONARY = 0.2
# How many times too often records are unusual. A stationary series reaches the first by chance.
SLIGHT_DRIFT, PLAIN_DRIFT = 2, 4
# A draft doubles its key's memory, so beyond this many at once, each is made when it is needed.
MOST_IN_BACKGROUND = 8


def is_steady(baseline: Baseline, verdicts: Verdicts) -> bool:
    """Whether the context is full and nothing has happened. One that is not stationary is let off one refresh at most.

    Only a refresh can tell which rows a verdict rules out.
    """
    reservoir = baseline.reservoir
    if len(baseline.context.members) < baseline.settings.context_size or len(verdicts.rows):
        return False
    stationary = _is_stationary(baseline)
    if reservoir.size - reservoir.fitted > min(CHECK_EVERY, baseline.settings.context_size) and not stationary:
        return False
    if admission.drift(reservoir, CHECK_EVERY) >= (PLAIN_DRIFT if stationary else SLIGHT_DRIFT):
        return False
    if run_lengths(baseline.context.outages.blank(reservoir.rows[-CHECK_EVERY - LONGEST_GAP :])).max() > LONGEST_GAP:
        return False
    # A column that has begun to hold numbers is news, though nothing is flagged for it.
    rows, fitted = reservoir.rows, reservoir.fitted
    silent = ~is_number(rows[max(fitted - LONGEST_GAP, 0) : fitted]).any(axis=0)
    return not (silent & is_number(rows[-2:]).all(axis=0)).any() and admission.is_calm(reservoir, CHECK_EVERY)


def _is_stationary(baseline: Baseline) -> bool:
    """Whether a context made later would be much the same. Calibration hides that one has gone stale."""
    timeline = baseline.context.timeline
    drift = timeline.traits[..., Trait.DRIFT].mean() if timeline else 0
    # Fewer rows differ more by chance.
    chance = STATIONARY * (Settings.context_size / len(baseline.context.members)) ** 0.5
    return bool(drift < chance) and not baseline.reservoir.timing.seasonal


def needs_draft(baseline: Baseline) -> bool:
    """It is begun early on slight drift, or if something rare keeps coming, such as a new category."""
    if (reservoir := baseline.reservoir).drafted or not _is_stationary(baseline):
        return False
    since = reservoir.p_values[reservoir.fitted : reservoir.size]
    rare = np.count_nonzero(since <= NOVEL_P_VALUE) - NOVEL_P_VALUE * len(since)
    return (
        len(since) >= DRAFT_EVERY or int(rare) >= OCCASIONS or admission.drift(reservoir, CHECK_EVERY) >= SLIGHT_DRIFT
    )


def is_draft_due(reservoir: Reservoir) -> bool:
    return 0 < reservoir.drafted <= reservoir.size - LEAD


def admit_vouched(baseline: Baseline) -> None:
    """Let new records match the rows that have been found steady since the context was made."""
    reservoir, timeline = baseline.reservoir, baseline.context.timeline
    if timeline and reservoir.vouched > reservoir.fitted:
        judged = reservoir.size + admission.WAIT
        timeline.matcher.admit(judged - reservoir.fitted, judged - reservoir.vouched)


class Draft:
    """A refresh of a copy of the reservoir, as far as the row that is marked as drafted."""

    _begun: ClassVar[WeakSet["Draft"]] = WeakSet()

    def __init__(self, live: Refresher) -> None:
        head = live.reservoir.head(live.reservoir.drafted)
        self._make = Refresher(head, Verdicts(), live.settings, live.model).steadily
        self._future: Future[Baseline | None] | None = None
        self._process = os.getpid()

    @classmethod
    def in_background(cls, live: Refresher) -> Self | None:
        if len(cls._begun) >= MOST_IN_BACKGROUND:
            return None
        cls._begun.add(draft := cls(live))
        draft._future = beside(draft._make, "draft")
        return draft

    @property
    def is_orphaned(self) -> bool:
        """A forked child has not the thread that was making it."""
        return self._process != os.getpid()

    def take_over(self, live: Reservoir) -> Baseline | None:
        """Its baseline, whose reservoir now has the `live` one's later rows too. None if it reads them another way."""
        baseline = self._future.result() if self._future else self._make()
        if not (baseline and baseline.context.is_usable and baseline.reservoir.in_order == live.in_order):
            return None
        baseline.reservoir.extend(live, live.drafted)
        baseline.catch_up()
        return baseline
