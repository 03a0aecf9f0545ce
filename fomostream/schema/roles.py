"""Tell from the context's cells what each column is, and whether to score it."""

import re
from collections.abc import Collection, Mapping
from enum import StrEnum

import numpy as np

from fomostream.schema.cells import is_number, is_text, run_lengths
from fomostream.schema.interpolation import is_interpolated
from fomostream.schema.stamps import is_stamp
from fomostream.settings import Settings

MAX_CATEGORIES = 64
# A column with fewer values than this, and in under a tenth of the rows, is too empty to judge.
ENOUGH_VALUES = 16
# Chance does not bring this many numbers in a row to a column of text.
UNBROKEN_NUMBERS = 48
# Roles are judged on this many of the latest rows.
JUDGED_ROWS = 1024
# Seconds since 1970, from 2008 to 2050.
EPOCH_RANGE = (1.2e9, 2.5e9)

# A record may be this many seconds later than the one after it, and its stamp still be a time.
LATEST_SECONDS = 600

# A name alone decides nothing. These settle it where a column behaves as a measurement and as a time or an id could.
TIME_NAME = re.compile(r"(?i)(^|[._ ])((up|date)?time(stamp)?|date|epoch|elapsed|ts|t|at)($|[._ ])")
ID_NAME = re.compile(r"(?i:(^|[._ ])(id|uid|uuid|guid|idx|index|seq|serial)$)|[a-z]I[dD]$|^$|^Unnamed: ")


class Role(StrEnum):
    """What a column is. Its value is how a run names it on stderr."""

    NUMBER = "number"
    ANGLE = "angle"
    RATE = "counter, by its rate"
    CATEGORY = "category"
    TIME = "the time"
    TIME_OF_DAY = "the time of day"
    TIMESTAMP = "timestamp"
    COUNTER = "counter"
    ID = "unique id"
    FREE_TEXT = "text with many values"
    EMPTY = "empty"
    IGNORED = "ignored"


NUMERIC = (Role.NUMBER, Role.ANGLE, Role.RATE)
USED = (*NUMERIC, Role.CATEGORY)
CLOCK = (Role.TIME, Role.TIME_OF_DAY)


def assign_roles(
    names: Mapping[str, int], context: np.ndarray, settings: Settings, settled: Mapping[str, Role]
) -> dict[str, Role]:
    """By name, sorted, so that the order of a record's fields never matters. Some are `settled` already."""
    latest = np.ascontiguousarray(context[-JUDGED_ROWS:].T)
    roles = {}
    for name in sorted(names):
        chosen = is_listed(name, settings.columns + settings.inputs)
        if name in settled or not is_wanted(name, settings):
            roles[name] = settled.get(name, Role.IGNORED)
            continue
        role = _role(name, latest[names[name]])
        if role is Role.EMPTY:
            role = _role(name, context[:, names[name]])
        elif role in (Role.CATEGORY, Role.FREE_TEXT, Role.ID) and _is_in_outage(name, context[:, names[name]]):
            role = Role.NUMBER
        if chosen and role in (Role.TIMESTAMP, Role.COUNTER, Role.ID) and is_number(latest[names[name]]).any():
            role = Role.NUMBER
        roles[name] = Role.CATEGORY if chosen and role is Role.FREE_TEXT else role
    if not any(role in USED for role in roles.values()):
        # A counter that is all there is must be the measurement.
        roles |= {name: Role.NUMBER for name, role in roles.items() if role is Role.COUNTER}
    return roles


def is_wanted(name: str, settings: Settings) -> bool:
    chosen = settings.columns and settings.columns + settings.inputs
    return not is_listed(name, settings.ignore) and (not chosen or is_listed(name, chosen))


def is_listed(name: str, listed: tuple[str, ...]) -> bool:
    """Listing a nested object lists all that is in it."""
    return bool(listed) and (name in listed or any(name[: dot.start()] in listed for dot in re.finditer(r"\.", name)))


