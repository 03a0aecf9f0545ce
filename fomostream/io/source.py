"""A file or a pipe as parsed batches, in whichever format it turns out to be."""

import codecs
import re
from collections.abc import Iterator, Set
from pathlib import Path

import numpy as np

from fomostream.errors import InputError
from fomostream.io.csv_format import CsvFormat
from fomostream.io.csv_layout import DELIMITERS, CsvOptions, find_layout, resumed_layout
from fomostream.io.dialect import Dialect
from fomostream.io.fields import Parsed
from fomostream.io.json_format import JsonFormat
from fomostream.io.lines import Fragment, LineReader, decode
from fomostream.schema.cells import Records
from fomostream.stream.batch import Batch

Format = CsvFormat | JsonFormat

_CELL = re.compile(rf'[^{DELIMITERS}"\r\n]+')
_JSON_OBJECT = re.compile(r'\s*\{\s*["}]')
_JSON_DOCUMENT = re.compile(r'\s*(\{\s*$|\[\s*($|[-{\[\d"]))')


def read_batches(
    reader: LineReader, options: CsvOptions, key: str | None, dialect: Dialect, known: Set[str] = frozenset()
) -> Iterator[tuple[Format, Parsed] | None]:
    """None stands for a pause in the input. `dialect` and the `known` columns are those of any earlier run."""
    head: list[bytes] = []
    form = None
    for lines in reader:
        if lines and form is None:
            head += lines
            form, lines = _recognise(head, options, key, dialect, known, ended=False)
        yield from ((form, parsed) for parsed in form.parse(lines)) if form and lines else [None]
    lines = []
    if form is None:
        form, lines = _recognise(head, options, key, dialect, known, ended=True)
    if form:
        yield from ((form, parsed) for parsed in form.parse(lines, ended=True))


def read_known_good(path: Path, options: CsvOptions, key: str | None) -> Batch:
    """All of a context file. It has keys if any record has the key column."""
    with path.open("rb") as file:
        try:
            parts = [item[1] for item in read_batches(LineReader(file.fileno()), options, key, Dialect()) if item]
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    names = tuple(dict.fromkeys(name for part in parts for name in part.batch.records.names))
    if key is not None and key not in names:
        return read_known_good(path, options, None)
    tables, keys = [np.empty((0, len(names)))], []
    labels: dict[float, str] = {}
    for (records, own_keys, rejected, *_), _, line_numbers in parts:
        for row, cause in sorted(rejected.items()):
            raise InputError(f"{path}, line {line_numbers[row]}: {cause}")
        tables.append(np.full((len(records.values), len(names)), np.nan))
        tables[-1][:, [names.index(name) for name in records.names]] = records.values
        labels |= records.labels
        keys += own_keys or []
    if sum(map(len, tables)) < 2:
        raise InputError(f"{path} needs at least 2 rows to serve as a context")
    return Batch(Records(names, np.concatenate(tables), labels), keys or None, {})


def _recognise(
    head: list[bytes], options: CsvOptions, key: str | None, dialect: Dialect, known: Set[str], ended: bool
) -> tuple[Format | None, list[bytes]]:
    """The format, if the lines so far show it, and those of them that hold records."""
    texts = [decode(line) for line in head[:1000]]
    filled = [text for text in texts if text.strip()]
    if not filled:
        return None, []
    has_objects = any(_JSON_OBJECT.match(text) for text in filled[:3])
    names_columns = not known.isdisjoint(_CELL.findall(filled[0]))
    # A stream of JSON goes on as one, whatever its next line is, unless that is a CSV header of its columns.
    if dialect.is_json and ("{" in filled[0] or not names_columns):
        return JsonFormat(key, dialect), head
    # Under a header that the stream knows, NULs are only a damaged row.
    start = b"".join(head[: 1 if names_columns else 3])[:1024]
    if not has_objects and (b"\0" in start or head[0].startswith(codecs.BOM_UTF16)):
        raise InputError("the input is not UTF-8 text. Unpack it if it is compressed, or save it as UTF-8 CSV")
    if _JSON_DOCUMENT.match(filled[0]) and not any(
        text.startswith('{"') and text.rstrip().endswith("}") for text in filled[1:3]
    ):
        raise InputError(
            "the input is JSON, but not one object per line. Use jq -c '.[]' on an array, or jq -c . on objects"
        )
    if has_objects:
        return JsonFormat(key, dialect), head
    if isinstance(head[0], Fragment):
        raise InputError(f"line 1: {head[0].cause}")
    layout = resumed_layout(texts, options, dialect) or find_layout(texts, options, ended)
    if layout is None:
        return None, []
    dialect.decimal = options.decimal or (dialect.decimal if dialect.delimiter == layout.delimiter else None)
    return CsvFormat(layout, head, dialect, key), head[layout.header_lines.stop :]
