"""Kernels are loaded, or compiled, at their first use. A service takes that pause before it takes records."""

import atexit
import subprocess
import sys

import numpy as np

from fomostream.compiled.compiler import first_compilation
from fomostream.compiled.threads import THREADS
from fomostream.keyed import Streams
from fomostream.model.kernels.explain import explain
from fomostream.model.scorer import Scorer, load_model
from fomostream.model.trimmed import TrimmedSample
from fomostream.schema.cells import Records
from fomostream.schema.roles import EPOCH_RANGE
from fomostream.schema.stamps import HOUR
from fomostream.settings import WARMUP, Routing, Settings
from fomostream.stream.batch import Batch


def preload_kernels(settings: Settings) -> None:
    """Score two made-up streams and forget them. One has a counter, one has no order, and both end in a spike."""
    hours, noise = np.arange(2 * WARMUP), np.random.default_rng(0).random((3, 2 * WARMUP))
    noise[0, -1] += 1000
    series = {"time": EPOCH_RANGE[0] + HOUR * (1 + hours), "load": noise[0], "total": noise[1].cumsum()}
    for columns in series, {"load": noise[0], "heat": noise[2]}:
        streams = Streams(Settings(model=settings.model, device=settings.device), Routing(), quiet=True)
        streams.process(Batch(Records(tuple(columns), np.column_stack(list(columns.values())), {}), None, {}))


def share_compilation() -> None:
    """If kernels turn out to need compiling, have another process take the table layers', which may come next."""

    def start() -> None:
        quiet = subprocess.DEVNULL
        helper = subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=quiet, stdout=quiet, stderr=quiet)
        atexit.register(helper.kill)

    first_compilation.action = start if THREADS > 1 else None


if __name__ == "__main__":
    table = np.random.default_rng(0).random((WARMUP, 2))
    (scorer := Scorer(load_model(device="cpu"), table)).logits(table)
    TrimmedSample(scorer)
    explain(scorer.geometry, table)
