"""JSON objects in and out, for JSON Lines and for Kafka. Our fields are spliced into the object's own bytes."""

import codecs
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby
from typing import Any, NamedTuple, TypeVar

import orjson

from fomostream.errors import InputError
from fomostream.io.digits import spell_bands
from fomostream.io.fields import ADDED, Parsed, band_fields, free_prefix
from fomostream.io.lines import Fragment
from fomostream.io.reasons import reason
from fomostream.isolation import cause_of, isolated, rejecting
from fomostream.schema.cells import MAX_COLUMNS, MAX_DEPTH, encode, encode_mappings, flatten
from fomostream.schema.keys import key_columns, read_keys
from fomostream.state.dialect import Dialect
from fomostream.stream.batch import Batch
from fomostream.stream.results import Results

SOURCE = ("source_partition", "source_offset")
# In one batch, which has a column for each field of any of its records.
MOST_CELLS = 2**17
_KINDS = {list: "an array", str: "a string", type(None): "null", bool: "a boolean"}

Fielded = TypeVar("Fielded", bound=tuple[Any, ...])


class _Object(NamedTuple):
    """One line or message."""

    fields: dict[str, Any]  # flattened, and none if it is rejected
    # Its bytes up to the closing brace, ready for another field, and the prefix that ours take.
    original: tuple[bytes, str]
    cause: str | None
    key_columns: list[str]


