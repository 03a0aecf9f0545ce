"""Open what an earlier release saved. Its rows go into a ring, which is replayed at the key's first use."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from fomostream.block.layout import DAYS, SLOTS, Record, Status
from fomostream.block.pending import CELL, PENDING
from fomostream.block.slab import Block
from fomostream.compiled.compiler import in_place
from fomostream.compiled.lanes import aligned
from fomostream.schema.cells import folded, in_columns, is_number
from fomostream.schema.inference import units_of
from fomostream.schema.keys import as_key
from fomostream.schema.roles import Role
from fomostream.schema.schema import Schema
from fomostream.signals import calendar
from fomostream.state.container import Arrays, Saved, parted
from fomostream.stream.engine import Engine
from fomostream.stream.key import Key
from fomostream.stream.tables import HUGE_UNIT
from fomostream.stream.verdicts import Verdicts

# A row's status in formats 1 and 2: not judged yet, and the first of those that are held out.
WAITING, QUARANTINED = 0, 3

Entry = tuple[dict[str, Any], Arrays]


def migrate(saved: Saved, engine: Engine) -> Iterator[tuple[str, Key]]:
    entries = saved.header["streams"]
    each = (
        from_format_1(entries, saved.arrays) if saved.version == 1 else zip(entries, parted(saved.arrays), strict=True)
    )
    return ((entry["key"], _from_format_2(entry, arrays, engine)) for entry, arrays in each)


def from_format_1(entries: list[dict[str, Any]], arrays: Arrays) -> Iterator[Entry]:
    """To format 2. Its stamps were stored without their dates, so its calendar is learned from new records alone.

    Each key had tensors of its own. "7.0" becomes "7", unless both were there: then it is kept, but not used.
    """
    by_index: dict[int, Arrays] = defaultdict(dict)
    for full_name, array in arrays.items():
        index, name = full_name.split(".")
        by_index[int(index)][name] = array
    taken = {entry["key"] for entry in entries}
    for position, entry in enumerate(entries):
        if (key := as_key(entry["key"])) not in taken:
            taken.add(key)
            entry = entry | {"key": key}
        own = by_index[position]
        yield entry | {"timing": {}, "newcomers": {}, "huge": []}, own | {"status": own["standing"]}


def _from_format_2(entry: dict[str, Any], arrays: Arrays, engine: Engine) -> Key:
    names, timing, is_fitted = tuple(entry["names"]), entry["timing"], bool(entry["marks"]["fitted"])
    units = np.where(np.isin(names, entry["huge"]), HUGE_UNIT, 1)
    rows, verdict_rows = (_folded(arrays[name], units) for name in ("values", "verdict_rows"))
    # The roles that its calendars were learned in. The replay judges all of them again.
    profiled = [name for name in timing.get("profile") or () if name in names]
    roles = dict.fromkeys(names, Role.EMPTY) | dict.fromkeys(profiled, Role.NUMBER)
    roles |= {name: Role.RATE for name in timing.get("counters", ()) if name in names}
    roles |= {timing["column"]: Role.TIME} if timing.get("column") in names else {}
    schema = Schema.of(roles, timing.get("zone"), timing.get("day_first"))

    block = Block(len(names), len(schema.numeric), engine.settings.context_size)
    rows, is_held = in_columns(rows, names, schema.names), arrays["status"] >= QUARANTINED
    # A row that was waiting gets no status, so that the replay judges it.
    status = np.select([is_held, arrays["status"] == WAITING], [Status.HELD, Status.EMPTY], Status.ADMITTED)
    # As in a block, held rows take up at most half of the ring.
    kept = ~is_held | (is_held[::-1].cumsum()[::-1] <= len(block.cells) // 2)
    block.fill(rows[kept], status[kept])
    head, block.columns["unit"] = block.head, 1
    head["records"], head["next_review"] = len(rows), engine.new_key().block.head["next_review"]
    head["is_warm"] = is_fitted and not timing.get("warming")
    if timing.get("began") is not None:
        head["has_clock"], head["began"] = True, timing["began"]
    for name in profiled if len(arrays.get("profile_times", ())) > 1 else ():
        _take_profile(
            block.columns[schema.numeric.index(name)],
            timing["profile"].index(name),
            arrays,
            units[names.index(name)],
            name in timing["seasonal"],
        )
    verdicts = Verdicts(names[: verdict_rows.shape[1]], verdict_rows, arrays["verdicts"].copy())
    return Key(
        schema,
        block,
        dict(entry["labels"]),
        entry["newcomers"],
        verdicts,
        None,
        len(rows) * is_fitted,
        is_stale=is_fitted,
    )


def _folded(cells: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Format 2 held a huge column in units of its own."""
    units, most = units[: cells.shape[1]], np.finfo(float).max / HUGE_UNIT
    is_scaled = is_number(cells) & (units > 1)
    return np.where(is_scaled, folded(np.where(is_scaled, cells, 0).clip(-most, most) * units), cells)


def _take_profile(column: Record, place: int, arrays: Arrays, scale: float, is_seasonal: bool) -> None:
    """A profile had the mean and the spread of each five minutes that had a record."""
    present = ~np.isnan(means := arrays["profile_means"][:, place].astype(float))
    if np.count_nonzero(present) > 1:
        times, means, spreads = (
            arrays["profile_times"][present],
            means[present],
            arrays["profile_spreads"][present, place],
        )
        (origin,), (unit,) = units_of(means[:, None])
        column["origin"], column["unit"] = (arrays["profile_origins"][place] + origin) * scale, unit * scale
        slots = np.c_[times, (means - origin) / unit, spreads / unit].clip([-np.inf, -1e6, 0], [np.inf, 1e6, 1e6])
        column["calendar"]["is_proved"] = is_seasonal
        _replay_slots(
            column["calendar"], slots, np.median(np.diff(times)), aligned(1, dtype=CELL), aligned(1, dtype=PENDING)
        )


@in_place
def _replay_slots(own: Record, slots: np.ndarray, step: float, cells: np.ndarray, pending: np.ndarray) -> None:
    cell = cells[0]
    for index in range(len(slots)):
        slot, cell.raw, spread = calendar.slot_of(slots[index, 0]), slots[index, 1], slots[index, 2]
        calendar.look_up(own, slot, slot, cell, pending[0])
        if not np.isnan(cell.usual.value):
            calendar.try_out(own, cell.usual, cell.raw, step)
            calendar.sample(own, cell.usual, np.int64(0))
        calendar.remember(own, cell, step)
        own.spreads[slot // SLOTS % DAYS, slot % SLOTS] = spread
    calendar.judge(own, 1.0)
