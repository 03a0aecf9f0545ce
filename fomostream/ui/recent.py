"""A run's latest records, in a fixed space. They stand in for those that a key's ring does not take.

A pinned ring takes none, and any ring takes only so many of one fault.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from fomostream.schema.cells import Records, in_columns
from fomostream.stream.batch import Batch
from fomostream.stream.results import Results
from fomostream.ui.census import Place

MOST_BYTES = 2**24
# What a batch counts for beside its cells. It also bounds how many there are to look through.
BATCH_BYTES = 2**12


class Kept(NamedTuple):
    """A batch, with the hash of each record's key. That of a rejected one is -1, which no hash is."""

    partition: int | None
    records: Records
    hashes: np.ndarray

    @property
    def size(self) -> int:
        return BATCH_BYTES + self.records.values.nbytes + self.hashes.nbytes


class Recent:
    """Written by the main loop. What it has kept never changes, so a copy of `batches` can be read at leisure."""

    def __init__(self) -> None:
        self.batches, self.size = deque[Kept](), 0

    def add(self, partition: int | None, batch: Batch, results: Results) -> None:
        if not (count := len(batch.records.values)):
            return
        hashes = np.fromiter(map(hash, batch.keys), np.int64, count) if batch.keys else np.full(count, hash(""))
        hashes[list(results.rejected)] = -1
        self.batches.append(kept := Kept(partition, batch.records._replace(labels={}), hashes))
        self.size += kept.size
        while self.size > MOST_BYTES:
            self.size -= self.batches.popleft().size


def latest_rows(batches: list[Kept], place: Place, names: tuple[str, ...], most: int) -> np.ndarray:
    """Of one key, in these columns, oldest first."""
    parts, wanted = [np.empty((0, len(names)))], hash(place.name)
    for partition, records, hashes in reversed(batches):
        if most <= 0:
            break
        if partition == place.partition and len(rows := (hashes == wanted).nonzero()[0][-most:]):
            parts.append(in_columns(records.values[rows], records.names, names))
            most -= len(rows)
    return np.concatenate(parts[::-1])
