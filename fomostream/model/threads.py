"""Share rows among the cores. The kernels release the GIL, so plain threads do."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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


def in_parts(work: Callable[[slice], Result], rows: int) -> list[Result]:
    """Call `work` on consecutive slices of `rows` rows, each on its own thread."""
    parts = max(1, min(THREADS, rows // ROWS_PER_THREAD))
    first, *others = (slice(*ends) for ends in pairwise(rows * part // parts for part in range(parts + 1)))
    pending = [_pool(os.getpid()).submit(work, part) for part in others]
    return [work(first), *(future.result() for future in pending)]


def single_threaded_blas() -> AbstractContextManager[Any]:
    """Our NumPy products are small, and BLAS threads spin after each one on the cores that the kernels need."""
    return _controller().limit(limits=1, user_api="blas")


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child does not inherit its parent's threads."""
    return ThreadPoolExecutor(THREADS, "fomostream")


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()
