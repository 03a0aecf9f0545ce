"""When each key is due, and when it is overdue.

The fleet's time moves on as its keys' own times do. It does not follow a key whose clock is ahead or has jumped, since
all the others would then look silent.
"""

from enum import IntEnum, IntFlag, auto

import numpy as np

from fomostream.compiled.compiler import compiled, inlined
from fomostream.evidence import Slots

# A key moves the fleet's time after the first of these many beats, and can be silent after the second.
TRUSTED_BEATS, KNOWN_BEATS = 4, 32
# It is silent once it has missed this many, and for twice its third longest gap: one that keeps coming back is normal.
MISSED_BEATS, MARGIN = 10, 2
# Unless over this share of its gaps are more than a factor of 2 from the usual one. It then has this margin.
UNEVEN_SHARE, UNEVEN_MARGIN = 0.25, 30
# A key that keeps pace with the fleet from this many seconds behind has another clock, and is no backlog.
FAR_BEHIND = 86_400.0
# The usual gap is an average over this many, and a long one fades over this many times its length.
REMEMBERED_BEATS, REMEMBERED_LENGTHS = 64, 100


class Beat(Slots):
    """What is kept of each key. A key that has had no record is all zeros."""

    RECORDS = auto()
    RECORD = auto()  # the position of its last record
    TIME = auto()  # and its time, unless that is in doubt
    TIME_RECORD = auto()
    DOUBTED = auto()  # a time that is out of step, until the next record bears it out or not
    DOUBTED_RECORD = auto()
    AHEAD = auto()  # of the fleet's time
    SEEN = auto()  # the fleet's time at its last record
    DUE = auto()  # and that at which it is silent
    SILENT = auto()  # 1 while it is, and 2 until its gap has been taken in
    COUNT = auto()
    LOG_GAP = auto()
    UNEVEN = auto()
    LONGEST = auto()
    SECOND_LONGEST = auto()
    THIRD_LONGEST = auto()
    IN_STEP = auto()  # beats in a row for which it has kept pace with the fleet, though far behind it


class Fleet(IntEnum):
    """What is kept of them all."""

    NOW, NEXT_CHECK = 0, 1


class News(IntFlag):
    """Why `listen` has stopped at a row."""

    BACK, HOLE, OVERDUE = 1, 2, 4


_BACK, _HOLE, _OVERDUE = (int(each) for each in News)


@compiled
def listen(
    beats: np.ndarray,
    fleet: np.ndarray,
    slots: np.ndarray,
    instants: np.ndarray,
    positions: np.ndarray,
    on_change: np.ndarray,
    refused: int,
    start: int,
    forget_after: float,
) -> tuple[int, int, tuple[float, float, float, float]]:
    """Take the rows from `start` up to the first with news. A hole is the record and the time on each side of it.

    A key that reports only `on_change` has no beat to miss. Nor has the slot of the keys that were `refused`.
    """
    hole = (0.0, 0.0, 0.0, 0.0)
    for row in range(start, len(slots)):
        if slots[row] < 0 or (slots[row] == refused and np.isnan(fleet[Fleet.NOW.value])):
            continue
        own, time, news, began = beats[slots[row]], instants[row], 0, not np.isnan(fleet[Fleet.NOW.value])
        if not own[Beat.RECORDS.value]:
            own[Beat.TIME.value] = own[Beat.DOUBTED.value] = np.nan
        if own[Beat.SILENT.value] == 1:
            own[Beat.SILENT.value], news = 2, _BACK
        has_beat = own[Beat.COUNT.value] >= KNOWN_BEATS and not on_change[row] and slots[row] != refused
        doubted, last = own[Beat.DOUBTED.value], own[Beat.TIME.value]
        if abs(time - doubted) < abs(time - last):
            if doubted > last and has_beat and not own[Beat.SILENT.value]:
                news, hole = _HOLE, (own[Beat.TIME_RECORD.value], last, own[Beat.DOUBTED_RECORD.value], doubted)
            _jump(own, fleet[Fleet.NOW.value])
        if not np.isnan(time):
            _step(own, fleet, time, positions[row])
        now = fleet[Fleet.NOW.value]
        if not (began or np.isnan(now)):
            beats[:, Beat.SEEN.value] = now
            fleet[Fleet.NEXT_CHECK.value] = now
        own[Beat.RECORDS.value] += 1
        own[Beat.RECORD.value], own[Beat.SEEN.value] = positions[row], now
        own[Beat.DUE.value] = now + _allowance(own) if has_beat else np.inf
        fleet[Fleet.NEXT_CHECK.value] = np.fmin(fleet[Fleet.NEXT_CHECK.value], _deadline(own, forget_after))
        if now > fleet[Fleet.NEXT_CHECK.value]:
            fleet[Fleet.NEXT_CHECK.value] = np.inf
            for other in beats:
                fleet[Fleet.NEXT_CHECK.value] = min(fleet[Fleet.NEXT_CHECK.value], _deadline(other, forget_after))
            news |= _OVERDUE * (now > fleet[Fleet.NEXT_CHECK.value])
        if news:
            return row, news, hole
    return len(slots), 0, hole


