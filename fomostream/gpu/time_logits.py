"""Statistics to time evidence, and that through the time layer, in torch.

Shapes: b keys, r rows, d columns, K statistics.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fomostream.evidence import TIME_EVIDENCE
from fomostream.gpu.devices import Device, Launch, load_network
from fomostream.gpu.passes import Cost, plan
from fomostream.gpu.resident import Resident
from fomostream.model.gating import Gates, TimeLayer, even_mix
from fomostream.model.time_scorer import TimeScorer
from fomostream.signals.scales import BULK, HIGH, LOW, TAIL


class _Scales(NamedTuple):
    """Those of `signals.scales`, with the columns before the statistics."""

    median: Tensor  # (b, 1, d, K)
    low: Tensor  # (b, 1, d, 2 K): by the bulk, and then by the tail
    high: Tensor  # (b, 1, d, 2 K)
    usual: Tensor  # (b, 1, d, 2 K)


def time_logits(
    device: Device, scorers: Sequence[TimeScorer], owners: np.ndarray, statistics: np.ndarray, table_logits: np.ndarray
) -> np.ndarray:
    checkpoint, d, logits = scorers[0].model.checkpoint, scorers[0].weighing.columns, np.empty(len(owners))
    layer = load_network(checkpoint, device.name).time if checkpoint.architecture.time_width else None
    for scorer in scorers:
        if device.name not in scorer.in_torch:
            scorer.in_torch[device.name] = Resident(_context(scorer, d), device.name)
    residents: list[Resident] = [scorer.in_torch[device.name] for scorer in scorers]
    cost = Cost(residents[0].kind, residents[0].bytes, 24 * d * (TIME_EVIDENCE + checkpoint.architecture.time_units))
    for keys, at, real in plan(owners, [cost] * len(scorers)):
        inputs = statistics[at, :, :d], table_logits[at].astype(np.float32)
        logits[at[real]] = device.run(Launch(_weigh, (layer,), [residents[key] for key in keys], inputs))[0][real]
    return logits


def _weigh(layer: TimeLayer | None, context: tuple[_Scales, Gates], statistics: Tensor, table: Tensor) -> tuple[Tensor]:
    scales, gates = context
    off = (statistics.mT - scales.median).tile(2)  # (b, r, d, 2 K)
    evidence = (off.abs() * torch.where(off > 0, scales.high, scales.low)).log1p() - scales.usual
    return ((layer or even_mix)(evidence, table, gates),)


def _context(scorer: TimeScorer, d: int) -> tuple[_Scales, Gates]:
    """The gates were set on the CPU, when the context was made."""

    def by_cell(*arrays: np.ndarray) -> Tensor:
        return torch.from_numpy(np.concatenate(arrays)[:, :d].T)[None, None]

    (median, per_unit, usual), weighing = scorer.scales, scorer.weighing
    low, high = (by_cell(per_unit[BULK, side], per_unit[TAIL, side]) for side in (LOW, HIGH))
    pooling, bias, table_median = (
        torch.from_numpy(np.array([[each]], np.float32))
        for each in (weighing.pooling, weighing.bias, weighing.table_median)
    )
    gates = Gates(by_cell(weighing.gates), pooling, bias, table_median)
    return _Scales(by_cell(median), low, high, by_cell(usual)), gates
