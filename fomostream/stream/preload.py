"""Kernels are loaded, or compiled, at their first use. A service takes that pause before it takes records."""

import numpy as np

from fomostream.schema.cells import Records
from fomostream.settings import WARMUP, Settings
from fomostream.stream.engine import Engine


def preload_kernels(settings: Settings) -> None:
    """Score a made-up stream and forget it. It ends in a spike, for the reasons."""
    values = np.random.default_rng(0).normal(size=(2 * WARMUP, 3)).cumsum(axis=0)
    values[-1, 0] += 1000
    Engine(Settings(model=settings.model, device=settings.device)).process(Records(("a", "b", "c"), values, {}))
