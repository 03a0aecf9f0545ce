"""A file or a pipe as parsed batches, in whichever format it turns out to be."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fomostream.errors import InputError
from fomostream.io.csv_format import CsvFormat
from fomostream.io.csv_layout import CsvOptions, find_layout
from fomostream.io.fields import Parsed
from fomostream.io.json_format import FIELD_MEMORY, JsonFormat
from fomostream.io.lines import MAX_RECORD_BYTES, LineReader, Oversized, decode
from fomostream.schema.cells import Records
from fomostream.stream.batch import Batch

Format = CsvFormat | JsonFormat

_JSON_OBJECT = re.compile(r'\s*\{\s*["}]')
_JSON_DOCUMENT = re.compile(r'\s*(\{\s*$|\[\s*($|[-{\[\d"]))')


def read_batches(reader: LineReader, options: CsvOptions, key: str | None) -> Iterator[tuple[Format, Parsed] | None]:
    """None stands for a pause in the input."""
    head: list[bytes] = []
    form = None
    for lines in reader:
        if lines and form is None:
            head += lines
            form, lines = _recognise(head, options, key, ended=False)
        if not (form and lines):
            yield None
            continue
        most = FIELD_MEMORY if isinstance(form, JsonFormat) else len(lines)
        for start in range(0, len(lines), most):
            yield form, form.parse(lines[start : start + most])
    lines = []
    if form is None:
        form, lines = _recognise(head, options, key, ended=True)
    if form:
        yield form, form.parse(lines, ended=True)


def read_known_good(path: Path, options: CsvOptions, key: str | None) -> Batch:
    """All of a context file. It has keys if any record has the key column."""
    with path.open("rb") as file:
        try:
            parts = [item[1] for item in read_batches(LineReader(file.fileno()), options, key) if item]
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
    head: list[bytes], options: CsvOptions, key: str | None, ended: bool
) -> tuple[Format | None, list[bytes]]:
    """The format, if the lines so far show it, and those of them that hold records."""
    texts = [decode(line) for line in head[:1000]]
    filled = [text for text in texts if text.strip()]
    if not filled:
        return None, []
    if _JSON_DOCUMENT.match(filled[0]) and not any(
        text.startswith('{"') and text.rstrip().endswith("}") for text in filled[1:3]
    ):
        raise InputError(
            "the input is JSON, but not one object per line. Use jq -c '.[]' on an array, or jq -c . on objects"
        )
    if any(_JSON_OBJECT.match(text) for text in filled[:3]):
        return JsonFormat(key), head
    if type(head[0]) is Oversized:
        raise InputError(f"the first line is over the limit of {MAX_RECORD_BYTES:,} bytes")
    layout = find_layout(texts, options, ended)
    if layout is None:
        return None, []
    return CsvFormat(layout, head, options.decimal, key), head[layout.header_lines.stop :]
