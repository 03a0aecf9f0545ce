"""Bytes to whole lines, as soon as they arrive."""

import codecs
import os
import queue
import threading
from collections.abc import Iterator

from fomostream.errors import InputError

MAX_RECORD_BYTES = 2**20
# Of a record past that limit, this much comes out.
EXCERPT_BYTES = 1000
READ_BYTES = 2**20
# How long to wait for input before the caller gets a turn to look at signals and timers.
PATIENCE_SECONDS = 0.25


class Oversized(bytes):
    """The start of a line that is over the limit."""


TOO_LONG = f"the record is over the limit of {MAX_RECORD_BYTES:,} bytes; only its start is kept"


class LineReader:
    """Iterating gives all the lines that have arrived, with their endings, or none after a pause."""

    def __init__(self, descriptor: int) -> None:
        self.bytes_read = 0
        self._chunks: queue.Queue[bytes | OSError] = queue.Queue(16)
        self._pending, self._skipping = b"", False
        self._stopping = False
        threading.Thread(target=self._read, args=(descriptor,), daemon=True).start()

    def stop(self) -> None:
        """End the iteration once the whole lines that have been read are handed on."""
        self._stopping = True

    def __iter__(self) -> Iterator[list[bytes]]:
        ended = False
        while not ended and not (self._stopping and self._chunks.empty()):
            data, ended = self._arrived()
            if self.bytes_read < 1024 and (b"\0" in data[:1024] or data.startswith(codecs.BOM_UTF16)):
                raise InputError("the input is not UTF-8 text. Unpack it if it is compressed, or save it as UTF-8 CSV")
            self.bytes_read += len(data)
            yield self._lines(data, ended)

    def _read(self, descriptor: int) -> None:
        try:
            while not self._stopping:
                self._chunks.put(chunk := os.read(descriptor, READ_BYTES))
                if not chunk:
                    return
        except OSError as error:
            self._chunks.put(error)

    def _arrived(self) -> tuple[bytes, bool]:
        data = bytearray()
        while len(data) < READ_BYTES:
            try:
                chunk = self._chunks.get(block=not data, timeout=PATIENCE_SECONDS)
            except queue.Empty:
                break
            if isinstance(chunk, OSError):
                raise InputError(f"cannot read the input: {chunk.strerror}")
            if not chunk:
                return bytes(data), True
            data += chunk
        return bytes(data), False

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
