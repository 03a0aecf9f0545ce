"""Work out a key's schema from the rows in its ring."""

import numpy as np

from fomostream.evidence import CONSTANT_SCALE, SMALLEST
from fomostream.schema.angles import is_angle
from fomostream.schema.cells import is_number, unfolded
from fomostream.schema.counters import fit_counters, to_rates
from fomostream.schema.features import category_values
from fomostream.schema.roles import ENOUGH_VALUES, JUDGED_ROWS, USED, Role, assign_roles, is_listed
from fomostream.schema.schema import Schema, Tables
from fomostream.schema.timing import find_counters, find_time
from fomostream.settings import Settings

# Up to this many columns are given time to gather enough values. More than that are a stray record's.
SPARE_COLUMNS = 64
# Rows have an order from the first of these autocorrelations on, in standard errors, and until it is under the second.
ORDERED, UNORDERED = 5.0, 3.5
# With fewer rows than this, they are taken to have one.
FEWEST_FOR_ORDER = 128
FEWEST_RETURNS = 12
# Modes are further apart than this share of a column's range. With fewer switches than the second, it has only shifted.
MODE_GAP, FEWEST_SWITCHES = 0.3, 5


def infer_schema(
    before: Schema, rows: np.ndarray, admitted: np.ndarray, settings: Settings, is_seasonal: bool
) -> Schema:
    """The rows have the columns of the schema `before`. The new one lacks those that have left."""
    names = {
        name: source
        for (name, source), is_kept in zip(before.sources.items(), _kept(rows, admitted), strict=True)
        if is_kept
    }
    timing = find_time(names, rows, settings, before.timing)
    clock = timing.clock(names, settings.timezone)
    settled = dict.fromkeys(find_counters(names, rows, settings, clock, before.counters), Role.RATE)
    context = rows if admitted.all() else rows[admitted]
    timed = {timing.column: Role.TIME, timing.time_of_day: Role.TIME_OF_DAY}
    roles = assign_roles(names, context, settings, settled | {name: timed[name] for name in names if name in timed})

    judged = {name: role for name, role in roles.items() if role in USED and not is_listed(name, settings.inputs)}
    inputs = tuple(name for name, role in roles.items() if role in USED and name not in judged)
    if not judged:
        roles, inputs = roles | dict.fromkeys(inputs, Role.IGNORED), ()
    for name, role in () if inputs else judged.items():
        # The first crossing of an angle's seam looks like a fault, so it is among the rows that were held out.
        if role is Role.NUMBER and (
            before.roles[name] is Role.ANGLE or is_angle(name, rows[-JUDGED_ROWS:, names[name]])
        ):
            roles[name] = Role.ANGLE

    latest = context[-JUDGED_ROWS:]
    numbers = [names[name] for name, role in judged.items() if role is Role.NUMBER]
    categories = category_values(context[:, [names[name] for name, role in judged.items() if role is Role.CATEGORY]])
    tables = Tables.BESIDE if (categories != categories[:1]).any() else Tables.NONE
    if len(numbers) > 1 and (before.tables is Tables.BESIDE or _has_modes(context[:, numbers])):
        tables = Tables.BESIDE
    if settings.temporal == "off" or not (numbers or settled):
        tables = Tables.LEADING
    elif len(numbers) > 1 and len(latest) >= FEWEST_FOR_ORDER and not (is_seasonal or settled):
        was_ordered = before.tables is not Tables.LEADING and before.numeric
        if _autocorrelation(latest[:, numbers]) < (UNORDERED if was_ordered else ORDERED):
            tables = Tables.LEADING
    return Schema.of(roles, settings.timezone, timing.day_first, tables, inputs)


