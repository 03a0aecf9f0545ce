"""One call of the step: some rows of each of some keys, which have one schema."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from fomostream.compiled.threads import ROWS_PER_THREAD, in_parts
from fomostream.evidence import STATISTICS
from fomostream.model.scorer import Model
from fomostream.stream.exchange import HINT, OUTCOME, REPORT
from fomostream.stream.key import Key
from fomostream.stream.step import Do, Workspace, advance

_NO_EVIDENCE = np.empty((0, 0, 2 * STATISTICS), np.float32)
# A pass has about this many cells, and room for at least this many rows.
CELLS_PER_PASS, FEWEST_ROWS = 2**16, 256


def rows_per_pass(columns: int) -> int:
    return max(CELLS_PER_PASS // max(columns, 1), FEWEST_ROWS)


class Pass:
    """`rows` are in the keys' columns: each key's count of them, one key after the other."""

    def __init__(self, keys: Sequence[Key], counts: Sequence[int], rows: np.ndarray) -> None:
        self.keys, self.rows, self.schema = keys, rows, keys[0].schema
        spans = list(zip(keys, pairwise(accumulate(counts, initial=0)), strict=True))
        self.turns = np.array([(key.block.address, *span) for key, span in spans])
        self.hints, self.outcomes = np.zeros(len(rows), HINT), np.zeros(len(rows), OUTCOME)
        self.reports, self.evidence = np.empty((len(rows), len(self.schema.numeric)), REPORT), _NO_EVIDENCE
        self.hints["stamp"] = self.schema.clock.cells(rows)
        # The rows as each key's table has seen them.
        self.measured: dict[Key, np.ndarray] = {}
        for key, (start, stop) in spans:
            if key.table:
                self.measured[key] = key.measure(rows[start:stop])
                key.table.hint(self.measured[key], self.hints[start:stop])

    def run(self, do: Do, rules: np.ndarray, model: Model, workspace: Workspace | None = None) -> None:
        """Unless it is given a workspace, keys are shared among the cores."""
        given = self.rows, self.hints, rules, self.schema.clock.zone, model.time_weights

        def take(part: slice) -> None:
            room = workspace or Workspace.of_thread().fit(self.reports.shape[1])
            advance(
                int(do), self.turns[part], *given, room.pending, room.cells, self.outcomes, self.reports, self.evidence
            )

        if workspace or len(self.rows) < 8 * ROWS_PER_THREAD:
            take(slice(None))
        else:
            in_parts(take, len(self.turns), least=1)
