"""The container of all that is saved: a JSON header and arrays, with a version and a checksum, as safetensors."""

import io
import json
import math
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from fomostream.errors import InputError

FORMAT = 2
_SHAPES = ".shapes"

Arrays = dict[str, np.ndarray]
# A list stands for its arrays, flat and one after the other.
Tensors = Mapping[str, np.ndarray | list[np.ndarray]]


class Saved(NamedTuple):
    """What a container held, and the format that it was written in."""

    version: int
    header: dict[str, Any]
    arrays: Arrays


class _Tensor(NamedTuple):
    """One whose bytes may lie in several arrays."""

    dtype: np.dtype
    shape: tuple[int, ...]
    pieces: list[np.ndarray]

    @classmethod
    def of(cls, value: np.ndarray | list[np.ndarray]) -> "_Tensor":
        if isinstance(value, list):
            dtype = np.result_type(*{piece.dtype for piece in value})
            return cls(dtype, (sum(piece.size for piece in value),), value)
        return cls(value.dtype, value.shape or (1,), [value])

    def buffers(self) -> Iterator[memoryview]:
        return (np.ascontiguousarray(piece, self.dtype.newbyteorder("<")).data for piece in self.pieces if piece.size)


def pack(header: dict[str, Any], arrays: Tensors) -> bytes:
    write(file := io.BytesIO(), header, arrays)
    return file.getvalue()


def write(file: BinaryIO, header: dict[str, Any], arrays: Tensors) -> None:
    """The library's own writer would need each tensor in one piece, and then copy them all."""
    arrays = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays}
    own = {**arrays, "format": np.array([FORMAT]), "checksum": np.array([_checksum(arrays)])}
    # The widest types come first, which keeps every tensor aligned.
    tensors = sorted(((name, _Tensor.of(own[name])) for name in own), key=lambda each: -each[1].dtype.itemsize)
    index, end = {}, 0
    for name, (dtype, shape, _) in tensors:
        start, end = end, end + dtype.itemsize * math.prod(shape)
        kind = "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"
        index[name] = {"dtype": kind, "shape": shape, "data_offsets": (start, end)}
    text = json.dumps(index, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for _, tensor in tensors:
        file.writelines(tensor.buffers())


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


def joined(parts: list[Arrays]) -> Tensors:
    """Arrays of the same names as two tensors for each name, since safetensors limits how many there can be."""
    arrays: dict[str, np.ndarray | list[np.ndarray]] = {}
    for name in parts[0] if parts else ():
        arrays[name] = [part[name] for part in parts]
        arrays[name + _SHAPES] = np.array([part[name].shape for part in parts], np.int64)
    return arrays


def parted(arrays: Arrays) -> Iterator[Arrays]:
    """What was `joined`."""
    names = [name for name in arrays if name + _SHAPES in arrays]
    for part in zip(*(_pieces(arrays[name], arrays[name + _SHAPES]) for name in names), strict=True):
        yield dict(zip(names, part, strict=True))


def _pieces(flat: np.ndarray, shapes: np.ndarray) -> Iterator[np.ndarray]:
    return map(np.reshape, np.split(flat, shapes.prod(axis=1).cumsum()[:-1]), shapes.tolist())


def _checksum(arrays: Tensors) -> int:
    checksum = 0
    for name in sorted(arrays):
        tensor = _Tensor.of(arrays[name])
        checksum = zlib.crc32(f"{name} {tensor.dtype} {tensor.shape}".encode(), checksum)
        for buffer in tensor.buffers():
            checksum = zlib.crc32(buffer, checksum)
    return checksum
