"""Decide which records may join the context.

Admitting every record lets a fault teach itself as normal. Admitting only unflagged ones shaves the tails off, so false
alarms creep up. So all is admitted but episodes: stretches whose p-values a steady stream would hardly ever give.
Nothing here depends on alpha, so neither do scores.
"""

import numpy as np

from fomostream.stream.reservoir import Reservoir, Status

# A record is judged together with this many records on either side, so it waits that long.
WAIT = 16
# A p-value is suspicious if fewer than this many of the reservoir's records should have it, and it is under FLAGGABLE.
SUSPICIOUS_RECORDS, FLAGGABLE = 16, 0.05
# A record's surprise is the log of by how much its p-value is under that. A window with this much is in an episode.
EPISODE_SURPRISE = 30.0
# An episode is over after this many records outside it. Repeats that come sooner are the same occasion.
CALM = 32
# An episode that goes on for this many records is drift, as far as the network takes them for normal: under this logit.
LASTING, HARMLESS = 2 * CALM, 0.0
# However long an episode was, this many of its records count towards calibration.
COUNTED = 16
# Drift is too many p-values under this level.
DRIFT_LEVEL = 0.05
# In a warm-up, a fault's logit is this many times as far above the high ones as those are above the median. At most
# this share of it is taken to be faults: more than that is how the stream is.
FAR_ABOVE, MOST_SCREENED = 2.5, 0.1


def review(reservoir: Reservoir, outage: np.ndarray) -> list[np.ndarray]:
    """Judge the records that have waited long enough. Return the episodes that have ended since the last review."""
    waiting = reservoir.where(Status.WAITING)
    due = waiting[waiting < reservoir.size - WAIT]
    # The ordinary records of an episode are admitted, so that a slight change is soon learned and a fault is not.
    held = _in_episode(reservoir, due) & (reservoir.p_values[due] <= FLAGGABLE)
    reservoir.status[due] = np.where(held | outage[due], Status.QUARANTINED, Status.ADMITTED)
    for episode in episodes(reservoir, Status.QUARANTINED):
        if episode[-1] - episode[0] >= LASTING:
            reservoir.status[episode[(reservoir.logits[episode] < HARMLESS) & ~outage[episode]]] = Status.ADMITTED
    ended = [each for each in episodes(reservoir, Status.QUARANTINED) if each[-1] + CALM < reservoir.size - WAIT]
    for episode in ended:
        reservoir.status[episode] = Status.EXCLUDED
    return ended


def is_calm(reservoir: Reservoir, latest: int) -> bool:
    """Whether no episode is open, or waits among the `latest` records."""
    waiting = reservoir.where(Status.WAITING)[-latest - WAIT :]
    return not (len(reservoir.where(Status.QUARANTINED)) or _in_episode(reservoir, waiting).any())


def drift(reservoir: Reservoir, latest: int) -> float:
    """How many times as often as they should be the `latest` of the waiting records are unusual."""
    waiting = reservoir.where(Status.WAITING)[-latest - WAIT :]
    return float(np.mean(reservoir.p_values[waiting] < DRIFT_LEVEL)) / DRIFT_LEVEL


def episodes(reservoir: Reservoir, status: Status) -> list[np.ndarray]:
    places = reservoir.where(status)
    return np.split(places, np.flatnonzero(np.diff(places) > CALM) + 1) if len(places) else []


def new_normal(reservoir: Reservoir, adapt_after: int) -> np.ndarray:
    """The records of the open episode, if it has lasted `adapt_after` records, and otherwise none."""
    held = reservoir.where(Status.QUARANTINED)
    if not len(held) or reservoir.size < _promotion_time(held[0], adapt_after):
        return held[:0]
    # If it fell quiet too soon, it may be ending. The next review will tell.
    return np.arange(held[0], reservoir.size) if held[-1] >= held[0] + adapt_after - WAIT else held[:0]


def until_promotion(reservoir: Reservoir, adapt_after: int) -> int:
    """The fewest records after which an episode could become the new normal."""
    return max(_promotion_time(next_episode(reservoir), adapt_after) - reservoir.size, WAIT)


def next_episode(reservoir: Reservoir) -> int:
    """Where the open episode began, or else the earliest place where one still could."""
    held = reservoir.where(Status.QUARANTINED)
    return int(held[0]) if len(held) else max(reservoir.size - WAIT, 0)


def held_back(reservoir: Reservoir) -> int:
    """How many records of the episodes that have ended may have been normal, and so are missing from calibration."""
    return sum(min(len(episode), COUNTED) for episode in episodes(reservoir, Status.EXCLUDED))


def _in_episode(reservoir: Reservoir, places: np.ndarray) -> np.ndarray:
    if not len(places):
        return np.zeros(0, bool)
    # However long a steady stream has waited, its p-values are only as fine as its calibration.
    known = min(reservoir.size, reservoir.fitted + reservoir.fitted // 4 + CALM)
    start, suspicious = max(places[0] - WAIT, 0), min(FLAGGABLE, SUSPICIOUS_RECORDS / known)
    surprise = np.log(suspicious / reservoir.p_values[start : reservoir.size]).clip(0)
    return np.convolve(surprise, np.ones(2 * WAIT + 1))[places - start + WAIT] >= EPISODE_SURPRISE


def _promotion_time(start: int, adapt_after: int) -> int:
    # Its last record must have been judged by then.
    return start + WAIT + adapt_after


def screen(reservoir: Reservoir) -> np.ndarray:
    """The faults in a warm-up, whose records have been scored against each other."""
    logits, admitted = reservoir.logits, reservoir.where(Status.ADMITTED)
    scored = admitted[~np.isnan(logits[admitted])]
    ordered = scored[np.argsort(logits[scored], kind="stable")]
    suspects = ordered[len(ordered) - int(MOST_SCREENED * len(ordered)) :]
    median, high = np.quantile(logits[scored], [0.5, 1 - MOST_SCREENED])
    return np.sort(suspects[logits[suspects] > high + FAR_ABOVE * (high - median + 0.25)])
