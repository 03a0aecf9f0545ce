"""Whatever one record raises, it is rejected with a reason, and the rest go on."""

import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TypeVar

from fomostream.errors import InputError

log = logging.getLogger(__name__)

# These are about the run or the machine, so they are never put down to a record.
FATAL: tuple[type[Exception], ...] = (InputError, OSError, MemoryError)

Result = TypeVar("Result")
# Takes a row, and the cause.
Reject = Callable[[int, str], object]


def cause_of(error: Exception) -> str:
    """For the record that raised it. A fatal error is raised again."""
    if isinstance(error, FATAL):
        raise error
    origin = traceback.extract_tb(error.__traceback__)[-1]
    _report(type(error).__name__, Path(origin.filename).name, origin.lineno)
    return f"fomostream failed on it: {type(error).__name__}: {error}"[:200].encode(errors="backslashreplace").decode()


@contextmanager
def rejecting(row: int, reject: Reject) -> Iterator[None]:
    """For work on one record."""
    try:
        yield
    except Exception as error:
        reject(row, cause_of(error))


def isolated(work: Callable[[slice], Result], size: int, reject: Reject) -> Result:
    """For work on many, which must be safe to repeat. Those that raise are found by bisection.

    `reject` must make its row harmless. If the work fails even then, no record was to blame, and the error stands.
    """
    return (_attempt(work, 0, size, reject) or [work(slice(0, size))])[0]


def _attempt(work: Callable[[slice], Result], start: int, stop: int, reject: Reject) -> list[Result]:
    """As a closure it would refer to itself, and keep its batch in memory until a full collection."""
    try:
        return [work(slice(start, stop))]
    except Exception as error:
        cause = cause_of(error)
    if stop - start == 1:
        reject(start, cause)
    elif stop > start:
        _attempt(work, start, middle := (start + stop) // 2, reject)
        _attempt(work, middle, stop, reject)
    return []


@cache
def _report(kind: str, file: str, line: int | None) -> None:
    """Once for each place, so that a stream of such records does not flood the log."""
    log.warning(f"going on past a record that raised {kind} at {file}:{line}. This is a bug: please report it")
