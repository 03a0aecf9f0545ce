"""Records that come one at a time. Making a pass would take longer than the step, so one is used again and again."""

import math
from functools import partial
from operator import itemgetter
from struct import Struct

import numpy as np

from fomostream.schema.cells import Records
from fomostream.stream.engine import Engine
from fomostream.stream.key import Key, note_labels
from fomostream.stream.passes import Pass
from fomostream.stream.step import Do, Workspace, advance

_SCORE, _COMMIT = Do.SCORE.value, Do.COMMIT.value


class Single:
    """Holds a key's next record between its `score` and its `commit`. The key must not change in between."""

    def __init__(self, engine: Engine, key: Key) -> None:
        self.engine, self.key, self.workspace = engine, key, Workspace()
        self._names: tuple[str, ...] | None = None

    def score(self, names: tuple[str, ...], cells: list[float], labels: dict[float, str], rules: np.ndarray) -> Pass:
        """The key does not change. The pass is good until the next call."""
        key = self.key
        if names != self._names or key.block is not self._block or key.schema is not self._done.schema:
            self._prepare(names)
        self._cells, self._labels, done = [*cells, math.nan], labels, self._done
        self._pack(*self._pick(self._cells))
        done.hint()
        advance(_SCORE, self._job, 0, 1, rules, self._room)
        return done

    def commit(self) -> None:
        key, done = self.key, self._done
        if self._has_strangers:
            record = Records(self._names or (), np.array([self._cells[:-1]]), self._labels)
            key.meet_columns(record)
            done.turns[0, 0], done.rows = key.block.address, key.align(record)
            self._job, self._names = done.job(self.engine.model), None
        is_due = advance(_COMMIT, self._job, 0, 1, self.engine.rules, self._room)
        if self._labels:
            note_labels([key], np.zeros(1, int), done.rows, self._labels)
        if is_due:
            self.engine.ready(key)

    def _prepare(self, names: tuple[str, ...]) -> None:
        key, places = self.engine.ready(self.key), {name: place for place, name in enumerate(names)}
        self._done, self._block = Pass([key], [1], np.full((1, len(key.schema.names)), np.nan)), key.block
        sources = [places.get(name, -1) for name in key.schema.names]
        self._pick = itemgetter(*sources) if len(sources) > 1 else lambda cells: [cells[each] for each in sources]
        self._pack = partial(Struct(f"{len(sources)}d").pack_into, self._done.rows.data, 0)
        self._names, self._has_strangers = names, not key.schema.sources.keys() >= places.keys()
        self._job, self._room = self._done.job(self.engine.model), self.workspace.fit(len(key.schema.numeric))
