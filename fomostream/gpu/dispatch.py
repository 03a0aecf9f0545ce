"""Send each heavy stage to the kernels or to torch, whichever suits the model's device and the batch.

Work is counted in rows times context cells. Importing torch takes seconds, so that waits until a stage needs it.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from fomostream.model import scorer, time_scorer
from fomostream.model.scorer import Model, Scorer
from fomostream.model.time_scorer import TimeScorer
from fomostream.signals.matcher import Matcher
from fomostream.signals.timeline import match_together

# Sending a key's past to the GPU takes about as long as matching this many rows with it on the CPU.
ROWS_PER_UPLOAD = 16
# The time layer's units make a statistic about this much work.
WORK_PER_STATISTIC = 16


def table_logits(scorers: Sequence[Scorer], owners: np.ndarray, rows: np.ndarray) -> np.ndarray:
    model = scorers[0].model
    work = len(rows) * scorers[0].context.size if model.encoder else np.inf
    logits = _in_torch(model, "table_logits", scorers, owners, rows) if work >= model.torch_work else None
    return scorer.table_logits(scorers, owners, rows) if logits is None else logits


def time_logits(
    scorers: Sequence[TimeScorer], owners: np.ndarray, statistics: np.ndarray, table: np.ndarray
) -> np.ndarray:
    model, work = scorers[0].model, statistics.size * WORK_PER_STATISTIC
    logits = _in_torch(model, "time_logits", scorers, owners, statistics, table) if work >= model.torch_work else None
    return time_scorer.time_logits(scorers, owners, statistics, table) if logits is None else logits


def matches(model: Model, matchers: Sequence[Matcher], owners: np.ndarray) -> np.ndarray:
    first = matchers[0]
    work = max(len(owners) - ROWS_PER_UPLOAD * len(matchers), 0) * first.reach * len(first.past.columns)
    found = _in_torch(model, "matches", matchers, owners) if work >= model.torch_work else None
    return match_together(matchers, owners) if found is None else found


def _in_torch(model: Model, stage: str, *arguments: Any) -> np.ndarray | None:
    """The result of the function `stage` in the module of that name. None if the GPU has failed, and is given up."""
    from fomostream.gpu.devices import open_device

    name, function = model.torch_device, getattr(import_module(f"fomostream.gpu.{stage}"), stage)
    try:
        with open_device(name) as device:
            return function(device, *arguments)
    except (RuntimeError, AssertionError) as error:
        # torch has no one class for a driver, a build or a memory that will not do.
        if name == "cpu":
            raise
        model.give_up_gpu(error)
        return None
