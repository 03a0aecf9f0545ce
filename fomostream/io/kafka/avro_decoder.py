"""Avro data to JSON, by fastavro, in bounded time and memory.

fastavro sets no limits. A few bytes can claim an array of 2**62 nulls, and a deep enough recursive record overflows the
C stack. So it is given a copy of the schema in which a logical type of our own calls back as values are read.
"""

import io
from collections.abc import Sequence
from functools import partial
from typing import Any

import fastavro
import orjson
from fastavro.const import AVRO_TYPES, NAMED_TYPES
from fastavro.read import LOGICAL_READERS

from fomostream.errors import InputError
from fomostream.io.kafka.avro_types import Convert, conversion, record_conversion
from fomostream.schema.cells import MAX_COLUMNS, MAX_DEPTH, MAX_NAME_LENGTH

# Room for a record's columns, and for the records, arrays and maps that hold them.
MOST_VALUES = 4 * MAX_COLUMNS
# A union is a level of a schema, though not of its data.
MOST_LEVELS = 2 * MAX_DEPTH
_RECORDS = ("record", "error")
# Our logical type. It also names what we add to a schema, since Avro allows no hyphen in a name.
_HOOK = "fomostream-hook"


def _call_hook(value: Any, schema: Any, _: Any) -> Any:
    return schema[_HOOK](value)


# As fastavro's manual says to add a logical type. Its own types, and any other schema, are read as before.
LOGICAL_READERS.update({f"{kind}-{_HOOK}": _call_hook for kind in AVRO_TYPES})


class Decoder:
    """For one writer's schema. Each of its `references` comes after those that it refers to."""

    def __init__(self, schema: str, references: Sequence[str] = ()) -> None:
        self._values = self._depth = 0
        named: dict[str, Any] = {}
        try:
            for text in (*references, schema):
                hooked = self._hooked(orjson.loads(text), 0)
                # fastavro parses any schema but a record's again for each message.
                holder = {"type": "record", "name": _HOOK, "fields": [{"name": "value", "type": hooked}]}
                self._schema = fastavro.parse_schema(holder, named)
        except InputError:
            raise
        except Exception as error:
            # fastavro raises many kinds, with no base in common.
            raise InputError(f"it is not valid Avro: {error!r:.200}") from None
        self.is_map = isinstance(hooked, dict) and hooked["type"] == "map"

    def decode(self, data: bytes) -> Any:
        """What `orjson.dumps` takes."""
        self._values = self._depth = 0
        stream = io.BytesIO(data)
        try:
            holder: Any = fastavro.schemaless_reader(stream, self._schema, None)
        except EOFError:
            raise InputError("it is cut short") from None
        except IndexError:
            raise InputError("it is cut short, or picks a branch or a symbol that there is not") from None
        except UnicodeDecodeError:
            raise InputError("a string is not UTF-8") from None
        except Exception as error:
            raise InputError(str(error)) from None
        if left := len(data) - stream.tell():
            raise InputError(f"{left:,} byte(s) are left over")
        return holder["value"]

    def _hooked(self, schema: Any, level: int) -> Any:
        """It keeps only what decoding needs. fastavro refuses some defaults that registries accept."""
        if level > MOST_LEVELS:
            raise InputError(f"it is nested more than {MOST_LEVELS} levels deep")
        if isinstance(schema, list):
            return [self._hooked(branch, level + 1) for branch in schema]
        schema = {"type": schema} if isinstance(schema, str) else schema
        if not isinstance(kind := schema["type"], str):
            return self._hooked(kind, level + 1)
        kept = {"type": kind}
        if kind in NAMED_TYPES:
            kept |= {name: schema[name] for name in ("name", "namespace", "size") if name in schema}
        if kind in _RECORDS:
            fields = [{"name": _short(f["name"]), "type": self._hooked(f["type"], level + 1)} for f in schema["fields"]]
            # A hook runs after its value has been read, so a field that takes no bytes marks a record's start.
            start = {"name": _HOOK, "type": _with_hook({"type": "null"}, self._enter)}
            return _with_hook(kept | {"fields": [start, *fields]}, partial(self._leave, record_conversion(schema)))
        if kind in ("array", "map"):
            part = "items" if kind == "array" else "values"
            return _with_hook(kept | {part: self._hooked(schema[part], level + 1)}, self._count_items)
        if kind == "enum":
            return kept | {"symbols": [_short(symbol) for symbol in schema["symbols"]]}
        # What is left uncounted is quick to read and takes a byte or more, so the message's size bounds it.
        # A null takes none, and has a conversion for that reason.
        return _with_hook(kept, partial(self._convert, convert)) if (convert := conversion(schema)) else kind

    def _enter(self, _: None) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise InputError(f"it is nested more than {MAX_DEPTH} levels deep")

    def _leave(self, convert: Convert | None, record: dict[str, Any]) -> Any:
        self._depth -= 1
        del record[_HOOK]
        self._count_items(record)
        return convert(record) if convert else record

    def _count_items(self, items: Any) -> Any:
        self._count(len(items) or 1)
        return items

    def _convert(self, convert: Convert, value: Any) -> Any:
        self._count(1)
        return convert(value)

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > MOST_VALUES:
            raise InputError(f"it has more values than the limit of {MAX_COLUMNS:,} columns")


def _with_hook(schema: dict[str, Any], hook: Convert) -> dict[str, Any]:
    return schema | {"logicalType": _HOOK, _HOOK: hook}


def _short(name: str) -> str:
    """One byte of a message can stand for it."""
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(f"a name is over the limit of {MAX_NAME_LENGTH:,} characters")
    return name
