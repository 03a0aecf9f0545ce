"""State in a folder that one process holds at a time."""

import os
import time
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from fomostream.errors import InputError
from fomostream.state.inbox import LOCK_FILE, STATE_FILE
from fomostream.state.streams import dump_streams, restore_streams
from fomostream.stream.keyed import Streams

SAVE_SECONDS = 10.0
# Large state is saved less often, so that saving takes at most this share of the time.
SAVING_SHARE = 0.05


class StateFolder:
    """Entering locks the folder and restores `streams` from it."""

    def __init__(self, folder: Path, streams: Streams) -> None:
        self.folder, self.streams = folder, streams
        self.file = folder / STATE_FILE
        self.lock = FileLock(folder / LOCK_FILE, timeout=0)
        # An incident has opened or closed since the last save.
        self.changed = self.has_news = False
        self._next_save = time.monotonic() + SAVE_SECONDS

    def __enter__(self) -> Self:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self.lock.acquire()
            if self.file.exists():
                restore_streams(self.streams, self.file.read_bytes())
        except Timeout:
            raise InputError(f"another process is using the state in {self.folder}") from None
        except (InputError, OSError) as error:
            self.lock.release()
            raise InputError(f"cannot resume from {self.file}: {error}. It has been left as it is") from None
        return self

    def __exit__(self, *_: object) -> None:
        self.lock.release()

    def save_if_due(self, idle: bool) -> None:
        if time.monotonic() >= self._next_save or (idle and self.has_news):
            self.save()

    def save(self) -> None:
        if not self.changed:
            return
        started, partial = time.monotonic(), self.file.with_suffix(".partial")
        with partial.open("wb") as file:
            file.write(dump_streams(self.streams))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.file)
        self.changed = self.has_news = False
        self._next_save = time.monotonic() + max(SAVE_SECONDS, (time.monotonic() - started) / SAVING_SHARE)
