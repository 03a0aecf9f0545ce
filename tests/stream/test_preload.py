import gc
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from numba.core.dispatcher import Dispatcher

from fomostream.keyed import Streams
from fomostream.preload import preload_kernels
from fomostream.settings import Routing, Settings
from fomostream.stream.batch import Batch
from tests.helpers import DAY, office, records, timed


def loaded_kernels():
    kernels = [each for each in gc.get_objects() if issubclass(type(each), Dispatcher)]
    return {(kernel.__name__, str(types)) for kernel in kernels for types in kernel.signatures}


def kernels_after_preloading_and_after_a_stream():
    preload_kernels(Settings())
    preloaded = loaded_kernels()
    rows = np.random.default_rng(1).normal(size=(4000, 8))
    rows[:, :4] = rows[:, :4].cumsum(axis=0)
    rows[::500] += 100
    Streams(Settings(), Routing()).process(Batch(records(rows), None, {}))
    seconds = np.arange(0, 30 * DAY, 900)
    timed(seconds, load=office(seconds), total=np.arange(len(seconds)) ** 2, settings={"timezone": "Asia/Tokyo"})
    return preloaded, loaded_kernels()


def test_a_stream_needs_no_kernel_that_was_not_preloaded():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
        preloaded, needed = fresh_process.submit(kernels_after_preloading_and_after_a_stream).result()
    assert preloaded
    assert needed == preloaded
