"""Take a batch through its keys, past any record that cannot be taken."""

from functools import cached_property
from typing import Any

import numpy as np

from fomostream.gpu.step.passes import pass_for
from fomostream.isolation import cause_of, isolated, rejecting
from fomostream.schema.clock import EARLIEST, is_unset
from fomostream.stream.batches import BatchRun, Suspects, Turn
from fomostream.stream.key import Key
from fomostream.stream.passes import Pass
from fomostream.stream.results import Results
from fomostream.stream.step import Do

UNSET = "its time is centuries ago, as one is that was never set"


def withdraw(results: Results, causes: dict[int, str]) -> None:
    """Reject rows that may have been scored."""
    results.clear(np.fromiter(causes, int))
    results.rejected.update(causes)


class GuardedRun(BatchRun):
    """It only notes the causes in `results.rejected`. Nothing is undone, so each part must be safe to try again."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._reject = self.results.rejected.setdefault
        self._passes: list[tuple[list[Turn], dict[Key, int]]] = []

    def _take(self, turns: list[Turn], do: Do, suspects: Suspects | None) -> dict[Key, int]:
        try:
            if not self._has_unset_time(turns):
                self._passes.append((turns, taken := super()._take(turns, do, suspects)))
                return taken
            cause = UNSET
        except Exception as error:
            cause = cause_of(error)
        if half := len(turns) // 2:
            return self._take(turns[:half], do, suspects) | self._take(turns[half:], do, suspects)
        ((key, rows),) = turns
        if half := len(rows) // 2:
            # The run comes back for the rest.
            return self._take([(key, rows[:half])], do, suspects)
        self._reject(int(rows[0]), cause)
        return {key: 1}

    def _pass(self, keys: list[Key], counts: list[int], rows: np.ndarray) -> Pass:
        return pass_for(self.engine, keys, counts, rows)

    def _take_judged(self, key: Key, rows: np.ndarray) -> int:
        with rejecting(int(rows[0]), self._reject):
            super()._take_judged(key, rows)
        return 1

    def _fill(
        self, done: Pass, taken: np.ndarray, rows: np.ndarray, owners: np.ndarray, suspects: Suspects | None
    ) -> None:
        """These have been learned, so a failure must not reach `_take`."""
        fill, sound = super()._fill, np.ones(len(rows), bool)

        def reject(index: int, cause: str) -> None:
            sound[index] = False
            self._reject(int(rows[index]), cause)

        isolated(
            lambda part: fill(done, taken[part][sound[part]], rows[part][sound[part]], owners, suspects),
            len(rows),
            reject,
        )

    def _review(self, keys: list[Key]) -> None:
        review = super()._review
        isolated(
            lambda part: review(keys[part]), len(keys), lambda index, cause: self._start_afresh(keys[index], cause)
        )

    def _start_afresh(self, key: Key, cause: str) -> None:
        """What a review fails on is somewhere in the key's context, and would fail every later one too."""
        own = (rows[: taken[key]] for turns, taken in reversed(self._passes) for each, rows in turns if each is key)
        if last := next((rows[-1:].tolist() for rows in own if len(rows)), None):
            self._reject(last[0], f"{cause}. Its key starts afresh")
        fresh = self.engine.new_key()
        for name in Key.__slots__:
            setattr(key, name, getattr(fresh, name))

    def _has_unset_time(self, turns: list[Turn]) -> bool:
        time, (names, values, _) = turns[0][0].schema.time, self.records
        if time not in names or not self._may_be_unset:
            return False
        return bool(is_unset(values[np.concatenate([rows for _, rows in turns]), names.index(time)]).any())

    @cached_property
    def _may_be_unset(self) -> bool:
        return bool((self.records.values < EARLIEST).any())
