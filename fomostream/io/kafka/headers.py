"""Read a header whose name is not UTF-8. A broker accepts one, and kafka-python would never get past its message."""

from typing import Any

from kafka.record.default_records import DefaultRecordBatch

_read_strictly = DefaultRecordBatch._read_msg


class _Escaping(bytearray):
    """A batch's bytes, any slice of which can be decoded."""

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return _Escaping(part) if isinstance(index, slice) else part

    def decode(self, encoding: str = "utf-8", errors: str = "backslashreplace") -> str:
        return super().decode(encoding, errors)


def escape_header_names() -> None:
    """In every consumer of this process, since kafka-python has no setting for it."""
    DefaultRecordBatch._read_msg = _read_message


def _read_message(batch: DefaultRecordBatch) -> Any:
    try:
        return _read_strictly(batch)
    except UnicodeDecodeError:
        # Header names are all that it decodes, and a batch moves on only once a message has been read.
        batch._buffer = _Escaping(batch._buffer)
        return _read_strictly(batch)
