"""Pivoted records as text. They are JSON objects, since tags come and go, and are written as CSV where that is due."""

import json
import logging
from collections.abc import Sequence

from fomostream.io.csv_format import CsvFormat
from fomostream.io.csv_layout import Layout
from fomostream.io.fields import Parsed, free_prefix
from fomostream.io.json_format import JsonFormat, render_lines
from fomostream.io.lines import encode
from fomostream.pivot.records import Made
from fomostream.schema.roles import listing
from fomostream.state.dialect import Dialect
from fomostream.stream.results import Results

log = logging.getLogger(__name__)


def as_parsed(made: Made, added: Sequence[str]) -> Parsed:
    """As if they had been read as JSON Lines. `added` is our fields."""
    texts = (json.dumps(record, ensure_ascii=False, separators=(",", ":")) for record in made.records)
    prefixes = (free_prefix(record, added) for record in made.records)
    # The escape of a byte that was not UTF-8 is valid JSON.
    opened = (text[:-1].encode(errors="backslashreplace") + b"," for text in texts)
    return Parsed(made.batch(), list(zip(opened, prefixes, strict=True)), made.places, made=made)


class PivotFormat(JsonFormat):
    """It is CSV once it has been given a header."""

    def __init__(self, bands: tuple[str, ...]) -> None:
        super().__init__(None, Dialect(), bands)
        self.header: list[str] = []
        self._csv: CsvFormat | None = None
        self._has_warned = False

    def use_header(self, header: list[str]) -> None:
        layout = Layout(",", header, range(1))
        line = CsvFormat(layout, [b"\n"], Dialect(), None).rows.join(header)
        self.header, self._csv = header, CsvFormat(layout, [encode(line + "\n")], Dialect(), None)
        self._csv.bands = self.bands
        self.preamble = self._csv.preamble

    def render(self, parsed: Parsed, results: Results) -> bytes:
        if self._csv is None:
            return render_lines(parsed, results)
        records = [json.loads(opened[:-1] + b"}") for opened, _ in parsed.originals]
        if not self._has_warned and (new := sorted(set().union(*records).difference(self.header))):
            self._has_warned = True
            log.warning(
                f"tags that came after the CSV header was written are scored, but have no column: {listing(new)}. "
                "An --output that ends in .jsonl holds every tag"
            )
        cells = (
            ["" if (cell := record.get(name)) is None else str(cell) for name in self.header] for record in records
        )
        return self._csv.render(parsed._replace(originals=list(map(self._csv.rows.join, cells))), results)