class JsonFormat:
    """Parses and renders one input's objects."""

    preamble = b""

    def __init__(
        self, key: str | None, dialect: Dialect, bands: tuple[str, ...] = (), added: tuple[str, ...] = ADDED
    ) -> None:
        self.key, self.dialect, self.bands, self.added = key, dialect, bands, added + band_fields(bands)
        dialect.is_json = True
        self._lines_read = 0
        # The fields of the last object if it was flat, since the next is nearly always like it.
        self._shape: tuple[str, ...] | None = None
        self._key_columns = key_columns(key, ())

    def parse(self, lines: list[bytes], ended: bool = False) -> Iterator[Parsed]:
        numbered = [(number, line) for number, line in enumerate(lines, self._lines_read + 1) if not line.isspace()]
        self._lines_read += len(lines)
        return self.parse_objects([line for _, line in numbered], [number for number, _ in numbered])

    def parse_objects(
        self, texts: list[bytes], places: Sequence[int], default_keys: Sequence[str] = ()
    ) -> Iterator[Parsed]:
        start = 0
        while start < len(texts):
            part = slice(start, start + MOST_CELLS // max(len(self._shape or ()), 16))
            parsed = None
            # If it fails, the slower way finds the record.
            with rejecting(0, lambda *_: None):
                if alike := self._read_alike(texts[part]):
                    parsed = self._alike_batch(alike, texts[part], places[part], default_keys[part])
            if parsed:
                yield parsed
                start = part.stop
                continue
            for objects in in_batches(map(self._read, texts[part])):
                part = slice(start, start := start + len(objects))
                yield self._isolated_batch(objects, places[part], default_keys[part])

    def as_written(self, parsed: Parsed) -> list[dict[str, Any]]:
        """Each record's fields, flattened, before they were read as numbers. A rejected one has none."""
        texts = (opened.removesuffix(b",") + b"}" for opened, _ in parsed.originals)
        return [{} if row in parsed.batch.rejected else flatten(_load(text)) for row, text in enumerate(texts)]

    def render(self, parsed: Parsed, results: Results) -> bytes:
        rejected = {row: f"line {parsed.line_numbers[row]}: {cause}" for row, cause in results.rejected.items()}
        return render_lines(parsed, results._replace(rejected=rejected))

    def _read_alike(self, texts: list[bytes]) -> list[dict[str, Any]] | None:
        """Quickly, if all are flat objects with the last one's fields."""
        data = b"".join(texts)
        if not self._shape or b"[" in data or data.count(b"{") != len(texts) or set(map(type, texts)) != {bytes}:
            return None
        try:
            records = list(map(orjson.loads, texts))
        except orjson.JSONDecodeError:
            return None
        if set(map(type, records)) != {dict} or not all(map(self._shape.__eq__, map(tuple, records))):
            return None
        keys = (record.get(column) for column in self._key_columns for record in records)
        return None if any(map(_is_rounded, keys)) else records

    def _alike_batch(
        self, records: list[dict[str, Any]], texts: list[bytes], places: Sequence[int], default_keys: Sequence[str]
    ) -> Parsed:
        cells, rejected, keys = list(chain.from_iterable(map(dict.values, records))), dict[int, str](), None
        if self.key is not None:
            keys = _read_keys(self._key_columns, records, range(len(records)), default_keys, rejected)
        prefix = self.dialect.prefix
        originals = [(text.strip()[:-1] + b",", prefix) for text in texts]
        return Parsed(Batch(encode(tuple(records[0]), cells, len(records)), keys, rejected), originals, places)

    def _read(self, text: bytes) -> _Object:
        opened = None
        try:
            fields = _load(text)
            opened = text.strip().removeprefix(codecs.BOM_UTF8)[:-1] + (b"," if fields else b"")
            if tuple(fields) != self._shape or opened.count(b"{") > 1 or b"[" in opened:
                self._shape, self.dialect.prefix = None, free_prefix(fields, self.added)
                nested, fields = fields, flatten(fields)
                self._shape = tuple(fields) if fields.keys() == nested.keys() else None
                self._key_columns = key_columns(self.key, fields)
            for column in self._key_columns:
                if _is_rounded(fields.get(column)):
                    fields = flatten(_load_exactly(text))
            return _Object(fields, (opened, self.dialect.prefix), None, self._key_columns)
        except Exception as error:
            self._shape, cause = None, str(error) if isinstance(error, InputError) else cause_of(error)
            return _Object({}, (opened or as_raw(text), self.dialect.prefix), cause, self._key_columns)

    def _isolated_batch(self, objects: list[_Object], places: Sequence[int], default_keys: Sequence[str]) -> Parsed:
        def blank(row: int, cause: str) -> None:
            objects[row] = objects[row]._replace(fields={}, cause=cause)

        return isolated(lambda rows: self._batch(objects[rows], places[rows], default_keys[rows]), len(objects), blank)

    def _batch(self, objects: list[_Object], places: Sequence[int], default_keys: Sequence[str]) -> Parsed:
        records, originals, causes, columns = zip(*objects, strict=True)
        rejected, keys = {row: cause for row, cause in enumerate(causes) if cause}, list[str]()
        for names, run in groupby(columns) if self.key is not None else ():
            rows = range(len(keys), len(keys) + len(list(run)))
            keys += _read_keys(names, records, rows, default_keys, rejected)
        return Parsed(Batch(encode_mappings(records), keys or None, rejected), list(originals), places)


def in_batches(objects: Iterable[Fielded]) -> Iterator[list[Fielded]]:
    """Of tuples that begin with a record's fields. One wide record widens only a few others."""
    batch: list[Fielded] = []
    names: set[str] = set()
    for each in objects:
        names.update(each[0])
        if batch and (len(names) * len(batch) >= MOST_CELLS or len(names) > MAX_COLUMNS):
            yield batch
            batch, names = [], set(each[0])
        batch.append(each)
    if batch:
        yield batch


def as_raw(text: bytes) -> bytes:
    """An object that holds any bytes as text, up to its closing brace."""
    return b'{"raw":%s,' % orjson.dumps(text.rstrip(b"\r\n").decode(errors="backslashreplace"))


def render_lines(parsed: Parsed, results: Results) -> bytes:
    return b"}\n".join([*render_open(parsed, results), b""])


def render_open(parsed: Parsed, results: Results) -> list[bytes]:
    """Each record with our fields, but for its closing brace."""
    scores, p_values, rendered = results.scores.tolist(), results.p_values.tolist(), []
    for row, (opened, prefix) in enumerate(parsed.originals):
        normal, outlier, _ = _templates(prefix)
        if row in results.causes:
            why = json.dumps(reason(results.causes[row])).encode()
            rendered.append(outlier % (opened, scores[row], p_values[row], why))
        elif not math.isnan(scores[row]):
            rendered.append(normal % (opened, scores[row], p_values[row]))
        else:
            rendered.append(render_unscored(opened, prefix, results.rejected.get(row, "")))
    bands = tuple(results.bands)
    for row, numbers in enumerate(zip(*spell_bands(results.bands, "null"), strict=True)):
        rendered[row] += (_band_template(parsed.originals[row][1], bands) % numbers).encode()
    return rendered


def render_no_bands(prefix: str, bands: tuple[str, ...]) -> bytes:
    return (_band_template(prefix, bands) % (("null",) * len(band_fields(bands)))).encode()


def render_unscored(opened: bytes, prefix: str, cause: str) -> bytes:
    """With no cause for rejection, it is in warm-up."""
    return _templates(prefix)[-1] % (opened, b"rejected" if cause else b"warmup", json.dumps(cause).encode())


@lru_cache
def _templates(prefix: str) -> tuple[bytes, ...]:
    kinds = [
        ('"scored"', "%.6g", "%.4g", "false", '""'),
        ('"scored"', "%.6g", "%.4g", "true", "%s"),
        ('"%s"', "null", "null", "null", "%s"),
    ]
    fields = (",".join(f'"{prefix}{name}":{value}' for name, value in zip(ADDED, kind, strict=True)) for kind in kinds)
    return tuple(f"%s{text}".encode() for text in fields)


@lru_cache
def _band_template(prefix: str, bands: tuple[str, ...]) -> str:
    return "".join(f",{json.dumps(prefix + name).replace('%', '%%')}:%s" for name in band_fields(bands))


def _read_keys(
    columns: list[str],
    records: Sequence[dict[str, Any]],
    rows: range,
    default_keys: Sequence[str],
    rejected: dict[int, str],
) -> list[str]:
    """Of these `rows`. One that has no part of the key takes its default."""
    cells = {name: ["" if (cell := records[row].get(name)) is None else cell for row in rows] for name in columns}
    keys = read_keys(cells, causes := dict[int, str]())
    for index, cause in causes.items():
        row = rows[index]
        if default_keys and all(records[row].get(name) is None for name in columns):
            (keys[index],) = read_keys({",".join(columns): [default_keys[row]]}, own := dict[int, str]())
            cause = own.get(0, "")
        if cause:
            rejected.setdefault(row, cause)
    return keys


def _is_rounded(cell: Any) -> bool:
    """orjson rounds an integer of over 64 bits."""
    return type(cell) is float and abs(cell) >= 2**63


def _load(text: bytes) -> dict[str, Any]:
    if isinstance(text, Fragment):
        raise InputError(text.cause)
    try:
        record = orjson.loads(text)
    except orjson.JSONDecodeError:
        # Python writes NaN and Infinity, which strict JSON lacks.
        record = _load_exactly(text)
    if type(record) is not dict:
        raise InputError(f"it is {_KINDS.get(type(record), 'a number')}, not a JSON object")
    return record


def _load_exactly(text: bytes) -> Any:
    try:
        return json.loads(text.decode("utf-8-sig"))
    except RecursionError:
        raise InputError(f"the record is nested more than {MAX_DEPTH} levels deep") from None
    except ValueError as error:
        detail = f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        raise InputError(f"it is not JSON: {detail}" if text else "the message is empty") from None
