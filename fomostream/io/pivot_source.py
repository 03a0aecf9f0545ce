"""A file or a pipe of readings, as a source of records."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from contextlib import closing
from pathlib import Path

from fomostream.errors import InputError
from fomostream.io.csv_format import CsvFormat
from fomostream.io.fields import Parsed
from fomostream.io.json_format import JsonFormat
from fomostream.io.pivot_format import PivotFormat, as_parsed
from fomostream.io.protocols import Format, Source
from fomostream.io.sink import PARQUET_SUFFIXES, names_json
from fomostream.io.table_format import TableFormat
from fomostream.pivot.account import PATIENCE_READINGS, ColumnCheck, refuse_dates_in_doubt
from fomostream.pivot.readings import Found
from fomostream.pivot.records import Made, Pivot
from fomostream.pivot.sorting import DISORDERED, Sorter
from fomostream.settings import Routing, Settings
from fomostream.state.dialect import Dialect

log = logging.getLogger(__name__)

Item = tuple[Format, Parsed] | None

# In saved state, for an output that is appended to.
HEADER = "csv_header"


class PivotSource(Source):
    """A file is read to its end first, to learn its order and its tags. A pipe is taken as it comes."""

    def __init__(
        self,
        rows: Source,
        routing: Routing,
        settings: Settings,
        is_file: bool,
        goes_on: bool = False,
        output: Path | None = None,
        as_json: bool | None = None,
    ) -> None:
        """It `goes_on` if a later run will complete its last records. `as_json` overrides the name of the `output`."""
        self.rows, self.routing, self.settings, self.is_file, self.goes_on = rows, routing, settings, is_file, goes_on
        self.unit, self._form, self._stopping = rows.unit, PivotFormat(settings.bands), False
        # A Parquet file is made from the objects, so that it has every tag.
        is_parquet = output is not None and output.suffix.lower() in PARQUET_SUFFIXES
        self._as_json = as_json or is_parquet or names_json(output)
        self._appends = output is not None and output.is_file() and output.stat().st_size > 0
        self._columns: dict[str, None] = {}
        self._counts = Counter[str]()

    def stop(self) -> None:
        self._stopping = True
        self.rows.stop()

    def batches(self, key: str | None, dialect: Dialect, known: Set[str]) -> Iterator[Item]:
        pivot = Pivot(self.routing, self.settings, dialect.half_made)
        if self._appends and HEADER in dialect.half_made and not self._as_json:
            self._form.use_header(dialect.half_made[HEADER])
        founds = self._found(pivot, dialect)
        for found in self._in_order(founds) if self.is_file else founds:
            yield from self._items(pivot.take(found), pivot) if found else [None]
        if not self.goes_on:
            yield from self._items(pivot.finish(), pivot)
        elif count := sum(len(steps.open) for steps in pivot.keys.values()):
            log.info(f"{count:,} half-made record(s) wait in the state for later readings")
        if not self.is_file and self._counts["disordered"] > DISORDERED * max(self._counts["read"], PATIENCE_READINGS):
            trouble = (
                f"{self._counts['disordered']:,} of {self._counts['read']:,} readings were out of order. If they are "
                "sorted by tag, or newest first, sort them by time or give the file's name: a pipe cannot be sorted"
            )
            # With state, an export may overlap the last one.
            if not self.goes_on:
                raise InputError(trouble)
            log.warning(trouble)

    def _found(self, pivot: Pivot, dialect: Dialect) -> Iterator[Found | None]:
        check, is_resumed = ColumnCheck(self.routing, self.settings), bool(pivot.keys)
        for item in self.rows.batches(
            self.routing.key, dialect, set(self.routing.pivot_columns) if is_resumed else set()
        ):
            self.position, self.total = self.rows.position, self.rows.total
            if item is None:
                yield None
                continue
            form, parsed = item
            assert isinstance(form, CsvFormat | JsonFormat | TableFormat)
            is_json = isinstance(form, JsonFormat)
            self._as_json = is_json if self._as_json is None else self._as_json
            found = pivot.finder.find(parsed.batch, form.as_written(parsed), parsed.line_numbers)
            refuse_dates_in_doubt(found, "line")
            # JSON may be resumed at messages of another kind, which a run that had not stopped would go through.
            if not (is_resumed and is_json):
                check.see(found, "line", is_header=not is_json)
            yield found
        if not is_resumed:
            check.finish()

    def _in_order(self, founds: Iterable[Found | None]) -> Iterator[Found | None]:
        with closing(Sorter(Pivot(self.routing, self.settings))) as sorter:
            count = 0
            for found in founds:
                sorter.add(found.readings if found else [])
                count += len(found.readings) if found else 0
                yield found and found._replace(readings=[])
            if sorter.is_needed:
                log.info("the readings are not in the order of their times, so they are sorted")
            self._columns, self.position, self.total = sorter.columns, 0, self.position
            for found in sorter.batches():
                if self._stopping:
                    return
                self.position += self.total * len(found.readings) // count
                yield found

    def _items(self, mades: Iterable[Made], pivot: Pivot) -> Iterator[Item]:
        for made in mades:
            self._counts.update(read=made.read, disordered=made.disordered.total())
            if made.records and not (self._as_json or self._form.header):
                self._form.use_header(self._header(pivot))
                made.changes[HEADER] = self._form.header
            yield self._form, as_parsed(made, self._form.added)

    def _header(self, pivot: Pivot) -> list[str]:
        first = dict.fromkeys(name for key in pivot.keys for name in pivot.columns(key, ()))
        tags = set(self._columns).union(self.routing.marks, *(steps.last for steps in pivot.keys.values()))
        return [*first, *sorted(tags - first.keys())]
