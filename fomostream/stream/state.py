"""State as bytes, for folders and Kafka alike. docs/state.md describes the format.

Only raw rows, their standing and a few counters are stored. The context is a function of those, and is made again.
"""

import json
import zlib
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from fomostream.errors import InputError
from fomostream.settings import Settings
from fomostream.stream.cells import Records
from fomostream.stream.engine import Engine
from fomostream.stream.history import History
from fomostream.stream.keyed import Batch, Streams
from fomostream.stream.verdicts import Verdicts

FORMAT = 1
# Settings that decide which rows are stored, or what they mean. The others may change between runs.
BINDING = ("context_size", "warmup", "adapt_after", "temporal", "seed", "columns", "ignore", "key", "feedback_column")

Arrays = dict[str, np.ndarray]


def dump_streams(streams: Streams) -> bytes:
    return dump_engines(streams.engines, _binding(streams))


def restore_streams(streams: Streams, blob: bytes) -> None:
    header, arrays = _unpack(blob)
    for name, now in _binding(streams).items():
        if (then := header["settings"][name]) != now:
            raise InputError(
                f"it was saved with --{name.replace('_', '-')} {_shown(then)}, and this run has {_shown(now)}"
            )
    streams.engines = _engines(header, arrays, streams.settings)


def dump_engines(engines: dict[str, Engine], settings: dict[str, Any]) -> bytes:
    described = []
    arrays: Arrays = {}
    for index, (key, engine) in enumerate(engines.items()):
        history, verdicts = engine.history, engine.verdicts
        columns = {"names": list(history.names), "labels": list(history.labels.items())}
        marks = {name: getattr(history, name) for name in History.MARKS}
        described.append({"key": key, **columns, "marks": marks, "fitted_verdicts": verdicts.fitted})
        arrays |= {f"{index}.{name}": getattr(history, name)[: history.size] for name in History.ARRAYS}
        arrays |= {f"{index}.verdict_rows": verdicts.rows, f"{index}.verdicts": verdicts.is_outlier}
    return _pack({"settings": settings, "streams": described}, arrays)


def load_engines(blob: bytes, settings: Settings) -> dict[str, Engine]:
    return _engines(*_unpack(blob), settings)


def dump_batch(batch: Batch) -> bytes:
    """For a journal: state, plus the batches since, is the same state as if it had been saved after them."""
    names, values, labels = batch.records
    header = {"names": names, "labels": list(labels.items()), "keys": batch.keys, "rejected": list(batch.rejected)}
    return _pack(header, {"values": values})


def load_batch(blob: bytes) -> Batch:
    header, arrays = _unpack(blob)
    records = Records(tuple(header["names"]), arrays["values"], dict(header["labels"]))
    return Batch(records, header["keys"], dict.fromkeys(header["rejected"], ""))


def _engines(header: dict[str, Any], arrays: Arrays, settings: Settings) -> dict[str, Engine]:
    engines = {}
    for index, stream in enumerate(header["streams"]):
        history = History(**stream["marks"])
        history.name_columns(stream["names"])
        history.labels, history.size = dict(stream["labels"]), len(arrays[f"{index}.values"])
        for name in History.ARRAYS:
            setattr(history, name, arrays[f"{index}.{name}"].copy())
        verdicts = Verdicts(arrays[f"{index}.verdict_rows"], arrays[f"{index}.verdicts"], stream["fitted_verdicts"])
        engines[stream["key"]] = Engine(settings, history, verdicts)
    return engines


def _binding(streams: Streams) -> dict[str, Any]:
    settings = vars(streams.settings) | vars(streams.routing)
    return {name: sorted(value) if isinstance(value := settings[name], tuple) else value for name in BINDING}


def _shown(value: Any) -> str:
    return "unset" if value in (None, []) else ",".join(value) if isinstance(value, list) else str(value)


def _pack(header: dict[str, Any], arrays: Arrays) -> bytes:
    arrays = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)} | arrays
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return safetensors.numpy.save(arrays | {"format": np.array([FORMAT]), "checksum": np.array([_checksum(arrays)])})


def _unpack(blob: bytes) -> tuple[dict[str, Any], Arrays]:
    try:
        arrays = safetensors.numpy.load(blob)
        version = arrays.pop("format").item()
        if version > FORMAT:
            raise InputError(f"it has format {version}, which needs a newer fomostream")
        checksum = arrays.pop("checksum").item()
    except (SafetensorError, KeyError) as error:
        raise InputError(f"it is damaged, or is not fomostream state ({error})") from None
    if version < 1 or checksum != _checksum(arrays):
        raise InputError("it is damaged: its checksum does not match")
    return json.loads(arrays.pop("header").tobytes()), arrays


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(array.data, zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum))
    return checksum
