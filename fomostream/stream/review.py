"""At fixed record counts a key's columns are judged again, and its table, if it has one, is fitted again.

A block is never rebuilt for that. Only if its numbers no longer mean what they did, as when a column gets another role,
is the ring replayed into a new one. That is also how a warm-up ends, and how an older release's state is opened.
"""

from dataclasses import replace
from datetime import timedelta

import numpy as np

from fomostream.block.layout import Status, Summary
from fomostream.block.slab import Block
from fomostream.model.layout import EVEN_BIAS, EVEN_POOLING
from fomostream.model.scorer import Model
from fomostream.schema.angles import centred
from fomostream.schema.cells import in_columns, is_number, is_text
from fomostream.schema.counters import fit_counters
from fomostream.schema.inference import SPARE_COLUMNS, infer_schema, measured, reports_on_change, units_of
from fomostream.schema.roles import Role, is_wanted
from fomostream.schema.schema import Schema, Tables
from fomostream.settings import WARMUP, Settings
from fomostream.signals.curves import Curves, fit_curves
from fomostream.signals.panes import FAR, FIRST_SIZE
from fomostream.stream.exchange import rules_of
from fomostream.stream.key import NEWCOMER_RECORDS, Key
from fomostream.stream.passes import Pass
from fomostream.stream.step import Do
from fomostream.stream.tables import Table, needs_table, table_rows

FEWEST_ROWS, LONGEST_WAIT = 2, 4096
# A warm-up of some duration is first reviewed after this many records, which show the clock.
CLOCKED_ROWS = 4
# A block's numbers have few digits, so a column gets a new unit once that is off by this factor.
MISFIT = 300.0


def new_key(settings: Settings) -> Key:
    block, warmup = Block(0, 0, settings.context_size), settings.warmup
    block.head["next_review"] = CLOCKED_ROWS if isinstance(warmup, timedelta) else np.clip(warmup, FEWEST_ROWS, WARMUP)
    return Key(Schema.of({}), block)


def review(key: Key, settings: Settings, model: Model, known: np.ndarray | None = None) -> None:
    """`known` are rows to start from, in place of those in the ring. The key changes all at once, at the end."""
    head, before = key.block.head, key.schema
    rows, status = key.block.rows() if known is None else (known, np.full(len(known), Status.ADMITTED.value))
    is_first = not (before.used or key.is_stale)
    if is_first and key.judged:
        # The warm-up has had nothing to score, and goes on over its latest records.
        rows, status = rows[-WARMUP:], status[-WARMUP:]
    if np.count_nonzero(status >= Status.ADMITTED.value) < FEWEST_ROWS:
        status[:] = Status.ADMITTED.value
    admitted = status >= Status.ADMITTED.value
    schema = infer_schema(before, rows, admitted, settings, bool(key.block.columns["calendar"]["is_proved"].any()))
    rows = in_columns(rows, before.names, schema.names)
    if is_first and schema.numeric:
        # A stream that began in an outage is learned from its first number on.
        first = is_number(rows[:, schema.places(schema.numeric)]).any(axis=1).argmax()
        rows, status, admitted = rows[first:], status[first:], admitted[first:]
    new = replace(key, schema=schema, table=None, judged=int(head["records"]), is_stale=False)
    new.verdicts = key.verdicts.reviewed(set(before.counters) ^ set(schema.counters))
    new.labels = {code: key.labels[code] for code in np.unique(rows[is_text(rows)]).tolist()} if key.labels else {}
    new.newcomers = key.newcomers if len(key.newcomers) <= SPARE_COLUMNS else {}

    context = in_columns(measured(schema, rows)[admitted], schema.names, tuple(schema.used))
    # A pinned ring does not change, so neither do its curves.
    is_refitted = bool(schema.inputs) and not (head["is_pinned"] and _reading(schema) == _reading(before))
    if is_refitted or not schema.inputs:
        new.curves = fit_curves(schema, context[-settings.context_size :]) if is_refitted else None
    if needs_table(schema, new.verdicts):
        new.table = _fit_table(new, context[-settings.context_size :], settings, model)
        # No step has judged the records of a warm-up yet, and one fault among them would hide the next.
        if known is None and is_first and (gross := new.table.stand_out(context)).any():
            status[np.flatnonzero(admitted)[gross]], context = Status.HELD.value, context[~gross]
            new.table = _fit_table(new, context[-settings.context_size :], settings, model)
    units = _units(key, schema, _judged_numbers(schema, new.curves, context))
    is_rescaled = not np.array_equal(units, [key.block.columns["origin"], key.block.columns["unit"]])
    if (
        key.is_stale
        or _has_new_pattern(key.block)
        or is_rescaled
        or is_refitted
        or key.verdicts.have_grown
        or known is not None
        or _reading(schema) != _reading(before)
    ):
        new.block, new.verdicts.replayed = _blank_block(key, schema, rows, units), new.verdicts.fitted
        _replay(new, rows, status, settings, model)
        for name in ("records", "is_warm", *["began"] * bool(head["has_clock"] and _clock(schema) == _clock(before))):
            new.block.head[name] = head[name]
        new.block.head["episode"]["verdict"] = head["episode"]["verdict"]
        if head["is_pinned"] and _reading(schema) == _reading(before):
            # Its ring ends long before its stream does.
            new.block.head["clock"], new.block.columns["counter"] = head["clock"], key.block.columns["counter"]
    else:
        new.schema = before
        new.take_schema(schema)
        _keep_pace(new.block, schema, rows)
    new.block.head["is_on_change"] = reports_on_change(context)
    _schedule(new, rows[~admitted], settings)
    for name in Key.__slots__:
        setattr(key, name, getattr(new, name))