def measured(
    schema: Schema, rows: np.ndarray, clocks: np.ndarray | None = None, counters: np.ndarray | None = None
) -> np.ndarray:
    """The rows, with a rate for each counter. They are the stream's first, unless its clock and counters are given."""
    if not schema.counters:
        return rows
    places, rows = schema.places(schema.counters), rows.copy()
    cells, clocks = rows[:, places].copy("C"), schema.clock.wound(rows) if clocks is None else clocks.copy()
    counters = fit_counters(cells, clocks["step"].item()) if counters is None else counters.copy()
    to_rates(clocks, counters, np.full(len(rows), schema.clock.cells(rows)), schema.clock.zone, cells)
    rows[:, places] = cells
    return rows


def units_of(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of these (records, columns): its median, and how far from that most of its numbers are within."""
    present = is_number(cells)
    # Halved, so that no difference overflows.
    halves, last = np.where(present, unfolded(cells, 2, np.inf), np.nan), np.count_nonzero(present, axis=0)[None] - 1
    origin = np.nan_to_num(np.take_along_axis(np.sort(halves, axis=0), last // 2, 0)[0])
    usual, most = np.take_along_axis(np.sort(np.abs(halves - origin), axis=0), np.r_[last - last // 8, last], 0)
    constant = CONSTANT_SCALE * np.where(np.abs(origin) > SMALLEST, np.abs(origin), 1)
    return 2 * origin, 2 * np.where(usual > 0, usual, np.where(most > 0, most, constant)).clip(1e-307, 8e307)


def reports_on_change(rows: np.ndarray) -> bool:
    """Whether the latest rows often go back to the one before the last, but hardly ever repeat the last."""
    latest = rows[-JUDGED_ROWS:]
    repeats, returns = (np.count_nonzero((latest[lag:] == latest[:-lag]).all(axis=1)) for lag in (1, 2))
    return bool(returns >= FEWEST_RETURNS * (1 + 2 * repeats))


def _has_modes(cells: np.ndarray) -> bool:
    """Whether most measurements go to and fro between a few levels. No line says which of those go together."""
    sample = np.where(is_number(cells), cells, np.nan)[:: len(cells) // FEWEST_FOR_ORDER + 1] / 2
    inner = np.sort(sample, axis=0)[len(sample) // 20 : len(sample) - len(sample) // 20]
    if len(gaps := np.diff(inner, axis=0)) < ENOUGH_VALUES:
        return False
    is_above = sample > np.take_along_axis(inner, gaps.argmax(axis=0)[None], 0)
    is_split = gaps.max(axis=0) > MODE_GAP * (inner[-1] - inner[0])
    is_split &= np.count_nonzero(np.diff(is_above, axis=0), axis=0) >= FEWEST_SWITCHES
    split = np.count_nonzero(is_split & (np.count_nonzero(gaps, axis=0) > ENOUGH_VALUES))
    return bool(split >= max(cells.shape[1] / 2, 2))


def _kept(rows: np.ndarray, admitted: np.ndarray) -> np.ndarray:
    """Not those that have held no value since the context began, nor any crowd of rare ones."""
    kept = ~np.isnan(rows[-1])
    counts = np.count_nonzero(~np.isnan(rows[admitted.argmax() :, ~kept]), axis=0)
    is_rare = counts < min(ENOUGH_VALUES, len(rows) / 10)
    kept[~kept] = ~is_rare if np.count_nonzero(is_rare) > SPARE_COLUMNS else counts > 0
    return kept


def _autocorrelation(cells: np.ndarray) -> float:
    """The greatest of any column at a lag of 1 or 2, in standard errors. Values are squashed, so none decides it."""
    origin, unit = units_of(cells[:: len(cells) // FEWEST_FOR_ORDER])
    with np.errstate(over="ignore"):
        squashed = ((np.where(is_number(cells), unfolded(cells, 1, np.inf), origin) - origin) / unit).clip(-1.5, 1.5)
    squashed -= squashed.mean(axis=0)
    products = [np.einsum("ij,ij->j", squashed[lag:], squashed[: len(cells) - lag]) / len(cells) for lag in range(3)]
    # The floor keeps a rare flag that came twice in a row from counting.
    return float((np.abs(products[1:]) / (products[0] + 0.03)).max() * len(cells) ** 0.5)
