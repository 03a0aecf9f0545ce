"""State in a folder that one process holds at a time."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from fomostream.errors import InputError
from fomostream.incident import Line
from fomostream.keyed import Streams
from fomostream.state.container import read_containers
from fomostream.state.dialect import Dialect
from fomostream.state.inbox import LOCK_FILE, STATE_FILE
from fomostream.state.streams import dump_parts, restore_parts
from fomostream.stream.batch import Batch

SAVE_SECONDS = 10.0
# Large state is saved less often, so that saving takes at most this share of the time.
SAVING_SHARE = 0.05


class StateFolder:
    """Entering locks the folder, and restores `streams` and `dialect` from it."""

    def __init__(self, folder: Path, new_streams: Callable[[], Streams]) -> None:
        self.folder, self.new_streams = folder, new_streams
        self.streams, self.dialect = new_streams(), Dialect()
        self.file = folder / STATE_FILE
        self.lock = FileLock(folder / LOCK_FILE, timeout=0)
        # The batches that have been delivered since the last save, with their incidents' lines.
        self._journal: list[tuple[Batch, list[Line]]] = []
        self._has_news = self._is_held = False
        self._saved, self._saving_seconds = time.monotonic(), 0.0

    def __enter__(self) -> Self:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self.lock.acquire()
            if self.file.exists():
                self.dialect = self._restore()
        except Timeout:
            raise InputError(f"another process is using the state in {self.folder}") from None
        except (InputError, OSError) as error:
            self.lock.release()
            raise InputError(f"cannot resume from {self.file}: {error}. It has been left as it is") from None
        return self

    def __exit__(self, *_: object) -> None:
        self.lock.release()

    def hold(self) -> None:
        """The output is whole only at its end. Until then nothing is due, and `save_delivered` cannot be used."""
        self._is_held = True

    def note(self, batch: Batch, lines: list[Line]) -> None:
        """Call it once the batch's results are out."""
        if self._is_held:
            self._journal.clear()
        self._journal.append((batch, lines))
        self._has_news = self._has_news or bool(lines)

    def save_if_due(self, idle: bool) -> None:
        # A source with a bookmark would repeat, after a kill, all that has not been saved.
        pause = max(0 if self.dialect.bookmark else SAVE_SECONDS, self._saving_seconds / SAVING_SHARE)
        if not self._is_held and (time.monotonic() >= self._saved + pause or (idle and self._has_news)):
            self.save()

    def save_delivered(self) -> None:
        """For when `streams` has taken a batch whose results did not get out, and so must not count as seen."""
        self.streams = self.new_streams()
        self.streams.quiet = True
        if self._journal and self.file.exists():
            self._restore()
        for batch, lines in self._journal:
            self.streams.replay(batch, lines)
        self.save()

    def save(self) -> None:
        if not self._journal:
            return
        started, partial = time.monotonic(), self.file.with_suffix(".partial")
        try:
            with partial.open("wb") as file:
                file.writelines(dump_parts(self.streams, self.dialect))
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.file)
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            raise InputError(f"cannot save {self.file}: {error.strerror}. Any earlier save is as it was") from None
        self._journal, self._has_news = [], False
        self._saved = time.monotonic()
        self._saving_seconds = self._saved - started

    def _restore(self) -> Dialect:
        with self.file.open("rb") as file:
            return restore_parts(self.streams, read_containers(file))
