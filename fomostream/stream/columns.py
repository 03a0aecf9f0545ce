"""Tell from the context's cells what each column is, and whether to score it."""

import re
from collections.abc import Collection, Mapping
from enum import StrEnum

import numpy as np

from fomostream.settings import Settings
from fomostream.stream.cells import TIMESTAMP, is_number, is_text

MAX_CATEGORIES = 64
# A column with fewer values than this, and in under a tenth of the rows, is too empty to judge.
ENOUGH_VALUES = 16
# Roles are judged on this many of the latest rows.
JUDGED_ROWS = 1024
# Seconds since 1970, from 2008 to 2050.
EPOCH_RANGE = (1.2e9, 2.5e9)

_TIME_NAME = re.compile(r"(?i)time|date|epoch|(^|[._ ])(ts|t|at)($|[._ ])")
_ID_NAME = re.compile(r"(?i:(^|[._ ])(id|uid|uuid|guid|idx|index|seq|serial)$)|[a-z]I[dD]$|^$|^Unnamed: ")


class Role(StrEnum):
    NUMBER = "number"
    CATEGORY = "category"
    TIMESTAMP = "timestamp"
    COUNTER = "counter"
    ID = "unique id"
    FREE_TEXT = "text with many values"
    EMPTY = "empty"
    IGNORED = "ignored"


USED = (Role.NUMBER, Role.CATEGORY)


def assign_roles(names: Mapping[str, int], context: np.ndarray, settings: Settings) -> dict[str, Role]:
    """By name, sorted, so that the order of a record's fields never matters."""
    latest = np.ascontiguousarray(context[-JUDGED_ROWS:].T)
    roles = {}
    for name in sorted(names):
        chosen = is_listed(name, settings.columns)
        if is_listed(name, settings.ignore) or (settings.columns and not chosen):
            roles[name] = Role.IGNORED
            continue
        role = _role(name, latest[names[name]])
        if role is Role.EMPTY:
            role = _role(name, context[:, names[name]])
        if chosen and role in (Role.TIMESTAMP, Role.COUNTER, Role.ID) and is_number(latest[names[name]]).any():
            role = Role.NUMBER
        roles[name] = Role.CATEGORY if chosen and role is Role.FREE_TEXT else role
    if not any(role in USED for role in roles.values()):
        # A counter that is all there is must be the measurement.
        roles |= {name: Role.NUMBER for name, role in roles.items() if role is Role.COUNTER}
    return roles


def is_listed(name: str, listed: tuple[str, ...]) -> bool:
    """Listing a nested object lists all that is in it."""
    return name in listed or any(name[: dot.start()] in listed for dot in re.finditer(r"\.", name))


def listing(items: Collection[str], most: int = 30) -> str:
    return ", ".join(list(items)[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def describe_roles(roles: Mapping[str, Role]) -> str:
    shown = {name: f"{name or '(unnamed)'} ({role})".removesuffix(" (number)") for name, role in roles.items()}
    used = [shown[name] for name, role in roles.items() if role in USED]
    unused = [shown[name] for name, role in roles.items() if role not in USED]
    return f"using {listing(used) or 'no column'}" + (f"; not using {listing(unused)}" if unused else "")


def _role(name: str, cells: np.ndarray) -> Role:
    present = cells[~np.isnan(cells)]
    if len(present) < min(ENOUGH_VALUES, len(cells) / 10):
        return Role.EMPTY
    numbers = present[is_number(present)]
    if len(numbers) < 0.9 * len(present):
        if np.mean(present == TIMESTAMP) > 0.5:
            return Role.TIMESTAMP
        distinct = len(np.unique(present))
        if distinct <= min(MAX_CATEGORIES, max(2, len(present) / 3)):
            return Role.CATEGORY
        if np.mean(is_text(present)) > 0.5:
            return Role.ID if distinct > 0.95 * len(present) else Role.FREE_TEXT
    return _numeric_role(name, numbers)


def _numeric_role(name: str, numbers: np.ndarray) -> Role:
    if len(numbers) < 4:
        return Role.NUMBER
    steps = np.diff(numbers)
    # Clocks and counters may restart now and then, and may run backwards in an export.
    rising, falling = np.count_nonzero(steps > 0) / len(steps), np.count_nonzero(steps < 0) / len(steps)
    middle = numbers[len(numbers) // 2]
    if any(EPOCH_RANGE[0] < middle / 1000**unit < EPOCH_RANGE[1] for unit in range(4)):
        drifts = np.ptp(numbers) > 0 and np.corrcoef(numbers - middle, np.arange(len(numbers)))[0, 1] > 0.98
        if _TIME_NAME.search(name) or drifts or (min(rising, falling) < 0.02 and np.ptp(numbers) > 0):
            return Role.TIMESTAMP
    if min(rising, falling) < 0.02:
        whole = np.array_equal(numbers, numbers.round())
        moves = steps[steps != 0]
        even = len(moves) > 2 and np.mean(np.isclose(moves, np.median(moves), rtol=0.02, atol=0)) > 0.9
        if (max(rising, falling) > 0.95 and (whole or even)) or (_TIME_NAME.search(name) and len(moves) > 2):
            return Role.COUNTER
    if _ID_NAME.search(name) and np.array_equal(numbers, numbers.round()):
        return Role.ID if len(np.unique(numbers)) > 0.9 * len(numbers) else Role.NUMBER
    return Role.NUMBER