@inlined
def _deadline(own: np.ndarray, forget_after: float) -> float:
    return min(own[Beat.DUE.value], own[Beat.SEEN.value] + forget_after) if own[Beat.RECORDS.value] else np.inf


@inlined
def _allowance(own: np.ndarray) -> float:
    margin = UNEVEN_MARGIN if own[Beat.UNEVEN.value] > UNEVEN_SHARE else MARGIN
    return max(MISSED_BEATS * np.exp(own[Beat.LOG_GAP.value]), margin * own[Beat.THIRD_LONGEST.value])


@inlined
def _step(own: np.ndarray, fleet: np.ndarray, time: float, position: int) -> None:
    gap, now = time - own[Beat.TIME.value], fleet[Fleet.NOW.value]
    if own[Beat.COUNT.value] and abs(gap) > _allowance(own):
        own[Beat.DOUBTED.value], own[Beat.DOUBTED_RECORD.value] = time, position
        return
    if gap > 0:
        _take_gap(own, gap)
        if own[Beat.COUNT.value] == TRUSTED_BEATS:
            own[Beat.AHEAD.value] = np.fmax(time - now, 0)
        if own[Beat.COUNT.value] >= TRUSTED_BEATS:
            behind, moved = now + own[Beat.AHEAD.value] - time, now - own[Beat.SEEN.value]
            own[Beat.IN_STEP.value] = (own[Beat.IN_STEP.value] + 1) * (behind > FAR_BEHIND and 0 < moved < 2 * gap + 60)
            if own[Beat.IN_STEP.value] >= TRUSTED_BEATS:
                own[Beat.AHEAD.value] -= behind
            # A stamp that comes later than usual may be wrong, so it counts only once the next has followed it.
            borne_out = min(time, own[Beat.TIME.value] + 1.001 * np.exp(own[Beat.LOG_GAP.value]))
            fleet[Fleet.NOW.value] = np.fmax(now, borne_out - own[Beat.AHEAD.value])
        own[Beat.SILENT.value] = 0
    if gap >= 0 or not own[Beat.COUNT.value]:
        own[Beat.TIME.value], own[Beat.TIME_RECORD.value] = time, position
    own[Beat.DOUBTED.value] = np.nan


@inlined
def _jump(own: np.ndarray, now: float) -> None:
    """The doubted time is true."""
    time, ahead = own[Beat.DOUBTED.value], own[Beat.DOUBTED.value] - now
    if time > own[Beat.TIME.value]:
        _take_gap(own, time - own[Beat.TIME.value])
        ahead = np.fmax(ahead - np.exp(own[Beat.LOG_GAP.value]), own[Beat.AHEAD.value])
    own[Beat.AHEAD.value], own[Beat.SILENT.value] = 0 if np.isnan(ahead) else ahead, 0
    own[Beat.TIME.value], own[Beat.TIME_RECORD.value] = time, own[Beat.DOUBTED_RECORD.value]


@inlined
def _take_gap(own: np.ndarray, gap: float) -> None:
    own[Beat.COUNT.value] += 1
    share, off = 1 / min(own[Beat.COUNT.value], REMEMBERED_BEATS), np.log(gap) - own[Beat.LOG_GAP.value]
    own[Beat.LOG_GAP.value] += share * off
    own[Beat.UNEVEN.value] += share * ((share < 1 and abs(off) > np.log(2)) - own[Beat.UNEVEN.value])
    carried = gap
    for slot in range(Beat.LONGEST.value, Beat.THIRD_LONGEST.value + 1):
        faded = own[slot] - min(gap, own[slot]) / REMEMBERED_LENGTHS
        own[slot], carried = max(faded, carried), min(faded, carried)
