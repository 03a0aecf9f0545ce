"""The slabs of one engine's keys. There are more of them as more keys come, so no block ever moves."""

import logging
import threading
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import cast

import numpy as np

from fomostream.gpu.step.loans import Lent, Loans
from fomostream.gpu.step.slab import Slab
from fomostream.model.scorer import Model
from fomostream.stream.key import Key
from fomostream.stream.passes import Pass
from fomostream.stream.step import Do

log = logging.getLogger(__name__)


class Fleet:
    """One thread uses it at a time."""

    def __init__(self, model: Model) -> None:
        self.model, self._lock = model, threading.RLock()
        self._by_shape = defaultdict[Hashable, list[Loans]](list)

    def take(self, done: Pass, do: Do, rules: np.ndarray) -> None:
        """All of the pass. If this raises, it has taken none of it, and every block is back with its key."""
        with self._lock:
            stops = done.turns[:, 2].copy()
            try:
                placed = self._lend(done).items()
                taken = {loans: loans.take(done, turns, slots, do, rules) for loans, (turns, slots) in placed}
            except BaseException:
                done.turns[:, 2] = stops
                for slabs in self._by_shape.values():
                    for loans in slabs:
                        loans.write_off()
                self._by_shape.clear()
                raise
            for loans, entries in taken.items():
                loans.note(entries)
            for loans in taken:
                loans.catch_up()

    def count_lent(self, keys: Sequence[Key]) -> int:
        return sum(isinstance(key.block, Lent) and key.block.loans is not None for key in keys)

    def _lend(self, done: Pass) -> dict[Loans, np.ndarray]:
        """For each slab that has keys of the pass: their turns, and their slots."""
        if not self._by_shape:
            log.info(f"the GPU is taking a fleet's records, {len(done.keys):,} keys at a time")
        shape = done.rows.shape[1], len(done.schema.numeric), done.schema.zone, bool(done.schema.inputs)
        slabs, newcomers = self._by_shape[shape], list[Key]()
        for key in done.keys:
            if not isinstance(block := key.block, Lent):
                newcomers.append(key)
            elif block.loans not in slabs:
                newcomers.append(key)
                if block.loans:
                    block.loans.call_back(block)
        slabs[:], waiting = [loans for loans in slabs if not loans.is_lost], cast(Sequence[Key], newcomers)
        for loans in slabs:
            waiting = loans.lend(waiting)
        while waiting:
            wanted = max(len(waiting), sum(loans.slab.size for loans in slabs))
            slab = Slab(waiting[0].block, wanted, done.schema, self.model)
            slabs.append(Loans(slab, self.model, self._lock))
            waiting = slabs[-1].lend(waiting)
        placed = defaultdict(list)
        for turn, key in enumerate(done.keys):
            lent = cast(Lent, key.block)
            placed[cast(Loans, lent.loans)].append((turn, lent.slot))
        return {loans: np.array(own).T for loans, own in placed.items()}
