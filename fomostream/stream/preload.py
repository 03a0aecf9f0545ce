"""Kernels are loaded, or compiled, at their first use. A service takes that pause before it takes records."""

import atexit
import subprocess
import sys

import numpy as np

from fomostream.compiled.compiler import first_compilation
from fomostream.compiled.pinned import alone
from fomostream.compiled.threads import THREADS
from fomostream.model.kernels.explain import explain
from fomostream.model.scorer import Scorer, load_model
from fomostream.schema.cells import Records
from fomostream.schema.roles import EPOCH_RANGE
from fomostream.schema.stamps import HOUR
from fomostream.settings import WARMUP, Routing, Settings
from fomostream.stream.batch import Batch
from fomostream.stream.keyed import Streams


def preload_kernels(settings: Settings) -> None:
    """Score a made-up stream and forget it. It has a calendar and a counter, and ends in a spike, for the reasons."""
    hours, noise = np.arange(2 * WARMUP), np.random.default_rng(0).random((2, 2 * WARMUP))
    values = np.column_stack(
        [EPOCH_RANGE[0] + HOUR * (1 + hours), 10 * np.sin(hours / 12 * np.pi) + noise[0], noise[1].cumsum()]
    )
    values[-1, 1] += 1000
    streams = Streams(Settings(model=settings.model, device=settings.device), Routing(), quiet=True)
    streams.process(Batch(Records(("time", "load", "total"), values, {}), None, {}))


def share_compilation() -> None:
    """If kernels turn out to need compiling, have another process take the table layers', which a stream needs last."""

    def start() -> None:
        quiet = subprocess.DEVNULL
        helper = subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=quiet, stdout=quiet, stderr=quiet)
        atexit.register(helper.kill)

    first_compilation.action = start if THREADS > 1 else None


if __name__ == "__main__":
    table = np.random.default_rng(0).random((WARMUP, 2))
    (scorer := Scorer(load_model(device="cpu"), table)).logits(table)
    explain(scorer.pins, alone(len(table)), table)
