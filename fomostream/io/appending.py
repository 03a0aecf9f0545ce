"""Append to a file of ours. One that a kill or a power cut has torn is first cut back to where it is whole."""

import bz2
import logging
import lzma
import mmap
import os
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import zstandard

from fomostream.errors import InputError

log = logging.getLogger(__name__)

# By suffix: the bytes that begin a compressed piece, and what unpacks one piece.
PIECES: dict[str, tuple[bytes, Callable[[], Any]]] = {
    ".gz": (b"\x1f\x8b\x08", partial(zlib.decompressobj, wbits=31)),
    ".zst": (b"\x28\xb5\x2f\xfd", lambda: zstandard.ZstdDecompressor().decompressobj()),
    ".bz2": (b"BZh", bz2.BZ2Decompressor),
    ".xz": (b"\xfd7zXZ\0", lzma.LZMADecompressor),
}
STEP_BYTES = 4096


def open_to_append(path: Path, compression: str | None = None) -> IO[bytes]:
    if path.is_file() and (size := path.stat().st_size):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            end = _end_of_last_piece(data, *PIECES[compression]) if compression else data.rfind(b"\n") + 1
        if end is None:
            raise InputError(f"{path} cannot be appended to, since no part of it can be unpacked: give a new name")
        if end < size:
            log.warning(f"{path} ends in the middle of a write, so its last {size - end:,} byte(s) are removed")
            os.truncate(path, end)
    return path.open("ab")


def _end_of_last_piece(data: mmap.mmap, mark: bytes, new_unpacker: Callable[[], Any]) -> int | None:
    """The mark can also turn up within a piece, but what follows it there does not unpack."""
    start = len(data)
    while (start := data.rfind(mark, 0, start)) >= 0:
        unpacker = new_unpacker()
        for at in range(start, len(data), STEP_BYTES):
            try:
                unpacker.decompress(step := data[at : at + STEP_BYTES])
            except (zlib.error, zstandard.ZstdError, OSError, lzma.LZMAError):
                break
            if unpacker.eof:
                return at + len(step) - len(unpacker.unused_data)
    return None
