"""Decide which records may join the context.

Admitting every record lets a fault teach itself as normal. Admitting only unflagged ones shaves the tails off, so false
alarms creep up. So a mild flag by itself is admitted, while a gross outlier and any record in an episode are not.
Nothing here depends on alpha, so neither do scores.
"""

import numpy as np

from fomostream.stream.gross import Fences
from fomostream.stream.history import History, Standing

# A record is judged together with this many records on either side, so it waits that long.
WAIT = 16
# A record's surprise is log(SUSPICIOUS / p), from 0 to MOST_SURPRISE. A window with EPISODE_SURPRISE is in an episode.
SUSPICIOUS, MOST_SURPRISE, EPISODE_SURPRISE = 0.02, 5.0, 22.0
# An episode is over after this many records outside it.
CALM = 2 * WAIT
# Drift is twice too many p-values under this level, among this many records.
DRIFT_LEVEL, DRIFT_ROWS = 0.05, 1024
# Or under this share of p-values being below a half. Discrete data is always so, hence it waits for a whole turnover.
NARROWED = 0.35


def review(history: History, fences: Fences, adapt_after: int) -> bool:
    """Judge the records that have waited long enough. Return whether an episode has become the new normal."""
    waiting = history.where(Standing.WAITING)
    due = waiting[waiting < history.size - WAIT]
    if len(due):
        start = max(due[0] - WAIT, 0)
        surprise = np.log(SUSPICIOUS / history.p_values[start : history.size]).clip(0, MOST_SURPRISE)
        in_episode = np.convolve(surprise, np.ones(2 * WAIT + 1))[due - start + WAIT] >= EPISODE_SURPRISE
        history.standing[due] = np.where(in_episode, Standing.QUARANTINED, Standing.ADMITTED)
        alone = due[~in_episode & (history.p_values[due] < SUSPICIOUS)]
        history.standing[alone[fences.is_gross(history.values[alone], history.p_values[alone])]] = Standing.EXCLUDED
    held = history.where(Standing.QUARANTINED)
    ended = np.flatnonzero(np.diff(held, append=history.size - WAIT) > CALM)
    episode = held[ended[-1] + 1 :] if len(ended) else held
    history.standing[held[: len(held) - len(episode)]] = Standing.EXCLUDED
    if not len(episode) or history.size < _promotion_time(episode[0], adapt_after):
        return False
    if episode[-1] < history.size - WAIT - 1:
        # It may be ending. If not, the next review will tell.
        return False
    history.standing[episode] = history.standing[history.where(Standing.WAITING)] = Standing.ADMITTED
    history.regime_start = int(episode[0])
    # They are normal now, and must not drag the records after them into another episode.
    history.p_values[episode[0] : history.size] = 1
    return True


def has_drifted(history: History) -> bool:
    """Whether the records admitted lately are unusual too often, or too seldom, so that the context should catch up."""
    p_values = history.p_values[history.where(Standing.ADMITTED)[-DRIFT_ROWS:]]
    if len(p_values) < DRIFT_ROWS / 4:
        return False
    narrowed = np.mean(p_values < 0.5) < NARROWED and history.size > history.fitted * 2
    return bool(narrowed or np.mean(p_values < DRIFT_LEVEL) > 2 * DRIFT_LEVEL)


def until_promotion(history: History, adapt_after: int) -> int:
    """The fewest records after which a review could promote an episode."""
    held = history.where(Standing.QUARANTINED)
    start = held[0] if len(held) else history.size - WAIT
    return max(int(_promotion_time(start, adapt_after)) - history.size, WAIT)


def _promotion_time(start: int, adapt_after: int) -> int:
    # The window makes an episode begin a little before its first flag.
    return start + WAIT + adapt_after
