"""Share work among the cores. The kernels release the GIL, so plain threads do."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numba
from threadpoolctl import ThreadpoolController

# The cores that this process may use, unless NUMBA_NUM_THREADS says otherwise.
THREADS: int = vars(numba.config)["NUMBA_NUM_THREADS"]
# Waking a thread costs about as much as scoring a dozen rows.
ROWS_PER_THREAD = 32
# A core may be busy with something else, so there are more parts than threads, and each takes what it can.
PARTS_PER_THREAD = 2

Result = TypeVar("Result")


def in_parts(work: Callable[[slice], Result], rows: int, least: int = ROWS_PER_THREAD) -> list[Result]:
    """Call `work` on consecutive slices of `rows` rows, of at least `least` each. It may itself call this."""
    count = min(PARTS_PER_THREAD * THREADS, rows // least)
    if count < 2 or THREADS == 1:
        return [work(slice(0, rows))]
    waiting, results = iter(range(count)), dict[int, Result]()

    def take_parts() -> None:
        for part in waiting:
            results[part] = work(slice(rows * part // count, rows * (part + 1) // count))

    helpers = [_pool(os.getpid()).submit(take_parts) for _ in range(min(THREADS, count) - 1)]
    try:
        take_parts()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return [results[part] for part in range(count)]


class _BlasLimit:
    """The limit is the whole process's, so the first thread to come sets it, and the last to leave lifts it."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._limiter: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limiter = _controller().limit(limits=1, user_api="blas")
                self._hand_over()
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limiter.restore_original_limits()
                self._hand_over()

    def _hand_over(self) -> None:
        """threadpoolctl ignores other threads until the one that set a limit has left such a block."""
        with _controller().limit():
            pass


def single_threaded_blas() -> _BlasLimit:
    """Our NumPy products are small, and BLAS threads spin after each one on the cores that the kernels need."""
    return _blas_limit(os.getpid())


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child does not inherit its parent's threads."""
    return ThreadPoolExecutor(THREADS, "fomostream")


@cache
def _blas_limit(process: int) -> _BlasLimit:
    return _BlasLimit()


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()
