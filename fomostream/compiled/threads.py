"""Share rows among the cores. The kernels release the GIL, so plain threads do."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numba
from threadpoolctl import ThreadpoolController

# The cores that this process may use, unless NUMBA_NUM_THREADS says otherwise.
THREADS: int = vars(numba.config)["NUMBA_NUM_THREADS"]
# Waking a thread costs about as much as scoring a dozen rows.
ROWS_PER_THREAD = 32

Result = TypeVar("Result")


def in_parts(work: Callable[[slice], Result], rows: int, least: int = ROWS_PER_THREAD) -> list[Result]:
    """Call `work` on consecutive slices of `rows` rows, each on its own thread and with at `least` so many."""
    parts = max(1, min(THREADS, rows // least))
    first, *others = (slice(*ends) for ends in pairwise(rows * part // parts for part in range(parts + 1)))
    pending = [_pool(os.getpid(), "parts").submit(work, part) for part in others]
    return [work(first), *(future.result() for future in pending)]


def beside(work: Callable[[], Result]) -> Future[Result]:
    """Start `work` on another thread. It may itself call `in_parts`, which has threads of its own."""
    return _pool(os.getpid(), "beside").submit(work)


def single_threaded_blas() -> AbstractContextManager[Any]:
    """Our NumPy products are small, and BLAS threads spin after each one on the cores that the kernels need."""
    return _controller().limit(limits=1, user_api="blas")


@cache
def _pool(process: int, job: str) -> ThreadPoolExecutor:
    """One for each process, since a forked child does not inherit its parent's threads."""
    return ThreadPoolExecutor(THREADS, f"fomostream-{job}")


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()
