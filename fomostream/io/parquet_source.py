"""A Parquet file, a batch at a time."""

from collections.abc import Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from fomostream.errors import InputError
from fomostream.io.dialect import Dialect
from fomostream.io.fields import Parsed
from fomostream.io.protocols import Format, Source
from fomostream.io.sink import names_json
from fomostream.io.table_format import TableFormat

# In one batch.
MOST_CELLS, MOST_ROWS = 2**19, 2**15


class ParquetSource(Source):
    """Its memory does not grow with the file, or with a row group."""

    unit = " records"

    def __init__(self, file: IO[bytes], output: Path | None) -> None:
        with _reading():
            self._file = pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False)
        self.total, self._as_json, self._stopping = self._file.metadata.num_rows, bool(names_json(output)), False

    def stop(self) -> None:
        self._stopping = True

    def batches(self, key: str | None, dialect: Dialect, known: Set[str]) -> Iterator[tuple[Format, Parsed] | None]:
        schema = self._file.schema_arrow
        form, size = TableFormat(schema, key, self._as_json), MOST_CELLS // max(self._file.metadata.num_columns, 1)
        with _reading():
            parts = self._file.iter_batches(min(size + 1, MOST_ROWS), use_threads=False)
            for part in parts if self.total else [pa.RecordBatch.from_pylist([], schema)]:
                self.position += len(part)
                yield form, form.parse(pa.Table.from_batches([part]))
                if self._stopping:
                    return


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, OverflowError) as error:
        raise InputError(f"cannot read the input as Parquet: {error}") from None
