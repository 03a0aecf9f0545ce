"""One call of the step: some rows of each of some keys, which have one schema."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from fomostream.compiled.threads import ROWS_PER_THREAD, in_parts
from fomostream.gpu.dispatch import table_logits
from fomostream.model.scorer import Model, Scorer
from fomostream.stream.exchange import GIVEN, HINT, JOB, OUTCOME, REPORT
from fomostream.stream.key import Key
from fomostream.stream.step import Do, Workspace, advance

# A pass has about this many cells, and room for at least this many rows.
CELLS_PER_PASS, FEWEST_ROWS = 2**16, 256


def rows_per_pass(columns: int) -> int:
    return max(CELLS_PER_PASS // max(columns, 1), FEWEST_ROWS)


class Pass:
    """`rows` are in the keys' columns: each key's count of them, one key after the other."""

    def __init__(self, keys: Sequence[Key], counts: Sequence[int], rows: np.ndarray) -> None:
        self.keys, self.rows, self.schema = keys, np.ascontiguousarray(rows), keys[0].schema
        self._spans = list(zip(keys, pairwise(accumulate(counts, initial=0)), strict=True))
        self.turns = self._turns()
        self.hints, self.outcomes = np.zeros(len(rows), HINT), np.zeros(len(rows), OUTCOME)
        self.reports = np.empty((len(rows), len(self.schema.numeric)), REPORT)
        self.given = np.empty((*self.reports.shape, GIVEN)) if self.schema.inputs else None
        # If it is set, it gets the evidence of each cell: (rows, columns, 2 * STATISTICS) of float32.
        self.evidence: np.ndarray | None = None
        # The rows as each key's table has seen them.
        self.measured: dict[Key, np.ndarray] = {}
        self._stamps = self.hints["stamp"]
        self.hint()

    def _turns(self) -> np.ndarray:
        return np.array([(key.block.address, *span) for key, span in self._spans])

    def hint(self) -> None:
        """Again, if the rows have been changed."""
        self._stamps[:] = self.schema.clock.cells(self.rows)
        for key, (start, stop) in self._spans:
            if key.curves and self.given is not None:
                self.given[start:stop] = key.curves.given(key.measure(self.rows[start:stop]), self.given.shape[1])
            if key.table:
                self.measured[key] = key.measure(self.rows[start:stop])
                key.table.hint(self.measured[key], self.hints[start:stop], self._table_logits)

    def _table_logits(self, scorer: Scorer, rows: np.ndarray) -> np.ndarray:
        return table_logits(scorer, rows)

    def run(self, do: Do, rules: np.ndarray, model: Model) -> None:
        """Keys are shared among the cores."""
        job, columns = self.job(model), self.reports.shape[1]

        def take(part: slice) -> None:
            advance(do.value, job, part.start, part.stop, rules, Workspace.of_thread().fit(columns))

        in_parts(take, len(self.turns), least=1 if len(self.rows) >= 8 * ROWS_PER_THREAD else len(self.turns))

    def job(self, model: Model) -> np.ndarray:
        """It is good while the pass keeps its arrays."""
        zone = self.schema.clock.zone
        arrays: tuple[np.ndarray | None, ...] = (
            self.turns,
            self.rows,
            self.hints,
            self.outcomes,
            self.reports,
            zone,
            model.time_weights,
        )
        arrays += self.given, self.evidence
        addresses = (0 if array is None else array.ctypes.data for array in arrays)
        return np.array([(*addresses, *self.rows.shape, self.reports.shape[1], zone.shape[1])], JOB)
