"""Bytes to whole lines, as soon as they arrive. Compressed ones are unpacked."""

import io
import logging
import queue
import select
import threading
import time
from collections.abc import Iterator
from typing import Any

from xopen import xopen

from fomostream.errors import InputError

log = logging.getLogger(__name__)

MAX_RECORD_BYTES = 2**20
# Of a record past that limit, this much comes out.
EXCERPT_BYTES = 1000
# A batch is all that has arrived, up to about this many bytes or lines.
READ_BYTES, READ_LINES = 2**22, 16_000
# So many show how long its lines are.
SAMPLE_BYTES = 2**14
# Of one read. So many of them may wait.
CHUNK_BYTES, CHUNKS = 2**18, 16
# What is unpacked in one call with a damaged part is lost with it.
UNPACK_BYTES = 2**16
# How long to wait for input before the caller gets a turn to look at signals and timers.
PATIENCE_SECONDS = 0.25
FINISHING_SECONDS = 1.0


class Fragment(bytes):
    """The start of a line, and why there is no more of it."""

    cause: str


class Oversized(Fragment):
    """Of a line that is over the limit."""

    cause = f"the record is over the limit of {MAX_RECORD_BYTES:,} bytes; only its start is kept"


class CutShort(Fragment):
    """Of a line whose end had not come."""

    cause = "the run was stopped before the end of this line came"


class _Descriptor(io.RawIOBase):
    """Waits for bytes even if it is set not to block."""

    def __init__(self, descriptor: int) -> None:
        self._file = io.FileIO(descriptor, closefd=False)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while (count := self._file.readinto(buffer)) is None:
            select.select([self._file], [], [])
        return count


class LineReader:
    """Iterating gives all the lines that have arrived, with their endings, or none after a pause."""

    def __init__(self, descriptor: int) -> None:
        self.bytes_read, self.is_compressed = 0, False
        self._chunks: queue.Queue[bytes | Exception | None] = queue.Queue(CHUNKS)
        self._pending, self._skipping = b"", False
        self._stopping = False
        threading.Thread(target=self._read, args=(descriptor,), daemon=True).start()

    def stop(self) -> None:
        """End the iteration once all that has been read is handed on. A line that has begun gets a moment to end."""
        self._stopping = True

    def __iter__(self) -> Iterator[list[bytes]]:
        while True:
            data, ended, stopped = self._arrived()
            self.bytes_read += len(data)
            lines = self._lines(data, ended)
            if stopped and self._pending.endswith(b"\r"):
                lines.append(self._pending)
            elif stopped and self._pending.strip():
                log.warning(f"stopped in the middle of a line, whose first {len(self._pending):,} bytes are rejected")
                lines.append(CutShort(self._pending))
            yield lines
            if ended or stopped:
                return

    def _read(self, descriptor: int) -> None:
        """Queues the chunks, and then b"" at the end of the input, or None after a stop."""
        chunk = b"\n"
        try:
            file: Any = xopen(plain := io.BufferedReader(_Descriptor(descriptor)), "rb", threads=0)
            self.is_compressed = file is not plain
            size = min(UNPACK_BYTES if self.is_compressed else CHUNK_BYTES, READ_BYTES)
            while chunk and not self._stopping:
                self._chunks.put(chunk := file.read1(size))
            # A byte at a time, so that the next reader of the same pipe starts at a line.
            deadline = time.monotonic() + FINISHING_SECONDS
            while chunk and not chunk.endswith((b"\n", b"\r")) and time.monotonic() < deadline:
                self._chunks.put(chunk := file.read1(1))
            self._chunks.put(None)
        except Exception as error:
            # Each kind of compression has errors of its own.
            self._chunks.put(error)

    def _arrived(self) -> tuple[bytes, bool, bool]:
        """The bytes, whether the input has ended, and whether reading has stopped before that."""
        chunks: list[bytes] = []
        stopping, room = self._stopping, READ_BYTES
        while room > 0:
            try:
                chunk = self._chunks.get(block=not chunks, timeout=PATIENCE_SECONDS)
            except queue.Empty:
                return b"".join(chunks), False, stopping and not chunks
            if isinstance(chunk, Exception) and chunks:
                # What came before it goes first.
                self._chunks.put(chunk)
                break
            if isinstance(chunk, Exception):
                raise InputError(f"cannot read the input: {getattr(chunk, 'strerror', None) or chunk}")
            if not chunk:
                return b"".join(chunks), chunk is not None, chunk is None
            if not chunks:
                sample = chunk[:SAMPLE_BYTES]
                room = min(room, READ_LINES * len(sample) // (sample.count(b"\n") or 1))
            chunks.append(chunk)
            room -= len(chunk)
        return b"".join(chunks), False, False

    def _lines(self, data: bytes, ended: bool) -> list[bytes]:
        lines = (self._pending + data).splitlines(keepends=True)
        # A last carriage return may be half of a line ending.
        self._pending = lines.pop() if lines and not ended and not lines[-1].endswith(b"\n") else b""
        if self._skipping:
            self._skipping, self._pending = (False, self._pending) if lines else (True, b"")
            del lines[:1]
        if len(self._pending) > MAX_RECORD_BYTES:
            lines.append(self._pending)
            self._skipping, self._pending = True, b""
        return within_limit(lines)


def within_limit(lines: list[bytes]) -> list[bytes]:
    if max(map(len, lines), default=0) <= MAX_RECORD_BYTES:
        return lines
    return [Oversized(line[:EXCERPT_BYTES]) if len(line) > MAX_RECORD_BYTES else line for line in lines]


def decode(line: bytes) -> str:
    """Bytes that are not UTF-8 survive the trip through `encode`."""
    return line.decode("utf-8-sig", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
