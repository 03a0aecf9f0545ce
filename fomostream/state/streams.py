"""Streams and batches as bytes, for folders, Kafka and pickles alike. docs/state.md describes the format."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from fomostream.errors import InputError
from fomostream.incident import Line
from fomostream.keyed import Streams
from fomostream.schema.cells import Records
from fomostream.schema.keys import as_key
from fomostream.settings import show_span
from fomostream.state.container import Arrays, Saved, pack, unpack
from fomostream.state.dialect import Dialect
from fomostream.state.keys import dump_keys, load_keys, saved_size
from fomostream.state.migrations import migrate
from fomostream.state.pagers import dump_lines, dump_pager, load_lines, load_verdict, restore_pager
from fomostream.state.peers import dump_peers, restore_peers
from fomostream.state.plans import dump_plans, load_plans
from fomostream.stream.batch import Batch
from fomostream.stream.engine import Engine
from fomostream.stream.key import Key

# Settings that decide which rows are stored, or what they mean. The others may change between runs, and a
# feedback column may be added.
BINDING = ("context_size", "warmup", "adapt_after", "temporal", "seed", "columns", "ignore", "key", "feedback_column")
# These bind too, and released formats lack them.
PIVOTING = ("pivot", "step")
# A part ends at the key that takes it past about this size.
PART_BYTES = 2**22


def dump_streams(streams: Streams, dialect: Dialect | None = None) -> bytes:
    return pack(*_with_pager(streams, streams.keys, dialect))


def dump_parts(streams: Streams, dialect: Dialect | None = None) -> Iterator[bytes]:
    """A few keys at a time. The first part is for `restore_streams`, and the others for `load_part`."""
    groups = _groups(streams.keys)
    yield pack(*_with_pager(streams, next(groups, {}), dialect))
    for group in groups:
        yield dump_part(group, streams.engine)


def restore_parts(streams: Streams, parts: Iterator[bytes]) -> Dialect:
    """From all of `dump_parts`."""
    saved = unpack(next(parts, b""))
    dialect = _restore(streams, saved, is_continued=False)
    for part in parts:
        streams.keys |= load_part(part, streams.engine)
    if len(streams.keys) != saved.header.get("key_count", len(streams.keys)):
        raise InputError("it is damaged: its end is missing")
    return dialect


def restore_streams(streams: Streams, blob: bytes, is_continued: bool = False) -> Dialect:
    """It `is_continued` if more parts or a journal will follow."""
    return _restore(streams, unpack(blob), is_continued)


def _restore(streams: Streams, saved: Saved, is_continued: bool) -> Dialect:
    # State with no stream binds nothing, so that a wrong --key can be put right.
    dialect = Dialect(**saved.header.get("dialect", {}))
    for name, now in _binding(streams).items() if saved.header["streams"] or dialect.half_made or is_continued else ():
        if (then := saved.header["settings"].get(name)) != now and (name, then) != ("feedback_column", None):
            raise InputError(
                f"it was saved with --{name.replace('_', '-')} {_shown(then)}, and this run has {_shown(now)}"
            )
    streams.keys = _keys(saved, streams.engine)
    if saved.version == 1:
        streams.pager.silence.adopt(list(streams.keys))
    else:
        restore_pager(streams.pager, saved.header["pager"], saved.arrays["beats"])
    if streams.peers and "peers" in saved.header:
        restore_peers(streams.peers, saved.header["peers"], saved.arrays)
    return dialect


def saved_incidents(blob: bytes) -> set[str]:
    """The ids of those that a verdict can be given on."""
    return {incident["id"] for incident in unpack(blob).header.get("pager", {}).get("incidents", ())}


def dump_part(keys: dict[str, Key], engine: Engine) -> bytes:
    return pack(*dump_keys(keys, engine))


def load_part(blob: bytes, engine: Engine) -> dict[str, Key]:
    return _keys(unpack(blob), engine)


def dump_batch(batch: Batch, lines: list[Line]) -> bytes:
    """For a journal: state, plus the batches since, is the same state as if it had been saved after them."""
    names, values, labels = batch.records
    header = {"names": names, "labels": list(labels.items()), "keys": batch.keys, "rejected": list(batch.rejected)}
    news = {"verdicts": batch.verdicts, "lines": dump_lines(lines), "plans": dump_plans(batch.plans)}
    return pack(header | news, {"values": values} | ({} if batch.offsets is None else {"offsets": batch.offsets}))


def dump_half_made(changes: dict[str, Any]) -> bytes:
    """For a journal too. It holds what a pivot's readings led to, so they need not be taken again."""
    return pack({"half_made": changes}, {})


def replay_entry(streams: Streams, dialect: Dialect, blob: bytes) -> None:
    """One of a journal's, of either kind."""
    if "half_made" in (saved := unpack(blob)).header:
        dialect.change_half_made(saved.header["half_made"])
    else:
        streams.replay(*_batch(saved))


def load_batch(blob: bytes) -> tuple[Batch, list[Line]]:
    return _batch(unpack(blob))


def _batch(saved: Saved) -> tuple[Batch, list[Line]]:
    _, header, arrays = saved
    records = Records(tuple(header["names"]), arrays["values"], dict(header["labels"]))
    offsets = arrays["offsets"].copy() if "offsets" in arrays else None
    verdicts = tuple((id, load_verdict(verdict)) for id, verdict in header.get("verdicts", ()))
    keys = header["keys"] and list(map(as_key, header["keys"]))
    batch = Batch(
        records, keys, dict.fromkeys(header["rejected"], ""), offsets, verdicts, load_plans(header.get("plans"))
    )
    return batch, load_lines(header.get("lines", []))


def _groups(keys: dict[str, Key]) -> Iterator[dict[str, Key]]:
    group: dict[str, Key] = {}
    size = 0
    for name, key in keys.items():
        group[name], size = key, size + saved_size(key)
        if size >= PART_BYTES:
            yield group
            group, size = {}, 0
    if group:
        yield group


def _with_pager(streams: Streams, keys: dict[str, Key], dialect: Dialect | None) -> tuple[dict[str, Any], Arrays]:
    (header, arrays), (pager, beats) = dump_keys(keys, streams.engine), dump_pager(streams.pager)
    header |= {"settings": _binding(streams), "pager": pager, "dialect": vars(dialect or Dialect())}
    header["key_count"] = len(streams.keys)
    if streams.peers:
        header["peers"], own = dump_peers(streams.peers)
        arrays |= own
    return header, {**arrays, "beats": beats}


def _keys(saved: Saved, engine: Engine) -> dict[str, Key]:
    return dict(migrate(saved, engine) if saved.version < 3 else load_keys(saved.header, saved.arrays, engine))


def _binding(streams: Streams) -> dict[str, Any]:
    settings = vars(streams.settings) | vars(streams.routing)
    return {name: _plain(settings[name]) for name in BINDING + PIVOTING}


def _plain(value: Any) -> Any:
    return sorted(value) if isinstance(value, tuple) else show_span(value) if isinstance(value, timedelta) else value


def _shown(value: Any) -> str:
    return "unset" if value in (None, []) else ",".join(value) if isinstance(value, list) else str(value)
