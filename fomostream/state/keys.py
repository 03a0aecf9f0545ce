"""Keys as header entries and arrays, and back. A block is stored as it is, less its lines of zeros."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fomostream import evidence
from fomostream.block.layout import COLUMN, HEAD
from fomostream.block.slab import Block
from fomostream.schema.roles import Role
from fomostream.schema.schema import Schema, Tables
from fomostream.signals.curves import Curves
from fomostream.state.container import Arrays, joined, parted
from fomostream.stream.engine import Engine
from fomostream.stream.key import Key
from fomostream.stream.tables import Table
from fomostream.stream.verdicts import Verdicts

# Settings that may change between runs, and that decide how columns are read.
READING = ("time", "timezone", "date_order", "counters", "inputs")
ENTRY_BYTES, YOUNG_COLUMN_BYTES = 1024, 2**15
_NO_ROWS = np.empty((0, 0))
_NO_CURVES = Curves(_NO_ROWS, np.empty(0), _NO_ROWS, _NO_ROWS, np.empty((0, 0, 0)), _NO_ROWS)


def described(kind: np.dtype) -> Any:
    """As `np.dtype` takes it, so that a later release can read each field by its name."""
    if kind.subdtype:
        return [kind.base.str, list(kind.shape)]
    if not kind.fields:
        return kind.str
    fields = {name: [described(field[0]), field[1]] for name, field in kind.fields.items()}
    return {"fields": fields, "size": kind.itemsize}


LAYOUT = {"head": described(HEAD), "column": described(COLUMN)}


def dump_keys(keys: Mapping[str, Key], engine: Engine) -> tuple[dict[str, Any], Arrays]:
    schemas = {schema: index for index, schema in enumerate(dict.fromkeys(key.schema for key in keys.values()))}
    entries = [{"key": name, "schema": schemas[key.schema], **_entry(key)} for name, key in keys.items()]
    header = {
        "layout": LAYOUT,
        "made_by": _maker(engine),
        "schemas": [_schema(each) for each in schemas],
        "streams": entries,
    }
    return header, joined([_arrays(key) for key in keys.values()])


def load_keys(header: dict[str, Any], arrays: Arrays, engine: Engine) -> Iterator[tuple[str, Key]]:
    """Nothing is built. Blocks of another layout, model or reading are replayed at their first use."""
    schemas = [
        Schema.of({name: Role[role] for name, role in roles.items()}, zone, day_first, Tables(tables), tuple(inputs))
        for roles, zone, day_first, tables, inputs in header["schemas"]
    ]
    other = None if header["layout"] == LAYOUT else [_dtype(header["layout"][part]) for part in ("head", "column")]
    is_stale = bool(other) or header["made_by"] != _maker(engine)
    for entry, own in zip(header["streams"], parted(arrays), strict=True):
        schema = schemas[entry["schema"]]
        block = Block(len(schema.names), len(schema.numeric), engine.settings.context_size)
        if other:
            _convert(block, own, *other)
        else:
            _expand(own, block.lines)
        block.cells[block.places()] = own["values"]
        names, fitted, replayed = entry["verdicts"]
        verdicts = Verdicts(tuple(names), own["verdict_rows"].copy(), own["verdicts"].copy(), fitted, replayed)
        key = Key(schema, block, dict(entry["labels"]), entry["newcomers"], verdicts, None, entry["judged"])
        if schema.inputs:
            key.curves = Curves(*(own[f"curve_{name}"].copy() for name in Curves._fields))
        if len(own["table_rows"]):
            key.table = Table(own["table_rows"].copy(), schema, verdicts, engine.settings, engine.model, key.curves)
        key.is_stale = entry["is_stale"] or (is_stale and key.judged > 0)
        key.planned = tuple(entry.get("planned", key.planned))
        yield entry["key"], key


def saved_size(key: Key) -> int:
    """In bytes, roughly."""
    block, table = key.block, key.table.rows if key.table else _NO_ROWS
    fill = min(block.head["written"] / len(block.cells), 1)
    grown = fill * (block.cells.nbytes + block.lines.nbytes)
    return int(ENTRY_BYTES + YOUNG_COLUMN_BYTES * len(block.columns) + grown + table.nbytes + key.verdicts.rows.nbytes)


def _entry(key: Key) -> dict[str, Any]:
    verdicts = key.verdicts.names, key.verdicts.fitted, key.verdicts.replayed
    entry = {"labels": sorted(key.labels.items()), "newcomers": key.newcomers, "verdicts": verdicts}
    return entry | {"judged": key.judged, "is_stale": key.is_stale, "planned": key.planned}


def _arrays(key: Key) -> Arrays:
    block, written = key.block, key.block.written_lines()
    return {
        "written": np.packbits(written),
        "lines": block.lines[written],
        "values": block.rows()[0],
        "table_rows": key.table.rows if key.table else _NO_ROWS,
        "verdict_rows": key.verdicts.rows,
        "verdicts": key.verdicts.is_outlier,
        **{f"curve_{name}": array for name, array in (key.curves or _NO_CURVES)._asdict().items()},
    }


def _schema(schema: Schema) -> list[Any]:
    roles = {name: role.name for name, role in schema.roles.items()}
    return [roles, schema.zone, schema.day_first, schema.tables, schema.inputs]


def _maker(engine: Engine) -> dict[str, Any]:
    given = {name: getattr(engine.settings, name) for name in READING}
    reading = {name: sorted(value) if isinstance(value, tuple) else value for name, value in given.items()}
    return {"model": engine.model.checkpoint.fingerprint, "evidence": evidence.VERSION, **reading}


def _expand(arrays: Arrays, lines: np.ndarray) -> None:
    lines[np.unpackbits(arrays["written"], count=len(lines)).view(bool)] = arrays["lines"]


def _dtype(described: Any) -> np.dtype:
    if not isinstance(described, dict):
        return np.dtype(described if isinstance(described, str) else (described[0], tuple(described[1])))
    formats, offsets = zip(*((_dtype(kind), offset) for kind, offset in described["fields"].values()), strict=True)
    return np.dtype(
        {"names": list(described["fields"]), "formats": formats, "offsets": offsets, "itemsize": described["size"]}
    )


def _convert(block: Block, arrays: Arrays, head: np.dtype, column: np.dtype) -> None:
    """Take over each field that has kept its name and its shape."""

    def copy(new: Any, old: Any) -> None:
        for name in set(new.dtype.names) & set(old.dtype.names):
            if new.dtype[name].names and old.dtype[name].names:
                copy(new[name], old[name])
            elif new.dtype[name].shape == old.dtype[name].shape:
                new[name] = old[name]

    saved = np.zeros(head.itemsize + len(block.columns) * column.itemsize, np.uint8)
    _expand(arrays, saved.view(np.int64).reshape(-1, block.lines.shape[1]))
    copy(block.head, saved[: head.itemsize].view(head)[0])
    copy(block.columns, saved[head.itemsize :].view(column))
