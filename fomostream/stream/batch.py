"""What goes into a stream."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

import numpy as np

from fomostream.incident import Judgement
from fomostream.schema.cells import Records
from fomostream.stream.plans import Plans


class Batch(NamedTuple):
    """Records as a format has parsed them, with the key of each."""

    records: Records
    keys: list[str] | None
    # Why each of these records cannot be scored. Their values mean nothing.
    rejected: dict[int, str]
    # On Kafka. Other records are counted from the first that the state has seen.
    offsets: np.ndarray | None = None
    # On these incidents. They are taken before the records.
    verdicts: tuple[tuple[str, Judgement], ...] = ()
    # Those in force from this batch on. With None, they stay as they were.
    plans: Plans | None = None

    @classmethod
    def of_verdicts(cls, verdicts: Iterable[tuple[str, Judgement]]) -> "Batch":
        return cls(Records((), np.empty((0, 0)), {}), None, {}, None, tuple(verdicts))

    def groups(self) -> dict[str, np.ndarray]:
        """The rows of each key, without the rejected. Keys are in the order of their first rows."""
        rows, keys = np.arange(len(self.records.values)), self.keys
        if self.rejected:
            rows = np.delete(rows, list(self.rejected))
            keys = keys and [keys[row] for row in rows.tolist()]
        if not keys or len(keys) == 1:
            return {keys[0] if keys else "": rows} if len(rows) else {}
        numbers = defaultdict[str, int](count().__next__)
        codes = np.fromiter(map(numbers.__getitem__, keys), np.intp, len(keys))
        # Narrow integers get a radix sort.
        rows = rows[codes.astype(np.min_scalar_type(len(numbers))).argsort(kind="stable")]
        ends = np.bincount(codes).cumsum().tolist()
        return {key: rows[start:end] for key, start, end in zip(numbers, [0, *ends], ends, strict=False)}
