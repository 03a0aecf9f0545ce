"""Read `--planned`, and read it again when it has changed."""

import logging
import math
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fomostream.errors import InputError
from fomostream.io.comments import COMMENT
from fomostream.io.csv_format import CsvFormat
from fomostream.io.csv_layout import CsvOptions
from fomostream.io.lines import LineReader
from fomostream.io.recognition import recognise
from fomostream.schema import stamps
from fomostream.schema.cells import encode
from fomostream.schema.clock import Clock
from fomostream.schema.keys import SERIES, as_key, key_columns
from fomostream.schema.roles import EPOCH_RANGE
from fomostream.settings import Settings
from fomostream.state.dialect import Dialect
from fomostream.stream.plans import NO_PLANS, Plans, Window

log = logging.getLogger(__name__)

REQUIRED = ("start", "end", "kind")
# Whether each is a change.
KINDS = {"maintenance": False, "holiday": False, "change": True, "deploy": True}
# A file that has changed is read once it has been left alone for so long. Half a line may look like a whole one.
REST_SECONDS = 1.0
# Any other column may be a misspelt part of the key, and without it a window would cover every key.
_NOTES = re.compile(r"(comments?|notes?|remarks?|description|#.*|unnamed: \d+|)(\.\d+)?")
_SOME_ZONE = "Asia/Tokyo"


class PlanFile:
    """`plans` are its last good ones. With no path there are none."""

    def __init__(self, path: Path | None = None, key: str | None = None, settings: Settings | None = None) -> None:
        self.path, self.key, self.settings = path, key, settings or Settings()
        self._seen, self._due = self._version(), math.inf
        self.plans = self._read(path) if path else NO_PLANS

    def current(self) -> Plans:
        """Call it on every turn, busy or idle."""
        if (version := self._version()) != self._seen:
            self._seen, self._due = version, time.monotonic() + REST_SECONDS
        elif self.path and time.monotonic() >= self._due:
            self._due = math.inf
            try:
                self.plans = self._read(self.path)
                log.info(f"{self.path} has changed, and has {len(self.plans.windows):,} window(s)")
            except InputError as error:
                log.warning(f"{error}. Its last good version stays in force")
        return self.plans

    def _version(self) -> tuple[int, ...] | None:
        try:
            found = self.path.stat() if self.path else None
        except OSError:
            return None
        return found and (found.st_ino, found.st_size, found.st_mtime_ns)

    def _read(self, path: Path) -> Plans:
        try:
            with path.open("rb") as file:
                lines = [line for some in LineReader(file.fileno()) for line in some]
            form, lines = recognise(lines, CsvOptions(decimal="."), None, Dialect(), set(), ended=True)
            if not isinstance(form, CsvFormat):
                raise InputError("it must be CSV, with the header start,end,kind")
            texts, cells, numbers, rejected, _ = form.rows.split(lines, ended=True)
        except (OSError, InputError) as error:
            raise InputError(f"{path}: {error.strerror if isinstance(error, OSError) else error}") from None
        for row, cause in rejected.items():
            if cause != COMMENT:
                raise InputError(f"{path}, line {numbers[row]}: {cause}")
        width = len(form.names)
        rows = (dict(zip(form.names, cells[row * width : (row + 1) * width], strict=True)) for row in range(len(texts)))
        places = (f"line {number}" for number in numbers)
        return read_plans(form.names, zip(places, rows, strict=True), self.key, self.settings, str(path))


def read_plans(
    names: Sequence[str],
    rows: Iterable[tuple[str, Mapping[str, Any]]],
    key: str | None,
    settings: Settings,
    source: str,
) -> Plans:
    """Each row comes after its place in the `source`."""
    lowered = [name.strip().lower() for name in names]
    if missing := [name for name in REQUIRED if name not in lowered]:
        raise InputError(f"{source}: its header has no column {missing[0]!r}, only: {', '.join(names)}")
    parts = [name.lower() for name in key_columns(key, names)]
    selecting = sorted(
        name for name in lowered if name not in REQUIRED and (name in parts or not _NOTES.fullmatch(name))
    )
    for name in () if key == SERIES else sorted(set(selecting) - set(parts)):
        raise InputError(
            f"{source}: its header has {name!r}, which is no column of the key ({key or 'there is none'}). "
            "If it holds remarks, call it notes"
        )
    clock, windows = Clock(0, settings.timezone, settings.date_order == "dmy"), []
    for place, row in rows:
        cells = {name.strip().lower(): str(cell).strip() for name, cell in row.items()}
        if any(cells[name] for name in (*REQUIRED, *selecting)):
            try:
                windows.append(_window(cells, selecting, clock, settings))
            except InputError as error:
                raise InputError(f"{source}, {place}: {error}") from None
    return Plans(windows, key)


def _window(cells: Mapping[str, str], selecting: list[str], clock: Clock, settings: Settings) -> Window:
    if (is_change := KINDS.get(cells["kind"].lower())) is None:
        raise InputError(f"kind is {cells['kind']!r}, not one of: {', '.join(KINDS)}")
    last = "end" if cells["end"] else "start"
    codes = np.array([_code(name, cells[name], settings) for name in ("start", last)])
    # A date alone is all of that day. A spreadsheet may have added midnight to it.
    if stamps.is_date(codes)[1] and (":" not in cells[last] or (codes[0] == codes[1] and not is_change)):
        codes, clock = np.asarray(clock.cells(codes[:, None])), Clock(0, settings.timezone)
        codes[1:] = stamps.joined(codes[1:], np.array([stamps.from_text("24:00")]))
    start, end = clock.stamps(codes[:, None])[0].tolist()
    if end < start or (end == start and not is_change):
        raise InputError(f"it must end after its start, {cells['start']}, and its end is {cells['end'] or 'empty'}")
    # Only a stamp with no offset of its own moves with the zone that it is read in.
    plain, zoned = (Clock(0, zone).stamps(codes[:, None])[0] for zone in (None, _SOME_ZONE))
    is_local = (plain != zoned) & (settings.timezone is None)
    if is_local[0] != is_local[1]:
        raise InputError("only one of its start and its end has a zone. Give both one, or set --timezone")
    selector = tuple((name, as_key(cells[name])) for name in selecting if cells[name])
    return Window(start, end, is_change, bool(is_local[0]), selector)


def _code(name: str, text: str, settings: Settings) -> float:
    codes = encode((name,), [text], 1).values[0]
    if not codes[0] > EPOCH_RANGE[0] or np.isnan(Clock(0).stamps(codes[:, None])[0, 0]):
        raise InputError(f"{name} is {text!r}, not a date with a year, such as 2025-12-24 or 2025-12-24 18:30")
    if stamps.could_swap(codes)[0] and settings.date_order == "auto":
        raise InputError(f"{name} is {text!r}, which could have the day or the month first. Give --date-order")
    return float(codes[0])