def listing(items: Collection[str], most: int = 30) -> str:
    return ", ".join(list(items)[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def describe_roles(roles: Mapping[str, Role]) -> str:
    shown = {name: f"{name or '(unnamed)'} ({role})".removesuffix(" (number)") for name, role in roles.items()}
    used = [shown[name] for name, role in roles.items() if role in (*USED, *CLOCK)]
    unused = [shown[name] for name, role in roles.items() if role not in (*USED, *CLOCK)]
    return f"using {listing(used) or 'no column'}" + (f"; not using {listing(unused)}" if unused else "")


def _role(name: str, cells: np.ndarray) -> Role:
    present = cells[~np.isnan(cells)]
    if len(present) < min(ENOUGH_VALUES, len(cells) / 10):
        return Role.EMPTY
    numbers = present[is_number(present)]
    if len(numbers) < 0.9 * len(present):
        if np.mean(is_stamp(present)) > 0.5:
            return Role.TIMESTAMP
        distinct = len(np.unique(present))
        if distinct <= min(MAX_CATEGORIES, max(2, len(present) / 3)):
            return Role.CATEGORY
        if np.mean(is_text(present)) > 0.5:
            return Role.ID if distinct > 0.95 * len(present) else Role.FREE_TEXT
    return _numeric_role(name, numbers)


def _is_in_outage(name: str, cells: np.ndarray) -> bool:
    """Whether it is a measurement for which text has stood in for a while."""
    numbers = is_number(cells)
    return bool(
        is_text(cells).any()
        and run_lengths(numbers).max() >= UNBROKEN_NUMBERS
        and len(np.unique(cells[numbers])) > ENOUGH_VALUES
        and _numeric_role(name, cells[numbers][-JUDGED_ROWS:]) is Role.NUMBER
    )


def _numeric_role(name: str, numbers: np.ndarray) -> Role:
    if len(numbers) < 4:
        return Role.NUMBER
    steps = np.diff(numbers)
    # Clocks and counters may restart now and then, and may run backwards in an export.
    rising, falling = np.count_nonzero(steps > 0) / len(steps), np.count_nonzero(steps < 0) / len(steps)
    one_way = bool(min(rising, falling) < 0.02)
    if is_epoch_clock(name, numbers):
        return Role.TIMESTAMP
    steady = max(rising, falling) > 0.95 and (
        are_even(steps) or (_are_whole(numbers) and not is_interpolated(name, numbers))
    )
    # Time since a start never goes back. A count of timeouts does, however seldom it moves.
    elapsed = (
        TIME_NAME.search(name) and min(rising, falling) < 0.1 * max(rising, falling) and np.count_nonzero(steps) > 2
    )
    if one_way and (steady or elapsed):
        return Role.COUNTER
    return Role.ID if ID_NAME.search(name) and _could_be_ids(numbers) else Role.NUMBER


def is_epoch_clock(name: str, numbers: np.ndarray) -> bool:
    """Seconds to nanoseconds since 1970 that move on, but for records that are a little late."""
    middle = numbers[len(numbers) // 2] if len(numbers) >= 4 else 0
    second = next((1000**unit for unit in range(4) if EPOCH_RANGE[0] < middle / 1000**unit < EPOCH_RANGE[1]), None)
    if second is None:
        return False
    # A few absurd stamps do not make it something else.
    sane = (numbers > EPOCH_RANGE[0] * second) & (numbers < EPOCH_RANGE[1] * second)
    numbers = numbers[sane] if sane.mean() > 0.95 else numbers
    if not (steps := np.diff(numbers)).any():
        return bool(TIME_NAME.search(name))
    if min(np.mean(steps > 0), np.mean(steps < 0)) < 0.02:
        # Many records may share a stamp. A heap that grows now and then does so in uneven leaps.
        return (
            np.mean(steps != 0) > 0.5
            or are_even(steps)
            or np.median(np.abs(steps[steps != 0])) <= LATEST_SECONDS * second
        )
    moves_on = np.corrcoef(numbers - middle, np.arange(len(numbers)))[0, 1] > 0.98
    return moves_on and np.median(steps[steps < 0]) >= -LATEST_SECONDS * second


def _are_whole(numbers: np.ndarray) -> bool:
    return np.array_equal(numbers, numbers.round())


def are_even(steps: np.ndarray) -> bool:
    moves = steps[steps != 0]
    return len(moves) > 2 and np.mean(np.isclose(moves, np.median(moves), rtol=0.02, atol=0)) > 0.9


def _could_be_ids(numbers: np.ndarray) -> bool:
    """Distinct, and spread evenly or handed out in order. A measurement bunches up, or moves smoothly."""
    if not (_are_whole(numbers) and len(np.unique(numbers)) > 0.9 * len(numbers)):
        return False
    low, lower, upper, high = np.quantile(numbers, [0.01, 0.25, 0.75, 0.99])
    in_order, smooth = (np.corrcoef(numbers[1:], other)[0, 1] for other in (np.arange(1, len(numbers)), numbers[:-1]))
    return in_order > 0.98 or (upper - lower > 0.4 * (high - low) and smooth < 0.5)
