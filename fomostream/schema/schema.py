"""A key's columns, and how each is read."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np

from fomostream.schema.clock import Clock, Timing
from fomostream.schema.roles import NUMERIC, USED, Role


class Tables(IntEnum):
    """The part that the table layers play. It is stored in state: never renumber."""

    NONE, BESIDE, LEADING = range(3)


@dataclass(frozen=True, eq=False)
class Schema:
    """Keys that are read alike share one, so get it from `of`. Columns are in the order of their names."""

    roles: dict[str, Role]
    zone: str | None
    day_first: bool | None  # None until a stamp has shown which comes first
    tables: Tables
    inputs: tuple[str, ...]  # the used columns that explain the others

    @staticmethod
    def of(
        roles: dict[str, Role],
        zone: str | None = None,
        day_first: bool | None = None,
        tables: Tables = Tables.NONE,
        inputs: tuple[str, ...] = (),
    ) -> "Schema":
        roles, rest = dict(sorted(roles.items())), (zone, day_first, tables, inputs)
        return _SHARED.setdefault((*roles.items(), *rest), Schema(roles, *rest))

    def with_roles(self, roles: dict[str, Role]) -> "Schema":
        return Schema.of(roles, self.zone, self.day_first, self.tables, self.inputs)

    def named(self, *roles: Role) -> tuple[str, ...]:
        return tuple(name for name, role in self.roles.items() if role in roles)

    def places(self, names: tuple[str, ...]) -> np.ndarray:
        return np.array([self.sources[name] for name in names], np.int64)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.roles)

    @cached_property
    def sources(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.roles)}

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        """A block has a COLUMN for each of these."""
        return self.named(*NUMERIC)

    @cached_property
    def used(self) -> dict[str, Role]:
        return {name: role for name, role in self.roles.items() if role in USED}

    @cached_property
    def counters(self) -> tuple[str, ...]:
        return self.named(Role.RATE)

    @cached_property
    def time(self) -> str | None:
        return next(iter(self.named(Role.TIME)), None)

    @cached_property
    def timing(self) -> Timing:
        return Timing(self.time, self.day_first, next(iter(self.named(Role.TIME_OF_DAY)), None))

    @cached_property
    def clock(self) -> Clock:
        return self.timing.clock(self.sources, self.zone)


_SHARED = WeakValueDictionary[tuple[object, ...], Schema]()