def rewound(key: Key, schema: Schema, rows: np.ndarray) -> Key:
    """A key of its own, to take these rows of the `schema` again. It has only this one's units and calendars."""
    context = in_columns(measured(schema, rows), schema.names, tuple(schema.used))
    units = _units(key, schema, _judged_numbers(schema, key.curves, context))
    return Key(schema, _blank_block(key, schema, rows, units), curves=key.curves)


def _judged_numbers(schema: Schema, curves: Curves | None, context: np.ndarray) -> np.ndarray:
    """Its numeric columns, as the step sees them."""
    numbers = in_columns(curves.residuals(context) if curves else context, tuple(schema.used), schema.numeric)
    for name in schema.named(Role.ANGLE):
        numbers[:, schema.numeric.index(name)] = centred(numbers[:, schema.numeric.index(name)])
    return numbers


def _has_new_pattern(block: Block) -> bool:
    """What a calendar explains must not stay in the tails. That comes once for each pattern in a key's life."""
    return bool((block.columns["calendar"]["patterns"] & ~block.head["patterns"]).any())


def _clock(schema: Schema) -> tuple[object, ...]:
    return schema.time, schema.timing.time_of_day, schema.zone, bool(schema.day_first)


def _reading(schema: Schema) -> tuple[object, ...]:
    """All of a schema that a block's numbers depend on."""
    return schema.used, schema.tables, schema.inputs, _clock(schema)


def _fit_table(key: Key, context: np.ndarray, settings: Settings, model: Model) -> Table:
    """To the rows that are not like a confirmed fault, as long as some are left."""
    table = Table(table_rows(key.schema, context, settings), key.schema, key.verdicts, settings, model, key.curves)
    faults = table.feedback.match(table.in_units(table.rows)).fault if table.feedback else np.zeros(0, bool)
    if faults.any() and np.count_nonzero(~faults) >= FEWEST_ROWS:
        return Table(table.rows[~faults], key.schema, key.verdicts, settings, model, key.curves)
    return table


def _units(key: Key, schema: Schema, numbers: np.ndarray) -> np.ndarray:
    """(2, columns): the origin and the unit of each. It keeps those that it has while they will do."""
    old, places = key.block.columns, _same_columns(key.schema, schema)
    had, units, doubtful = places >= 0, np.ones((2, len(places))), places < 0
    origin, unit, centre, spread, low, high = (
        old[name][places[had]] for name in ("origin", "unit", "centre", "spread", "low", "high")
    )
    units[:, had], doubtful[had] = [origin, unit], (MISFIT * (high - low) < 1) | (np.abs(centre) + spread > MISFIT)
    if doubtful.any():
        (origin, unit), fresh = units[:, doubtful], np.array(units_of(numbers[:, doubtful]))
        with np.errstate(over="ignore"):
            will_do = (np.abs(fresh[0] - origin) + fresh[1] < MISFIT / 4 * unit) & (unit < MISFIT / 4 * fresh[1])
        units[:, doubtful] = np.where(will_do & had[doubtful], [origin, unit], fresh)
    return units


def _same_columns(before: Schema, schema: Schema) -> np.ndarray:
    """For each numeric column, its place among those before, or -1 if it was not there in the same role."""
    kept = before.numeric if before.inputs == schema.inputs else ()
    places = {(name, before.roles[name]): place for place, name in enumerate(kept)}
    return np.array([places.get((name, schema.roles[name]), -1) for name in schema.numeric], int)


