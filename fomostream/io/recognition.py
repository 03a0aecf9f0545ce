"""Tell from its first lines whether text is CSV or JSON Lines, and how it is laid out."""

import codecs
import re
from collections.abc import Set

from fomostream.errors import InputError
from fomostream.io.csv_format import CsvFormat
from fomostream.io.csv_layout import DELIMITERS, HEAD_LINES, CsvOptions, find_layout, resumed_layout
from fomostream.io.json_format import JsonFormat
from fomostream.io.lines import Fragment, decode
from fomostream.state.dialect import Dialect

# A control character follows, which it would not if this were a column's name.
PARQUET_MARK = re.compile(rb"PAR1[^\t\n\r -\xff]")
_CELL = re.compile(rf'[^{DELIMITERS}"\r\n]+')
_JSON_OBJECT = re.compile(r'\s*\{\s*["}]')
_JSON_DOCUMENT = re.compile(r'\s*(\{\s*$|\[\s*($|[-{\[\d"]))')


def recognise(
    head: list[bytes],
    options: CsvOptions,
    key: str | None,
    dialect: Dialect,
    known: Set[str],
    ended: bool,
    patient: bool = False,
    bands: tuple[str, ...] = (),
) -> tuple[CsvFormat | JsonFormat | None, list[bytes]]:
    """The format, if the lines so far show it, and those of them that hold records. See `find_layout` for `patient`."""
    texts = [decode(line) for line in head[:HEAD_LINES]]
    filled = [text for text in texts if text.strip()]
    if not filled:
        return None, []
    has_objects = any(_JSON_OBJECT.match(text) for text in filled[:3])
    names_columns = not known.isdisjoint(_CELL.findall(filled[0]))
    # A stream of JSON goes on as one, whatever its next line is, unless that is a CSV header of its columns.
    if dialect.is_json and ("{" in filled[0] or not names_columns):
        return JsonFormat(key, dialect, bands), head
    # Under a header that the stream knows, NULs are only a damaged row.
    start = b"".join(head[: 1 if names_columns else 3])[:1024]
    if PARQUET_MARK.match(start):
        raise InputError("Parquet is read from its end, so it cannot be piped or compressed: give the file's name")
    if not has_objects and (b"\0" in start or head[0].startswith(codecs.BOM_UTF16)):
        raise InputError("the input is not UTF-8 text. Unpack it if it is an archive, or save it as UTF-8 CSV")
    if _JSON_DOCUMENT.match(filled[0]) and not any(
        text.startswith('{"') and text.rstrip().endswith("}") for text in filled[1:3]
    ):
        raise InputError(
            "the input is JSON, but not one object per line. Use jq -c '.[]' on an array, or jq -c . on objects"
        )
    if has_objects:
        return JsonFormat(key, dialect, bands), head
    if isinstance(head[0], Fragment):
        raise InputError(f"line 1: {head[0].cause}")
    layout = resumed_layout(texts, options, dialect) or find_layout(texts, options, ended, patient)
    if layout is None:
        return None, []
    if layout.header == dialect.header and layout.subheadings:
        # Columns keep the names under which they were learned.
        layout = layout._replace(names=dialect.names)
    dialect.decimal = options.decimal or (dialect.decimal if dialect.delimiter == layout.delimiter else None)
    return CsvFormat(layout, head, dialect, key), head[layout.header_lines.stop :]
