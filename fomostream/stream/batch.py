"""What goes into a stream."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fomostream.schema.cells import Records


class Batch(NamedTuple):
    """Records as a format has parsed them, with the key of each."""

    records: Records
    keys: list[str] | None
    # Why each of these records cannot be scored. Their values mean nothing.
    rejected: dict[int, str]
    # On Kafka. Other records are counted from the first that the state has seen.
    offsets: np.ndarray | None = None
    # Whether each of these incidents is a fault. They are taken before the records.
    verdicts: tuple[tuple[str, bool], ...] = ()

    @classmethod
    def of_verdicts(cls, verdicts: Iterable[tuple[str, bool]]) -> "Batch":
        return cls(Records((), np.empty((0, 0)), {}), None, {}, None, tuple(verdicts))

    def groups(self) -> dict[str, np.ndarray]:
        """The rows of each key, without the rejected."""
        if self.keys is None:
            rows = np.delete(np.arange(len(self.records.values)), list(self.rejected))
            return {"": rows} if len(rows) else {}
        groups = defaultdict(list)
        for row, key in enumerate(self.keys):
            if row not in self.rejected:
                groups[key].append(row)
        return {key: np.array(rows) for key, rows in groups.items()}
