"""Records out as text: all of the bytes, or an error."""

import io
import logging
import os
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from fomostream.errors import InputError
from fomostream.io.appending import PIECES, open_to_append
from fomostream.io.fields import Parsed, rendered
from fomostream.io.protocols import Format, Sink
from fomostream.stream.results import Results

log = logging.getLogger(__name__)

COMPRESSIONS = tuple(PIECES)
PARQUET_SUFFIXES = (".parquet", ".pq")


class TextSink(Sink):
    """Each batch is compressed by itself, so that the file is whole after a kill, and can be appended to."""

    def __init__(self, file: IO[bytes], path: Path | None = None, begun: bool = False) -> None:
        self.file, self.path, self.is_terminal, self._begun = file, path, file.isatty(), begun
        self._compression: Any = path.suffix.lower()[1:] if path and path.suffix.lower() in COMPRESSIONS else None

    def write(self, form: Format, parsed: Parsed, results: Results) -> None:
        if not self._begun and names_json(self.path) is bool(form.preamble):
            log.warning(f"{self.path} is written as {'CSV' if form.preamble else 'JSON Lines'}, since the input is")
        data = rendered(lambda rows, some: form.render(parsed.part(rows), some), results)
        data = (b"" if self._begun else form.preamble) + data
        if self._compression and data:
            with xopen(packed := io.BytesIO(), "wb", threads=0, format=self._compression) as packer:
                packer.write(data)
            data = packed.getvalue()
        write_all(self.file, data, str(self.path or "the output"))
        self._begun = True

    def finish(self) -> None:
        """Nothing is held back."""


@contextmanager
def open_sink(path: Path | None, resumed: bool) -> Iterator[Sink]:
    """Stdout, with no `path`. A run that has `resumed` from state appends."""
    if path is None:
        if sys.stdout is None:
            raise InputError("stdout is closed. To do without the scores, send them to /dev/null")
        yield TextSink(sys.stdout.buffer)
        return
    goes_on = resumed and path.is_file() and path.stat().st_size > 0
    if (suffix := path.suffix.lower()) not in PARQUET_SUFFIXES:
        with open_to_append(path, suffix if suffix in PIECES else None) if goes_on else path.open("wb") as file:
            yield TextSink(file, path, goes_on and file.tell() > 0)
        return
    if goes_on:
        raise InputError(f"Parquet cannot be appended to, and {path} may hold this state's scores: give a new name")
    from fomostream.io.parquet_sink import ParquetSink

    with ParquetSink(path) as sink:
        yield sink


def names_json(path: Path | None) -> bool | None:
    """True if the name is that of JSON Lines, False if it is that of CSV, and None if it is neither."""
    suffixes = [suffix for suffix in map(str.lower, path.suffixes if path else ()) if suffix not in COMPRESSIONS]
    return {".jsonl": True, ".ndjson": True, ".json": True, ".csv": False}.get(suffixes[-1] if suffixes else "")


def write_all(sink: IO[bytes], data: bytes, name: str) -> None:
    """One write takes only a part after a signal or on a full disk, and none if the sink is set not to block."""
    raw, rest = getattr(sink, "raw", sink), memoryview(data)
    try:
        while rest:
            if (written := raw.write(rest)) is None:
                select.select([], [raw], [])
            rest = rest[written:]
    except BrokenPipeError:
        raise
    except OSError as error:
        _take_back(raw, len(data) - len(rest))
        raise InputError(f"cannot write {name}: {error.strerror}") from None


def _take_back(file: IO[bytes], count: int) -> None:
    """A batch that failed does not count as seen and will come again, so a file must keep no part of it."""
    with suppress(OSError):
        if count and file.tell() == os.fstat(file.fileno()).st_size:
            file.truncate(file.seek(-count, os.SEEK_CUR))
