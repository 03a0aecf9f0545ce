"""Every key's name and how far its warm-up has come, at one moment, so that no page has to look at every key."""

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from fomostream.io.viewer import Held
from fomostream.settings import WARMUP, Span
from fomostream.stream.key import Key

# A warm-up goes on until there is a column to score, so it is never shown as done.
NEARLY = 0.99


class Place(NamedTuple):
    """A key. On Kafka, one name may turn up in several partitions."""

    name: str
    partition: int | None


class Names:
    """In order, and as one text that is searched at the speed of memory."""

    def __init__(self, names: list[str], partitions: list[int | None]) -> None:
        self._names, self._partitions = names, partitions
        folded = [name.casefold() for name in names]
        self._text = "\0".join(folded)
        self._starts = np.r_[0, np.cumsum(np.fromiter(map(len, folded), int, len(folded)) + 1)]

    def __len__(self) -> int:
        return len(self._names)

    def containing(self, text: str, first: int = 0) -> Iterator[tuple[int, Place]]:
        """In either case, from the one with the index `first` on, and each with its index."""
        index, text = first, text.casefold()
        while index < len(self) and (at := self._text.find(text, self._starts[index])) >= 0:
            index = int(self._starts.searchsorted(at, "right")) - 1
            if at + len(text) < self._starts[index + 1]:
                yield index, Place(self._names[index], self._partitions[index])
            index += 1


class Census:
    """The main loop takes it, between batches. It does not change."""

    def __init__(self, held: Held) -> None:
        names, warming = list[str](), list[str]()
        partitions, warming_partitions = list[int | None](), list[int | None]()
        # By partition, for each key in warm-up: the share of that which is behind it.
        self._progress: dict[int | None, dict[str, float]] = {}
        for partition, streams in held.items():
            own, keys, warmup = sorted(streams.keys), streams.keys, streams.settings.warmup
            progress = {name: _progress(key, warmup) for name in own if not (key := keys[name]).is_warm}
            self._progress[partition] = progress
            names += own
            partitions += [partition] * len(own)
            warming += progress
            warming_partitions += [partition] * len(progress)
        self.keys, self.warming = Names(names, partitions), Names(warming, warming_partitions)
        self.mean_progress = sum(sum(each.values()) for each in self._progress.values()) / max(len(warming), 1)

    def progress(self, place: Place) -> float | None:
        """None once it is warm."""
        return self._progress.get(place.partition, {}).get(place.name)


def _progress(key: Key, warmup: Span) -> float:
    """A block that is on a GPU stays there: its pace is read from the copy at home."""
    if isinstance(warmup, timedelta):
        head = getattr(key.block, "home", key.block).head
        pace = float(head["clock"]["pace"]) if head["has_clock"] else 0
        warmup = round(warmup.total_seconds() / pace) if pace > 0 else WARMUP
    return min(int(key.block.counts["records"]) / max(warmup, 1), NEARLY)
