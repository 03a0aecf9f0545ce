"""JSON objects in and out, for JSON Lines and for Kafka. Our fields are spliced into the object's own bytes."""

import codecs
import json
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import orjson

from fomostream.errors import InputError
from fomostream.io.fields import ADDED, Parsed, free_prefix
from fomostream.io.lines import TOO_LONG, Oversized
from fomostream.io.reasons import reason
from fomostream.schema.cells import MAX_COLUMNS, MAX_DEPTH, encode_mappings, flatten
from fomostream.stream.batch import Batch
from fomostream.stream.results import Results

SOURCE = ("source_partition", "source_offset")
# A field that this many records in a row lack gives up its place under the limit. By then it has left the context.
# No batch is longer, so none has more fields than the limit.
FIELD_MEMORY = 8192
_KINDS = {list: "an array", str: "a string", type(None): "null", bool: "a boolean"}


class JsonFormat:
    """Parses and renders one input's objects. It remembers their fields, to hold them to the limit."""

    preamble = b""

    def __init__(self, key: str | None, added: tuple[str, ...] = ADDED) -> None:
        self.key, self.added = key, added
        # For each field that counts against the limit, the last record that had it.
        self._last_seen: dict[str, int] = {}
        self._lines_read = self._records_read = 0
        # Those of the last object, since the next is nearly always like it.
        self._shape: tuple[str, ...] = ()
        self._prefix = ""

    def parse(self, lines: list[bytes], ended: bool = False) -> Parsed:
        numbered = [(number, line) for number, line in enumerate(lines, self._lines_read + 1) if not line.isspace()]
        self._lines_read += len(lines)
        return self.parse_objects([line for _, line in numbered], [number for number, _ in numbered])

    def parse_objects(self, texts: list[bytes], places: Sequence[int], default_keys: Sequence[str] = ()) -> Parsed:
        records, originals, rejected = [], [], {}
        for row, text in enumerate(texts):
            # An object up to its closing brace, ready for another field.
            opened = None
            self._records_read += 1
            try:
                record = _load(text)
                opened = text.strip().removeprefix(codecs.BOM_UTF8)[:-1] + (b"," if record else b"")
                if tuple(record) != self._shape or opened.count(b"{") > 1 or b"[" in opened:
                    record = self._reshape(record)
            except InputError as error:
                record, rejected[row] = {}, str(error)
            if opened is None:
                opened = b'{"raw":%s,' % orjson.dumps(text.rstrip(b"\r\n").decode(errors="backslashreplace"))
            records.append(record)
            originals.append((opened, self._prefix))
        keys = None if self.key is None else self._keys(self.key, records, default_keys, rejected)
        return Parsed(Batch(encode_mappings(records), keys, rejected), originals, places)

    def render(self, parsed: Parsed, results: Results) -> bytes:
        rejected = {row: f"line {parsed.line_numbers[row]}: {cause}" for row, cause in results.rejected.items()}
        return b"}\n".join([*render_open(parsed, results._replace(rejected=rejected)), b""])

    def _reshape(self, record: dict[str, Any]) -> dict[str, Any]:
        self._last_seen |= dict.fromkeys(self._shape, self._records_read - 1)
        self._shape, self._prefix = (), free_prefix(record, self.added)
        flat = flatten(record)
        if not self._has_room_for(flat):
            oldest = self._records_read - FIELD_MEMORY
            self._last_seen = {name: seen for name, seen in self._last_seen.items() if seen > oldest}
            if not self._has_room_for(flat):
                raise InputError(f"its fields would take the stream over the limit of {MAX_COLUMNS:,} columns")
        self._last_seen |= dict.fromkeys(flat, self._records_read)
        if flat.keys() == record.keys():
            self._shape = tuple(record)
        return flat

    def _has_room_for(self, flat: dict[str, Any]) -> bool:
        return len(self._last_seen) + sum(name not in self._last_seen for name in flat) <= MAX_COLUMNS

    @staticmethod
    def _keys(key: str, records: list[dict[str, Any]], defaults: Sequence[str], rejected: dict[int, str]) -> list[str]:
        keys = []
        for row, record in enumerate(records):
            value = record.get(key)
            keys.append(str(value) if value is not None else defaults[row] if defaults else "")
            if not keys[-1]:
                rejected.setdefault(row, f"it has no key {key}")
        return keys


def render_open(parsed: Parsed, results: Results) -> list[bytes]:
    """Each record with our fields, but for its closing brace."""
    scores, p_values, rendered = results.scores.tolist(), results.p_values.tolist(), []
    for row, (opened, prefix) in enumerate(parsed.originals):
        normal, outlier, unscored = _templates(prefix)
        if row in results.causes:
            why = json.dumps(reason(results.causes[row])).encode()
            rendered.append(outlier % (opened, scores[row], p_values[row], why))
        elif not math.isnan(scores[row]):
            rendered.append(normal % (opened, scores[row], p_values[row]))
        else:
            cause = results.rejected.get(row, "")
            rendered.append(unscored % (opened, b"rejected" if cause else b"warmup", json.dumps(cause).encode()))
    return rendered


@cache
def _templates(prefix: str) -> tuple[bytes, ...]:
    kinds = [
        ('"scored"', "%.6g", "%.4g", "false", '""'),
        ('"scored"', "%.6g", "%.4g", "true", "%s"),
        ('"%s"', "null", "null", "null", "%s"),
    ]
    fields = (",".join(f'"{prefix}{name}":{value}' for name, value in zip(ADDED, kind, strict=True)) for kind in kinds)
    return tuple(f"%s{text}".encode() for text in fields)


def _load(text: bytes) -> dict[str, Any]:
    if type(text) is Oversized:
        raise InputError(TOO_LONG)
    try:
        record = orjson.loads(text)
    except orjson.JSONDecodeError:
        try:
            # Python writes NaN and Infinity, which strict JSON lacks.
            record = json.loads(text.decode("utf-8-sig"))
        except RecursionError:
            raise InputError(f"the record is nested more than {MAX_DEPTH} levels deep") from None
        except ValueError as error:
            detail = f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
            raise InputError(f"it is not JSON: {detail}" if text else "the message is empty") from None
    if type(record) is not dict:
        raise InputError(f"it is {_KINDS.get(type(record), 'a number')}, not a JSON object")
    return record
