"""Kernels are loaded, or compiled, at their first use. A service takes that pause before it takes records."""

import numpy as np

from fomostream.schema.cells import Records
from fomostream.schema.roles import EPOCH_RANGE
from fomostream.schema.stamps import HOUR
from fomostream.settings import WARMUP, Routing, Settings
from fomostream.stream.batch import Batch
from fomostream.stream.keyed import Streams


def preload_kernels(settings: Settings) -> None:
    """Score a made-up stream and forget it. It has a calendar and a counter, and ends in a spike, for the reasons."""
    hours, noise = np.arange(2 * WARMUP), np.random.default_rng(0).random((2, 2 * WARMUP))
    values = np.column_stack([EPOCH_RANGE[0] + HOUR * (1 + hours), hours % 24 + noise[0], noise[1].cumsum()])
    values[-1, 1] += 1000
    streams = Streams(Settings(model=settings.model, device=settings.device), Routing(), quiet=True)
    streams.process(Batch(Records(("time", "load", "total"), values, {}), None, {}))
