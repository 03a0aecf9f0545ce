"""The time layer of a frozen model, gated by one context."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fomostream.compiled.pinned import joined, pin
from fomostream.compiled.threads import ROWS_PER_THREAD, in_parts
from fomostream.model.kernels.gating import weigh_statistics
from fomostream.model.scorer import Model
from fomostream.signals.scales import Scales


class TimeScorer:
    """From a timeline's scales and traits, and from those of the context's table logits."""

    def __init__(self, model: Model, scales: Scales, traits: np.ndarray, table_traits: np.ndarray) -> None:
        self.model, self.scales, self.weighing = model, scales, model.gates.encode(traits, table_traits)
        self.pins = pin((scales, self.weighing))
        # What `fomostream.gpu` keeps of it on each device, from its first use there.
        self.in_torch: dict[str, Any] = {}


def time_logits(
    scorers: Sequence[TimeScorer], owners: np.ndarray, statistics: np.ndarray, table_logits: np.ndarray
) -> np.ndarray:
    """The network's last word on rows of several contexts, which share a model and a width."""
    pins = joined([scorer.pins for scorer in scorers])
    if len(owners) < 2 * ROWS_PER_THREAD:
        return weigh_statistics(pins, owners, statistics, table_logits)
    parts = in_parts(lambda at: weigh_statistics(pins, owners[at], statistics[at], table_logits[at]), len(owners))
    return np.concatenate(parts)
