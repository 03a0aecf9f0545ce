"""The container of all that is saved: a JSON header and arrays, with a version and a checksum, as safetensors."""

import json
import os
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from fomostream.errors import InputError

FORMAT = 3
_SHAPES = ".shapes"
# In bytes, of the list of tensors that a container begins with.
LONGEST_INDEX = 2**27

Arrays = dict[str, np.ndarray]


class Saved(NamedTuple):
    """What a container held, and the format that it was written in."""

    version: int
    header: dict[str, Any]
    arrays: Arrays


def pack(header: dict[str, Any], arrays: Arrays) -> bytes:
    arrays = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)} | arrays
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return safetensors.numpy.save(arrays | {"format": np.array([FORMAT]), "checksum": np.array([_checksum(arrays)])})


def unpack(blob: bytes) -> Saved:
    try:
        arrays = safetensors.numpy.load(blob)
        version = arrays.pop("format").item()
        if version > FORMAT:
            raise InputError(f"it has format {version}, which needs a newer fomostream")
        checksum = arrays.pop("checksum").item()
    except (SafetensorError, KeyError) as error:
        raise InputError(f"it is damaged, or is not fomostream state ({error})") from None
    if version < 1 or checksum != _checksum(arrays):
        raise InputError("it is damaged: its checksum does not match")
    return Saved(version, json.loads(arrays.pop("header").tobytes()), arrays)


def read_containers(file: BinaryIO) -> Iterator[bytes]:
    """A file may hold several, one after the other. All that follows one whose end cannot be told is one more."""
    while start := file.read(8):
        size = int.from_bytes(start, "little")
        index = file.read(size if size < LONGEST_INDEX else -1)
        try:
            end = int(max(tensor["data_offsets"][1] for tensor in json.loads(index).values()))
        except (ValueError, LookupError, TypeError, AttributeError):
            end = -1
        yield start + index + file.read(end if 0 <= end <= os.fstat(file.fileno()).st_size else -1)


def joined(parts: list[Arrays]) -> Arrays:
    """Arrays of the same names as two tensors for each name, since safetensors limits how many there can be."""
    arrays = {}
    for name in parts[0] if parts else ():
        arrays[name] = np.concatenate([part[name].ravel() for part in parts])
        arrays[name + _SHAPES] = np.array([part[name].shape for part in parts], np.int64)
    return arrays


def parted(arrays: Arrays) -> Iterator[Arrays]:
    """What was `joined`."""
    names = [name for name in arrays if name + _SHAPES in arrays]
    for part in zip(*(_pieces(arrays[name], arrays[name + _SHAPES]) for name in names), strict=True):
        yield dict(zip(names, part, strict=True))


def _pieces(flat: np.ndarray, shapes: np.ndarray) -> Iterator[np.ndarray]:
    return map(np.reshape, np.split(flat, shapes.prod(axis=1).cumsum()[:-1]), shapes.tolist())


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(array.data, zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum))
    return checksum
