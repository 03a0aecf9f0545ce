"""Write all of the bytes, or fail."""

import select
from typing import IO

from fomostream.errors import InputError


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
        raise InputError(f"cannot write {name}: {error.strerror}") from None
