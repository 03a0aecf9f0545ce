import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fomostream.compiled.threads import in_parts, single_threaded_blas


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blas_is_limited_for_as_long_as_any_thread_needs_it():
    with threadpool_limits(2, "blas"):
        with single_threaded_blas():
            assert 1 in blas_threads()
        assert blas_threads() == {2}
    before, inside, left = blas_threads(), threading.Event(), threading.Event()

    def outlast():
        with single_threaded_blas():
            inside.set()
            left.wait(10)
            return blas_threads()

    with single_threaded_blas():
        later = ThreadPoolExecutor().submit(outlast)
        inside.wait(10)
    left.set()
    assert 1 in later.result()
    assert blas_threads() == before
    assert 1 in ThreadPoolExecutor().submit(outlast).result()


def test_parts_come_back_in_order_even_from_within_parts():
    def numbers(part):
        return [n for some in in_parts(lambda inner: range(1000)[part][inner], part.stop - part.start, 1) for n in some]

    assert [n for some in in_parts(numbers, 1000) for n in some] == list(range(1000))


def test_an_error_in_any_part_is_raised():
    with pytest.raises(ZeroDivisionError):
        in_parts(lambda part: 1 / (1000 - part.stop), 1000)
