"""A Parquet file, a batch at a time."""

from collections.abc import Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from fomostream.errors import InputError
from fomostream.io.fields import Parsed
from fomostream.io.protocols import Format, Source
from fomostream.io.sink import names_json
from fomostream.io.table_format import TableFormat
from fomostream.state.dialect import Dialect

# In one batch.
MOST_CELLS, MOST_ROWS, MOST_BYTES = 2**19, 2**15, 2**23
# A file's metadata does not say how large its rows are once decoded, so they are read this many at a time and weighed.
STEP_ROWS = 64


class ParquetSource(Source):
    """Its memory does not grow with the file, or with a row group."""

    unit = " records"

    def __init__(self, file: IO[bytes], output: Path | None) -> None:
        with _reading():
            self._file = open_parquet(file)
        self.total, self._as_json, self._stopping = self._file.metadata.num_rows, bool(names_json(output)), False

    def stop(self) -> None:
        self._stopping = True

    def batches(self, key: str | None, dialect: Dialect, known: Set[str]) -> Iterator[tuple[Format, Parsed] | None]:
        form = TableFormat(self._file.schema_arrow, key, self._as_json)
        with _reading():
            for table in tables_of(self._file) if self.total else [self._file.schema_arrow.empty_table()]:
                self.position += len(table)
                yield form, form.parse(table)
                if self._stopping:
                    return


def open_parquet(file: IO[bytes]) -> pq.ParquetFile:
    return pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False)


def tables_of(file: pq.ParquetFile) -> Iterator[pa.Table]:
    most_rows = min(MOST_CELLS // max(file.metadata.num_columns, 1), MOST_ROWS)
    coded = [index for index, kind in enumerate(file.schema_arrow.types) if pa.types.is_dictionary(kind)]
    parts, size = list[pa.RecordBatch](), 0
    for part in file.iter_batches(STEP_ROWS, use_threads=False):
        parts.append(part)
        size += part.get_total_buffer_size() + sum(part.column(index).dictionary_decode().nbytes for index in coded)
        if size >= MOST_BYTES or len(parts) * STEP_ROWS >= most_rows:
            yield pa.Table.from_batches(parts).combine_chunks()
            parts, size = [], 0
    if parts:
        yield pa.Table.from_batches(parts).combine_chunks()


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, OverflowError) as error:
        raise InputError(f"cannot read the input as Parquet: {error}") from None
