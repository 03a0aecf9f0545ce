"""How Avro's types that JSON lacks are written. Unlike fastavro's own conversions, these take any time and any uuid."""

import base64
import io
import struct
import uuid
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any

import fastavro
import numpy as np
import orjson

from fomostream.errors import InputError

Convert = Callable[[Any], Any]

# Writing a number's digits takes quadratic time.
MOST_DECIMAL_BYTES = 256
# What the bytes of a big-decimal hold.
_BIG_DECIMAL = fastavro.parse_schema(
    {"type": "record", "name": "Big", "fields": [{"name": "value", "type": "bytes"}, {"name": "scale", "type": "int"}]}
)


def conversion(schema: Mapping[str, Any]) -> Convert | None:
    """For a primitive or a fixed. As the specification asks, a logical type that does not fit is ignored."""
    kind, logical, scale = schema["type"], schema.get("logicalType"), schema.get("scale", 0)
    if logical == "decimal" and kind in ("bytes", "fixed") and type(scale) is int and scale >= 0:
        return partial(_decimal, scale)
    return _LOGICAL.get((kind, schema.get("size"), str(logical))) or _PLAIN.get(kind)


def record_conversion(schema: Mapping[str, Any]) -> Convert | None:
    """Debezium writes a number whose column has no fixed scale as a record."""
    fields = [(field["name"], field["type"]) for field in schema["fields"]]
    if schema["name"].rpartition(".")[-1] == "VariableScaleDecimal" and fields == [
        ("scale", "int"),
        ("value", "bytes"),
    ]:
        return lambda record: _decimal(record["scale"], base64.b64decode(record["value"]))
    return None


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _shortest(number: float) -> float:
    """20.1 as its producer would have printed it, and not 20.100000381469727."""
    return float(str(np.float32(number)))


def _decimal(scale: int, data: bytes) -> orjson.Fragment:
    """A JSON number with every digit."""
    if len(data) > MOST_DECIMAL_BYTES:
        raise InputError(f"a decimal is over the limit of {MOST_DECIMAL_BYTES} bytes")
    return orjson.Fragment(str(Decimal(f"{int.from_bytes(data, signed=True)}e{-scale}")))


def _big_decimal(data: bytes) -> orjson.Fragment:
    parts: Any = fastavro.schemaless_reader(io.BytesIO(data), _BIG_DECIMAL, None)
    return _decimal(parts["scale"], parts["value"])


def _stamp(unit: Any, zone: Any, ticks: int) -> str:
    return str(np.datetime_as_string(np.datetime64(ticks, unit), timezone=zone))


def _time_of_day(unit: str, ticks: int) -> str:
    return _stamp(unit, "naive", ticks).rpartition("T")[-1]


def _duration(data: bytes) -> dict[str, int]:
    return dict(zip(("months", "days", "milliseconds"), struct.unpack("<3I", data), strict=True))


_PLAIN: dict[str, Convert] = {"null": lambda _: None, "bytes": _base64, "fixed": _base64, "float": _shortest}
# By type, size and logical type.
_LOGICAL: dict[tuple[str, int | None, str], Convert] = {
    ("long", None, "timestamp-millis"): partial(_stamp, "ms", "UTC"),
    ("long", None, "timestamp-micros"): partial(_stamp, "us", "UTC"),
    ("long", None, "timestamp-nanos"): partial(_stamp, "ns", "UTC"),
    ("long", None, "local-timestamp-millis"): partial(_stamp, "ms", "naive"),
    ("long", None, "local-timestamp-micros"): partial(_stamp, "us", "naive"),
    ("long", None, "local-timestamp-nanos"): partial(_stamp, "ns", "naive"),
    ("int", None, "date"): partial(_stamp, "D", "naive"),
    ("int", None, "time-millis"): partial(_time_of_day, "ms"),
    ("long", None, "time-micros"): partial(_time_of_day, "us"),
    ("bytes", None, "big-decimal"): _big_decimal,
    ("fixed", 16, "uuid"): lambda data: str(uuid.UUID(bytes=data)),
    ("fixed", 12, "duration"): _duration,
}
