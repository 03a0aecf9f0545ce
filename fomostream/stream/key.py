"""All that is kept of one key."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fomostream.block.slab import Block
from fomostream.schema.cells import MAX_COLUMNS, Records, in_columns, is_text
from fomostream.schema.inference import measured
from fomostream.schema.roles import ENOUGH_VALUES, Role
from fomostream.schema.schema import Schema
from fomostream.schema.stamps import could_swap
from fomostream.settings import WARMUP
from fomostream.signals.curves import Curves
from fomostream.stream.tables import Table
from fomostream.stream.verdicts import Verdicts

# A new column is judged this many records after it is first held.
NEWCOMER_RECORDS = 64
# A stream's records repeat by themselves if some of this many of its latest do.
DISTINCT_ROWS = 256


@dataclass(slots=True, eq=False)
class Key:
    """Its block, and what cannot be a number in that."""

    schema: Schema
    block: Block
    labels: dict[float, str] = field(default_factory=dict)  # the text behind each code in the ring
    newcomers: dict[str, int] = field(default_factory=dict)  # how many values each column has had that is not held yet
    verdicts: Verdicts = field(default_factory=Verdicts)
    table: Table | None = None
    judged: int = 0  # its count of records at its last review
    curves: Curves | None = None
    # Another model, format or way of reading made its block. It is replayed before the next record.
    is_stale: bool = False
    # The end of the last planned window that it has passed, and how many records it has been followed for since.
    planned: tuple[float, int] = (-1e18, 2**31)

    @property
    def until_review(self) -> int:
        head = self.block.counts
        return int(head["next_review"]) - int(head["records"])

    @property
    def is_due(self) -> bool:
        return self.is_stale or self.until_review <= 0

    @property
    def is_warm(self) -> bool:
        return bool(self.block.counts["is_warm"])

    @property
    def context_rows(self) -> int:
        """0 in warm-up."""
        head = self.block.counts
        return int(min(min(head["written"], head["capacity"]) - head["held"], head["context_size"]) * head["is_warm"])

    @property
    def doubt(self) -> str | None:
        """What to tell the user, if the order of day and month is open."""
        if (time := self.schema.time) is None or self.schema.day_first is not None:
            return None
        is_open = could_swap(self.block.cells[self.block.places(), self.schema.sources[time]]).any()
        return (
            f"the dates in {time} could have the day or the month first. Until one shows, it is the month."
            if is_open
            else None
        )

    def align(self, records: Records) -> np.ndarray:
        """Their values in this key's columns."""
        return in_columns(records.values, records.names, self.schema.names)

    def measure(self, rows: np.ndarray) -> np.ndarray:
        """The used columns of rows that come next, with a rate for each counter. The key does not change."""
        if (schema := self.schema).counters:
            columns = self.block.columns
            rows = measured(
                schema, rows, np.array([self.block.head["clock"]]), columns["counter"][columns["is_counter"]]
            )
        return in_columns(rows, schema.names, tuple(schema.used))

    def meet_columns(self, records: Records, at_once: bool = False) -> None:
        """Before a record is committed. A late column costs a cell in each row, so it must keep coming."""
        head, roles, added = self.block.head, self.schema.roles, []
        for name, is_present in zip(records.names, ~np.isnan(records.values).all(axis=0), strict=True):
            if is_present and name not in roles:
                if (
                    (count := self.newcomers.pop(name, 0) + 1) < ENOUGH_VALUES
                    and head["records"] >= WARMUP
                    and not at_once
                ):
                    self.newcomers[name] = count
                else:
                    added.append(name)
        if added := sorted(added)[: MAX_COLUMNS - len(roles)]:
            if self.judged:
                head["next_review"] = min(head["next_review"], head["records"] + NEWCOMER_RECORDS)
            self.take_schema(self.schema.with_roles(roles | dict.fromkeys(added, Role.EMPTY)))

    def take_schema(self, schema: Schema) -> None:
        """One with the same numeric columns. If it has other columns, the key moves to another slab."""
        if schema.names != self.schema.names:
            self.block = self.block.rearranged(
                np.array([self.schema.sources.get(name, -1) for name in schema.names], int)
            )
        self.schema = schema

    def has_had(self, record: Records) -> bool:
        """Whether this record is a copy of an earlier one, in a stream whose records do not repeat by themselves."""
        row, rows = self.align(record)[0], self.block.rows()[0]
        if np.isnan(row).all():
            return False
        alike = rows[rows[:, (first := np.isnan(row).argmin())] == row[first]]
        if not ((alike == row) | (np.isnan(alike) & np.isnan(row))).all(axis=1).any():
            return False
        latest = rows[-DISTINCT_ROWS:]
        return len(np.unique(np.nan_to_num(latest), axis=0)) > 0.95 * max(len(latest), DISTINCT_ROWS // 8)


def note_labels(keys: Sequence[Key], owners: np.ndarray, rows: np.ndarray, labels: dict[float, str]) -> None:
    """Give each key the text in its rows. `owners` has the key of each."""
    texts = np.nonzero(is_text(rows))
    for owner, code in set(zip(owners[texts[0]].tolist(), rows[texts].tolist(), strict=True)):
        keys[owner].labels[code] = labels[code]
