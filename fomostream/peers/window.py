"""The fleet's records since its keys were last compared, and what they come to for each key."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fomostream.paging.outliers import Scored
from fomostream.schema.cells import in_columns, is_number, unfolded
from fomostream.schema.inference import measured
from fomostream.schema.roles import Role
from fomostream.schema.schema import Schema
from fomostream.signals.curves import Curves

# A row is kept after its key's number, its position and its time.
LEADING = 3
# It takes this many changes from one record to the next to tell a key's noise.
FEWEST_CHANGES = 12
# Numbers are clipped to this, so that no square overflows.
LARGEST = 1e100
# Curves take memory for each term of each cell, so they get this many cells at a time.
CELLS_AT_ONCE = 2**15


def compared(schema: Schema) -> tuple[str, ...]:
    """An angle has no mean."""
    return tuple(name for name in schema.named(Role.NUMBER, Role.RATE) if name not in schema.inputs)


class Summaries(NamedTuple):
    """Shapes: k keys, in the order of their names, and c compared columns. NaN is unknown."""

    names: list[str]
    first: np.ndarray  # (k, 2): the position and the time of each one's first record
    last: np.ndarray
    means: np.ndarray  # (k, c)
    levels: np.ndarray  # the mean of what the inputs leave unexplained, over the room that they give it
    noises: np.ndarray  # (2, k, c): as a standard deviation, without that room and with it


@dataclass
class Window:
    """Rows have the columns of `schema`, and nothing is kept while there is none."""

    schema: Schema | None = None
    numbers: dict[str, int] = field(default_factory=dict)
    parts: list[np.ndarray] = field(default_factory=list)

    def add(self, scored: Scored, groups: Mapping[str, np.ndarray]) -> None:
        """Those of these rows that were scored, and not in a planned window."""
        if self.schema and groups:
            numbers = [self.numbers.setdefault(name, len(self.numbers)) for name in groups]
            rows, owners = np.concatenate([*groups.values()]), np.repeat(numbers, [*map(len, groups.values())])
            (names, values, _), results = scored.records, scored.results
            cells = in_columns(values[rows], names, self.schema.names)
            part = np.column_stack([owners, scored.positions[rows], results.instants[rows], cells])
            self.parts.append(part[~(np.isnan(results.scores[rows]) | results.planned[rows])])

    def drop(self, names: list[str]) -> None:
        if numbers := [self.numbers[name] for name in names if name in self.numbers]:
            self.parts = [(rows := self.rows())[~np.isin(rows[:, 0], numbers)]]

    def rows(self) -> np.ndarray:
        return np.concatenate([np.empty((0, LEADING + len(self.schema.names if self.schema else ()))), *self.parts])

    def summarise(self, curves: Curves | None) -> Summaries | None:
        """Nothing in it depends on how the rows were batched."""
        if not (self.schema and len(rows := self.rows())):
            return None
        names = sorted(self.numbers)
        ranks = np.argsort([self.numbers[name] for name in names])[rows[:, 0].astype(int)]
        rows = rows[ranks.argsort(kind="stable")]
        present, counts = np.unique(ranks, return_counts=True)
        starts, cells = counts.cumsum() - counts, rows[:, LEADING:].copy()
        for own in np.split(cells, starts[1:]) if self.schema.counters else ():
            own[:] = measured(self.schema, own)
        values, errors, room = _errors(self.schema, cells, curves)
        noises = []
        for each in errors, errors / room:
            changes = np.abs(np.diff(each, axis=0, prepend=np.nan))
            changes[starts] = np.nan
            noises.append(_means(changes, starts, FEWEST_CHANGES) * np.sqrt(np.pi) / 2)
        return Summaries(
            [names[rank] for rank in present.tolist()],
            rows[starts, 1:LEADING],
            rows[starts + counts - 1, 1:LEADING],
            _means(values, starts),
            _means(errors / room, starts),
            np.array(noises),
        )


def _errors(schema: Schema, rows: np.ndarray, curves: Curves | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of the compared columns: their values, those less what the inputs expect, and the room that these give."""
    cells = in_columns(rows, schema.names, compared(schema))
    values = np.where(is_number(cells), unfolded(cells, 1, LARGEST), np.nan)
    if curves is None:
        return values, values, np.ones(1)
    parts = np.array_split(in_columns(rows, schema.names, tuple(schema.used)), rows.size // CELLS_AT_ONCE + 1)
    given = np.concatenate([curves.given(part, len(schema.numeric)) for part in parts])
    expected, room, _ = given[:, np.isin(schema.numeric, compared(schema))].transpose(2, 0, 1)
    return values, values - expected.clip(-LARGEST, LARGEST), np.maximum(room, 1)


def _means(numbers: np.ndarray, starts: np.ndarray, fewest: int = 1) -> np.ndarray:
    counts = np.add.reduceat(~np.isnan(numbers), starts, dtype=int)
    return np.add.reduceat(np.nan_to_num(numbers), starts) / np.where(counts >= fewest, counts, np.nan)
