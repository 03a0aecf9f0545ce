"""A file or a pipe as parsed batches, in whichever format it turns out to be."""

import os
import stat
from collections.abc import Iterator, Set
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from fomostream.errors import InputError
from fomostream.io.csv_layout import CsvOptions
from fomostream.io.fields import Parsed
from fomostream.io.lines import LineReader
from fomostream.io.protocols import Format, Source
from fomostream.io.recognition import PARQUET_MARK, recognise
from fomostream.pivot.readings import has_tags
from fomostream.pivot.records import LATE, WILD
from fomostream.schema.cells import Records
from fomostream.schema.keys import key_columns
from fomostream.settings import Routing, Settings
from fomostream.state.dialect import Dialect
from fomostream.stream.batch import Batch


class TextSource(Source):
    """CSV or JSON Lines."""

    def __init__(self, file: IO[bytes], options: CsvOptions, bands: tuple[str, ...] = ()) -> None:
        self.options, self.bands, self._reader = options, bands, LineReader(file.fileno())
        self._size = os.fstat(file.fileno()).st_size or None

    def stop(self) -> None:
        self._reader.stop()

    def batches(self, key: str | None, dialect: Dialect, known: Set[str]) -> Iterator[tuple[Format, Parsed] | None]:
        """Each is parsed while the last one is scored. `dialect` may be saved meanwhile, so it does not run ahead."""
        items = self._parse(key, ahead := copy(dialect), known)
        with ThreadPoolExecutor(1, "parser") as parser:
            coming = parser.submit(list, islice(items, 1))
            while ready := coming.result():
                dialect.settle_as(ahead)
                coming = parser.submit(list, islice(items, 1))
                yield from ready

    def _parse(self, key: str | None, dialect: Dialect, known: Set[str]) -> Iterator[tuple[Format, Parsed] | None]:
        head: list[bytes] = []
        form, reader = None, self._reader
        for lines in reader:
            self.position, self.total = reader.bytes_read, None if reader.is_compressed else self._size
            if lines and form is None:
                head += lines
                form, lines = recognise(head, self.options, key, dialect, known, ended=False, bands=self.bands)
            yield from ((form, parsed) for parsed in form.parse(lines)) if form and lines else [None]
        lines = []
        if form is None:
            form, lines = recognise(head, self.options, key, dialect, known, ended=True, bands=self.bands)
        if form:
            yield from ((form, parsed) for parsed in form.parse(lines, ended=True))


def open_source(
    file: IO[bytes], options: CsvOptions, output: Path | None = None, bands: tuple[str, ...] = ()
) -> Source:
    """The name of the `output` says how to write a table as text. JSON settles its prefix by the `bands`."""
    if not is_parquet(file):
        return TextSource(file, options, bands)
    from fomostream.io.parquet_source import ParquetSource

    return ParquetSource(file, output)


def is_file(file: IO[bytes]) -> bool:
    return stat.S_ISREG(os.fstat(file.fileno()).st_mode)


def is_parquet(file: IO[bytes]) -> bool:
    if not is_file(file):
        return False
    descriptor = file.fileno()
    # Past the file's buffer, as text is read.
    head = os.read(descriptor, 5)
    os.lseek(descriptor, -len(head), os.SEEK_CUR)
    return bool(PARQUET_MARK.match(head))


def read_known_good(path: Path, options: CsvOptions, routing: Routing, settings: Settings) -> Batch:
    """All of a context file. It has keys if its records have the key's columns, and is pivoted if they have tags."""
    parts, key = _read_whole(path, options, replace(routing, pivot=None, step=None, carry=None), settings), routing.key
    names = _names(parts)
    if key is not None and set(key_columns(key, names)).isdisjoint(names):
        return read_known_good(path, options, replace(routing, key=None), settings)
    for column in set(key_columns(key, names)) - set(names):
        raise InputError(f"{path} has a part of the key, but no column {column!r}")
    if has_tags(names, routing):
        names = _names(parts := _read_whole(path, options, routing, settings))
    tables, keys = [np.empty((0, len(names)))], []
    labels: dict[float, str] = {}
    for (records, own_keys, rejected, *_), _, line_numbers, _, made in parts:
        for cause, place in made.first_places.items() if made else ():
            if cause not in (LATE, WILD):
                raise InputError(f"{path}, line {place}: {cause}")
        for row, cause in sorted(rejected.items()):
            raise InputError(f"{path}, line {line_numbers[row]}: {cause}")
        tables.append(np.full((len(records.values), len(names)), np.nan))
        tables[-1][:, [names.index(name) for name in records.names]] = records.values
        labels |= records.labels
        keys += own_keys or []
    if sum(map(len, tables)) < 2:
        raise InputError(f"{path} needs at least 2 rows to serve as a context")
    return Batch(Records(names, np.concatenate(tables), labels), keys or None, {})


def _read_whole(path: Path, options: CsvOptions, routing: Routing, settings: Settings) -> list[Parsed]:
    with path.open("rb") as file:
        try:
            source = open_source(file, options)
            if routing.pivot:
                from fomostream.io.pivot_source import PivotSource

                source = PivotSource(source, routing, settings, is_file=True, as_json=True)
            return [item[1] for item in source.batches(routing.key, Dialect(), set()) if item]
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def _names(parts: list[Parsed]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for part in parts for name in part.batch.records.names))
