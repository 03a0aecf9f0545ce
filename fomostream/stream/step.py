"""The one way through a key's block: `score`, and then `commit`. A record alone, a batch and a fleet all take it."""

import math
import threading
from enum import IntFlag

import numpy as np
from numba import carray

from fomostream.block.layout import COLUMN, HEAD, Record, Status
from fomostream.block.pending import AHEAD, CELL, PENDING
from fomostream.compiled.compiler import compiled, inlined
from fomostream.compiled.lanes import aligned, load64, pointer, store
from fomostream.evidence import STATISTICS
from fomostream.model.kernels.time_weights import TIME_WEIGHTS
from fomostream.stream.blame import report
from fomostream.stream.commit import commit, has_room, keep
from fomostream.stream.conformal import score_at
from fomostream.stream.exchange import GIVEN, HINT, OUTCOME, REPORT
from fomostream.stream.score import look_ahead, score


class Do(IntFlag):
    """A record that is only committed must be the last that was scored in the same workspace."""

    SCORE, COMMIT = 1, 2
    BOTH = 3
    # Go on past a review that is due.
    UNREVIEWED = 4


_SCORE, _COMMIT, _UNREVIEWED = Do.SCORE.value, Do.COMMIT.value, Do.UNREVIEWED.value
_HEAD_BYTES, _COLUMN_BYTES, _PENDING_BYTES = HEAD.itemsize, COLUMN.itemsize, PENDING.itemsize
_WHOLE, _REAL, _EVIDENCE = map(np.dtype, ("i8", "f8", "f4"))
_HELD, _ADMITTED = Status.HELD.value, Status.ADMITTED.value
_threads = threading.local()


class Workspace:
    """Holds a record between its `score` and its `commit`: a PENDING, and then a CELL for each column."""

    def __init__(self) -> None:
        self._columns = -1

    def fit(self, columns: int) -> int:
        """Return its address."""
        if self._columns < columns:
            self._columns, self._memory = columns, aligned(_PENDING_BYTES + columns * CELL.itemsize, dtype=np.uint8)
        return self._memory.ctypes.data

    @classmethod
    def of_thread(cls) -> "Workspace":
        if not hasattr(_threads, "workspace"):
            _threads.workspace = cls()
        return _threads.workspace


@compiled
def advance(do: int, jobs: np.ndarray, first: int, stop: int, all_rules: np.ndarray, workspace: int) -> bool:
    """Take these turns of the job. Each is a block's address, and the start and the stop of its rows.

    A turn ends early where its key is due for a review, and its stop then says so. Return whether any has.
    """
    job, rules, is_due = jobs[0], all_rules[0], False
    turns, rows = (
        carray(pointer(job.turns), (stop, 3), _WHOLE),
        carray(pointer(job.rows), (job.count, job.width), _REAL),
    )
    hints, outcomes = carray(pointer(job.hints), job.count, HINT), carray(pointer(job.outcomes), job.count, OUTCOME)
    reports = carray(pointer(job.reports), (job.count, job.columns), REPORT)
    evidence = carray(pointer(job.evidence), (job.count, job.columns, 2 * STATISTICS), _EVIDENCE)
    given = carray(pointer(job.given), (job.count, job.columns if job.given else 0, GIVEN), _REAL)
    zone, weights = carray(pointer(job.zone), (2, job.offsets), _REAL), carray(pointer(job.weights), 1, TIME_WEIGHTS)[0]
    pending = carray(pointer(workspace), 1, PENDING)[0]
    cells = carray(pointer(workspace + _PENDING_BYTES), job.columns, CELL)
    for turn in range(first, stop):
        address = turns[turn, 0]
        head = carray(pointer(address), 1, HEAD)[0]
        columns = carray(pointer(address + _HEAD_BYTES), job.columns, COLUMN)
        ring = carray(pointer(address + _HEAD_BYTES + job.columns * _COLUMN_BYTES), (head.capacity, job.width), _REAL)
        if do & _SCORE:
            pending.ahead = 0
            for j in range(len(cells)):
                cells[j].outlook.weeks = 0
        for index in range(turns[turn, 1], turns[turn, 2]):
            row, hint, outcome, status = rows[index], hints[index], outcomes[index], _ADMITTED
            if do & _SCORE and head.is_scoring:
                pending.ahead -= pending.ahead > 0
                if not pending.ahead and index + AHEAD <= turns[turn, 2]:
                    look_ahead(head, columns, rows[index:], given[index:], hints[index:], rules, zone, pending, cells)
                score(head, columns, row, given[index], hint, rules, zone, weights, pending, cells, outcome)
                for j in range(len(columns) if job.evidence else 0):
                    store(evidence, (index, j, 0), load64(cells[j].evidence, (0, 0)))
            is_warm = head.is_scoring and (head.is_warm or _has_warmed_up(head, rules, pending.clock.reached))
            if not is_warm:
                outcome.score = outcome.p_value = outcome.plain_score = outcome.instant = math.nan
            elif do & _SCORE and (outcome.p_value <= rules.explained or rules.with_bands):
                report(head, columns, cells, rules, reports[index])
            if do & _COMMIT:
                head.is_warm = is_warm or head.is_warm
                if head.is_scoring:
                    status, outcome.adopted = commit(head, columns, hint, rules, weights, pending, cells)
                if has_room(head, status == _HELD) and not head.is_pinned:
                    keep(head, columns, ring, row, cells, status)
                head.records += 1
                if head.records >= head.next_review and not do & _UNREVIEWED:
                    turns[turn, 2], is_due = index + 1, True
                    break
    return is_due


@inlined
def _has_warmed_up(head: Record, rules: Record, now: float) -> bool:
    if rules.warmup_seconds > 0 and head.has_clock:
        return abs(now - head.began) >= rules.warmup_seconds - 1e-4
    return head.records >= rules.warmup_records


@compiled
def logit_at(address: int, p_value: float) -> float:
    """The least logit that gets this p-value or less in the block at `address`."""
    head = carray(pointer(address), 1, HEAD)[0]
    return score_at(head.calibrator, p_value) + (0.0 if head.table_leads else head.bias)
