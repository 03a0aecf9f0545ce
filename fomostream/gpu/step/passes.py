"""Send a pass to the kernels or to a GPU, whichever suits it. Importing torch waits until it is needed."""

from collections.abc import Sequence
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from fomostream.gpu.dispatch import many_table_logits
from fomostream.model.scorer import Model, Scorer
from fomostream.stream.engine import Engine
from fomostream.stream.key import Key
from fomostream.stream.passes import Pass
from fomostream.stream.step import Do

if TYPE_CHECKING:
    from fomostream.gpu.step.fleet import Fleet

# On the CPU, a record costs as much as this many more cells do, and calling its block back as much as the second.
RECORD_WORK, CALL_BACK_WORK = 6, 200
# One core takes as long to send this many records up as a tick lasts.
SENT_IN_A_TICK = 10_000

_fleets = WeakKeyDictionary[Engine, "Fleet"]()


def pass_for(engine: Engine, keys: Sequence[Key], counts: Sequence[int], rows: np.ndarray) -> Pass:
    """The records of one key come one after the other, so a GPU has nothing to do side by side."""
    if engine.model.tick_work < np.inf and len(keys) > 1 and keys[0].schema.numeric:
        return FleetPass(engine, keys, counts, rows)
    return Pass(keys, counts, rows)


class FleetPass(Pass):
    """One that may go to a GPU. If that fails, the kernels take all of it."""

    def __init__(self, engine: Engine, keys: Sequence[Key], counts: Sequence[int], rows: np.ndarray) -> None:
        self.engine, self._ticks = engine, max(counts)
        super().__init__(keys, counts, rows)

    def _turns(self) -> np.ndarray:
        """Asking a block for its address would call it back."""
        return np.array([(0, *span) for _, span in self._spans])

    def hint(self) -> None:
        """The tables of all its keys go through their layers together."""
        self._jobs = list[tuple[Scorer, np.ndarray]]()
        super().hint()
        if self._jobs:
            self.hints["table_logit"][self.hints["has_table"]] += np.concatenate(many_table_logits(self._jobs))

    def _table_logits(self, scorer: Scorer, rows: np.ndarray) -> np.ndarray:
        self._jobs.append((scorer, rows))
        return np.zeros(len(rows))

    def run(self, do: Do, rules: np.ndarray, model: Model) -> None:
        if Do.BOTH in do and self._is_worth_it(model):
            try:
                from fomostream.gpu.step.fleet import Fleet

                if self.engine not in _fleets:
                    _fleets[self.engine] = Fleet(model)
                return _fleets[self.engine].take(self, do, rules)
            except Exception as error:
                # Neither torch nor Triton has one class for a driver, a build or a memory that will not do.
                model.give_up_gpu(error)
        self.turns = super()._turns()
        super().run(do, rules, model)

    def _is_worth_it(self, model: Model) -> bool:
        # Tables and curves read their key's counters on the host, before each pass.
        if model.tick_work and (self.measured or self.schema.inputs) and self.schema.counters:
            return False
        work = len(self.rows) * (RECORD_WORK + len(self.schema.numeric))
        least = (self._ticks + len(self.rows) / SENT_IN_A_TICK) * model.tick_work
        if work < least and (fleet := _fleets.get(self.engine)):
            work += CALL_BACK_WORK * fleet.count_lent(self.keys)
        return work >= least