def _blank_block(key: Key, schema: Schema, rows: np.ndarray, units: np.ndarray) -> Block:
    """It stands before the first of these rows, and has the key's calendars, which reach further back than they do."""
    block, old = Block(len(schema.names), len(schema.numeric), int(key.block.head["context_size"])), key.block.columns
    head, columns, (clock,) = block.head, block.columns, schema.clock.wound(rows)
    head["is_scoring"], head["has_clock"] = bool(schema.used), schema.time is not None
    head["table_leads"], head["pooling"], head["bias"] = schema.tables is Tables.LEADING, EVEN_POOLING, EVEN_BIAS
    head["clock"], head["began"] = clock, clock["now"] + clock["pace"]
    columns["source"], columns["origin"], columns["unit"] = schema.places(schema.numeric), *units
    columns["spread"], columns["pane_size"], columns["gates"] = 1, FIRST_SIZE, 1
    columns["summaries"][:, 0, Summary.LEAST :] = [[FAR], [-FAR]] * 2
    columns["is_angle"] = [schema.roles[name] is Role.ANGLE for name in schema.numeric]
    if schema.counters:
        columns["is_counter"] = is_counter = np.isin(schema.numeric, schema.counters)
        columns["counter"][is_counter] = fit_counters(rows[:, schema.places(schema.counters)], clock["step"])
    for column, place in zip(columns, _same_columns(key.schema, schema), strict=True):
        if place >= 0 and old[place]["calendar"]["first_slot"] and _clock(schema) == _clock(key.schema):
            _take_calendar(column, old[place])
    head["patterns"] = np.bitwise_or.reduce(columns["calendar"]["patterns"])
    return block


def _take_calendar(column: np.void, old: np.void) -> None:
    """In the column's own unit. Only the days that it has had are written, so that the others still cost no memory."""
    calendar, had = column["calendar"], old["calendar"]
    with np.errstate(over="ignore"):
        shift, factor = np.clip(np.r_[old["origin"] - column["origin"], old["unit"]] / column["unit"], -1e9, 1e9)
    calendar["days"], days, samples = had["days"], had["days"] > 0, slice(had["samples"])
    months = had["month_days"] > 0
    for name in ("is_proved", "patterns", "first_slot", "slot", "count", "trials", "samples", "month_days"):
        calendar[name] = had[name]
    for name in ("mean", "mean_expected"):
        calendar[name] = had[name] * factor + shift
    for name in ("mean_error", "swing"):
        calendar[name] = had[name] * factor
    for name in ("variance", "loss", "gain", "weekly_gain"):
        calendar[name] = had[name] * factor**2
    for values, spreads, own in ("means", "spreads", days), ("sampled_values", "sampled_spreads", samples):
        calendar[values][own], calendar[spreads][own] = had[values][own] * factor + shift, had[spreads][own] * factor
    calendar["month_excess"][months] = had["month_excess"][months] * factor
    calendar["replayed_slot"] = had["slot"]


def _replay(key: Key, rows: np.ndarray, status: np.ndarray, settings: Settings, model: Model) -> None:
    replay = Pass([key], [len(rows)], rows)
    replay.hints["status"] = status
    replay.run(Do.BOTH | Do.UNREVIEWED, rules_of(settings), model)
    key.block.columns["calendar"]["replayed_slot"] = key.block.columns["calendar"]["usual"]["slot"] = 0


def _keep_pace(block: Block, schema: Schema, rows: np.ndarray) -> None:
    """What the clock and the counters take for usual follows the stream."""
    (clock,), columns = schema.clock.wound(rows[-WARMUP:]), block.columns
    block.head["clock"]["step"], block.head["clock"]["pace"] = clock["step"], clock["pace"]
    if schema.counters:
        fitted = fit_counters(rows[:, schema.places(schema.counters)], clock["step"])
        columns["counter"]["large_gain"][columns["is_counter"]] = fitted["large_gain"]


def _schedule(key: Key, held: np.ndarray, settings: Settings) -> None:
    """A young key changes fast, and a fit goes stale sooner than roles do."""
    head, schema = key.block.head, key.schema
    unjudged = held[:, schema.places(tuple(name for name in schema.named(Role.EMPTY) if is_wanted(name, settings)))]
    # Measurements that have only been renamed are a change like any other, and no outage.
    head["is_renamed"] = any(len(np.unique(cells[is_number(cells)])) > 1 for cells in unjudged.T)
    records, age = int(head["records"]), max(int(head["written"]), 1)
    wait = max(age // 4, min(age, 32)) if key.table or key.curves else age
    wait = min(wait, LONGEST_WAIT, max(settings.context_size, LONGEST_WAIT // 4)) if schema.used else NEWCOMER_RECORDS
    warmup_left = 0 if isinstance(settings.warmup, timedelta) or head["is_warm"] else settings.warmup - records
    wait *= not _has_new_pattern(key.block)
    head["next_review"] = records + (min(wait, warmup_left) if warmup_left > 0 else wait)
