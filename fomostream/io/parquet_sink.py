"""Records out as one Parquet file, which takes its name once it is whole."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fomostream.io.fields import Parsed, added_columns
from fomostream.io.protocols import Format, Sink
from fomostream.io.spool import Spool
from fomostream.io.table_format import TableFormat, with_fields
from fomostream.stream.results import Results

# Smaller batches are gathered into one row group.
GROUP_BYTES, GROUP_BATCHES = 2**24, 1000


class ParquetSink(ExitStack, Sink):
    """A table keeps its types. Text waits in a spool, since a column's type is known only from all of its cells."""

    is_durable = False

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self._partial = path, path.with_name(path.name + ".partial")
        self._file = self.enter_context(self._partial.open("wb"))
        self.callback(self._partial.unlink, missing_ok=True)
        # Beside the output, since the temporary folder may be small, or in memory.
        self._spool = Spool(self.enter_context(tempfile.TemporaryFile("w+", dir=path.parent)))  # noqa: SIM115
        self._writer: pq.ParquetWriter | None = None
        self._group: list[pa.Table] = []
        self._group_bytes = 0

    def write(self, form: Format, parsed: Parsed, results: Results) -> None:
        if isinstance(form, TableFormat):
            self._add(with_fields(parsed.originals, added_columns(results), form.prefix))
        else:
            self._spool.add(form, parsed, results)

    def finish(self) -> None:
        for table in () if self._writer else self._spool.tables():
            self._add(table)
        assert self._writer is not None
        self._write_group(self._writer)
        self._writer.close()
        self._file.close()
        self._partial.replace(self.path)

    def _add(self, table: pa.Table) -> None:
        if self._writer is None:
            self._writer = self.enter_context(pq.ParquetWriter(self._file, table.schema))
        self._group.append(table)
        self._group_bytes += table.nbytes
        if self._group_bytes >= GROUP_BYTES or len(self._group) >= GROUP_BATCHES:
            self._write_group(self._writer)

    def _write_group(self, writer: pq.ParquetWriter) -> None:
        if self._group:
            writer.write_table(pa.concat_tables(self._group))
        self._group, self._group_bytes = [], 0
