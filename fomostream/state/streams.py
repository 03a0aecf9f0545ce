"""Streams and batches as bytes, for folders, Kafka and pickles alike. docs/state.md describes the format."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from fomostream.errors import InputError
from fomostream.io.dialect import Dialect
from fomostream.paging.incident import Line
from fomostream.schema.cells import Records
from fomostream.schema.keys import as_key
from fomostream.settings import Settings, show_span
from fomostream.state.container import Arrays, Saved, joined, pack, parted, unpack
from fomostream.state.engines import dump_engine, load_engine
from fomostream.state.migrations import from_format_1
from fomostream.state.pagers import dump_lines, dump_pager, load_lines, restore_pager
from fomostream.stream.batch import Batch
from fomostream.stream.engine import Engine
from fomostream.stream.keyed import Streams

# Settings that decide which rows are stored, or what they mean. The others may change between runs, and a
# feedback column may be added.
BINDING = ("context_size", "warmup", "adapt_after", "temporal", "seed", "columns", "ignore", "key", "feedback_column")
# A part ends at the key that takes it past this size. A key's entry in the header is about `KEY_BYTES`.
PART_BYTES, KEY_BYTES = 2**22, 2**10

Dumped = dict[str, tuple[dict[str, Any], Arrays]]


def dump_streams(streams: Streams, dialect: Dialect | None = None) -> bytes:
    return pack(*_with_pager(streams, _dumped(streams.engines), dialect))


def dump_parts(streams: Streams) -> Iterator[bytes]:
    """A few keys at a time. The first part is for `restore_streams`, and the others for `load_engines`."""
    groups = _groups(streams.engines)
    yield pack(*_with_pager(streams, next(groups, {}), None))
    for group in groups:
        yield pack(*_described(group, {}))


def restore_streams(streams: Streams, blob: bytes, is_continued: bool = False) -> Dialect:
    """It `is_continued` if more parts or a journal will follow."""
    saved = unpack(blob)
    # State with no stream binds nothing, so that a wrong --key can be put right.
    for name, now in _binding(streams).items() if saved.header["streams"] or is_continued else ():
        if (then := saved.header["settings"][name]) != now and (name, then) != ("feedback_column", None):
            raise InputError(
                f"it was saved with --{name.replace('_', '-')} {_shown(then)}, and this run has {_shown(now)}"
            )
    streams.engines = _engines(saved, streams.settings)
    if saved.version == 1:
        streams.pager.silence.adopt(list(streams.engines))
    else:
        restore_pager(streams.pager, saved.header["pager"], saved.arrays["beats"])
    return Dialect(**saved.header.get("dialect", {}))


def saved_incidents(blob: bytes) -> set[str]:
    """The ids of those that a verdict can be given on."""
    return {incident["id"] for incident in unpack(blob).header.get("pager", {}).get("incidents", ())}


def dump_engines(engines: dict[str, Engine], settings: dict[str, Any]) -> bytes:
    return pack(*_described(_dumped(engines), settings))


def load_engines(blob: bytes, settings: Settings) -> dict[str, Engine]:
    return _engines(unpack(blob), settings)


def dump_batch(batch: Batch, lines: list[Line]) -> bytes:
    """For a journal: state, plus the batches since, is the same state as if it had been saved after them."""
    names, values, labels = batch.records
    header = {"names": names, "labels": list(labels.items()), "keys": batch.keys, "rejected": list(batch.rejected)}
    news = {"verdicts": batch.verdicts, "lines": dump_lines(lines)}
    return pack(header | news, {"values": values} | ({} if batch.offsets is None else {"offsets": batch.offsets}))


def load_batch(blob: bytes) -> tuple[Batch, list[Line]]:
    _, header, arrays = unpack(blob)
    records = Records(tuple(header["names"]), arrays["values"], dict(header["labels"]))
    offsets, verdicts = arrays["offsets"].copy() if "offsets" in arrays else None, tuple(header.get("verdicts", ()))
    keys = header["keys"] and list(map(as_key, header["keys"]))
    batch = Batch(records, keys, dict.fromkeys(header["rejected"], ""), offsets, verdicts)
    return batch, load_lines(header.get("lines", []))


def _dumped(engines: dict[str, Engine]) -> Dumped:
    return {key: dump_engine(engine) for key, engine in engines.items()}


def _groups(engines: dict[str, Engine]) -> Iterator[Dumped]:
    group: Dumped = {}
    size = 0
    for key, engine in engines.items():
        group[key] = _, arrays = dump_engine(engine)
        size += KEY_BYTES + sum(array.nbytes for array in arrays.values())
        if size >= PART_BYTES:
            yield group
            group, size = {}, 0
    if group:
        yield group


def _with_pager(streams: Streams, dumped: Dumped, dialect: Dialect | None) -> tuple[dict[str, Any], Arrays]:
    (header, arrays), (pager, beats) = _described(dumped, _binding(streams)), dump_pager(streams.pager)
    return header | {"pager": pager, "dialect": vars(dialect or Dialect())}, {**arrays, "beats": beats}


def _described(dumped: Dumped, settings: dict[str, Any]) -> tuple[dict[str, Any], Arrays]:
    described = [{"key": key, **entry} for key, (entry, _) in dumped.items()]
    return {"settings": settings, "streams": described}, joined([arrays for _, arrays in dumped.values()])


def _engines(saved: Saved, settings: Settings) -> dict[str, Engine]:
    entries = saved.header["streams"]
    each = (
        from_format_1(entries, saved.arrays) if saved.version == 1 else zip(entries, parted(saved.arrays), strict=True)
    )
    return {entry["key"]: load_engine(entry, arrays, settings) for entry, arrays in each}


def _binding(streams: Streams) -> dict[str, Any]:
    settings = vars(streams.settings) | vars(streams.routing)
    return {name: _plain(settings[name]) for name in BINDING}


def _plain(value: Any) -> Any:
    return sorted(value) if isinstance(value, tuple) else show_span(value) if isinstance(value, timedelta) else value


def _shown(value: Any) -> str:
    return "unset" if value in (None, []) else ",".join(value) if isinstance(value, list) else str(value)
