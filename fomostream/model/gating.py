"""The time layer, in torch. This is the definition; `kernels.gating` is its compiled twin.

Routers read how each statistic of a column behaves across the context, and set a gate on it. What passes the gates goes
through a monotone network, so more evidence never lowers a score: a free one fits the prior better, and real streams
worse.

Shapes: b tasks, r rows, d columns, K statistics, u units.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fomostream.evidence import STATISTICS_READ, VERSION, Trait
from fomostream.model.attention import RouterLayer
from fomostream.model.checkpoint import Architecture
from fomostream.model.layout import EVEN_BIAS, EVEN_POOLING, EXCESS_KNEE, GATE_RANGE

# Training starts with this weight on how far each piece of evidence is beyond this threshold.
EVEN_EXCESS, EVEN_THRESHOLD = 0.15, 0.5


class Gates(NamedTuple):
    """What the time layer makes of a context."""

    cells: Tensor  # (b, 1, d, 2 K)
    pooling: Tensor  # (b, 1, 3)
    bias: Tensor  # (b, 1)


class TimeLayer(nn.Module):
    """It starts as the even mix of the evidence, and learns corrections to that."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, units, statistics = architecture.time_width, architecture.time_units, STATISTICS_READ[VERSION]
        self.statistics = nn.Parameter(torch.randn(statistics, width) / 2)
        self.trait = nn.Linear(len(Trait), width)
        self.layer = RouterLayer(replace(architecture, width=width, hidden=width, routers=architecture.time_routers))
        self.gate = nn.Linear(width, 2)
        self.stream = nn.Linear(2 * width, len(EVEN_POOLING) + 1)
        self.direct = nn.Parameter(torch.zeros(2 * statistics))
        self.mix = nn.Parameter(1.5 * torch.randn(2 * statistics, units))
        self.knee, self.gain = nn.Parameter(3 * torch.rand(units)), nn.Parameter(torch.full((units,), -1.0))
        self.excess = nn.Parameter(torch.full((2 * statistics,), math.log(EVEN_EXCESS)))
        self.threshold = nn.Parameter(torch.full((2 * statistics,), EVEN_THRESHOLD))
        for weights in (*self.gate.parameters(), *self.stream.parameters()):
            nn.init.zeros_(weights)

    def encode(self, traits: Tensor) -> Gates:
        """From traits (b, d, K, traits)."""
        tokens = (self.statistics + self.trait(traits)).flatten(0, 1)  # (b d, K, width)
        memory = self.layer.summarise(tokens) if self.layer.queries_read == "routers" else None
        tokens = self.layer(tokens, memory).unflatten(0, traits.shape[:2])  # (b, d, K, width)
        cells = _factor(self.gate(tokens)).mT.flatten(2)  # (b, d, 2 K)
        columns = tokens.mean(2)  # (b, d, width)
        stream = self.stream(torch.cat([columns.mean(1), columns.amax(1)], -1))
        pooling = _factor(stream[:, 1:]) * stream.new_tensor(EVEN_POOLING)
        return Gates(cells[:, None], pooling[:, None], EVEN_BIAS + 4 * stream[:, :1])

    def forward(self, evidence: Tensor, gates: Gates) -> Tensor:
        """Logits (b, r), from evidence (b, r, d, 2 K)."""
        gated = evidence * gates.cells
        units = _step(3 * gated @ self.mix.softmax(0) - self.knee) - _step(-self.knee)  # (b, r, d, u)
        cells = gated @ self.direct.softmax(0) + units @ self.gain.exp() / max(len(self.gain), 1)  # (b, r, d)
        # A mean drowns a fault that only one statistic sees. The norm of what is beyond a threshold does not.
        beyond = (gated - self.threshold).relu() * self.excess.exp()
        cells = cells + (beyond.square().sum(3) + EXCESS_KNEE**2).sqrt() - EXCESS_KNEE
        pooled = [cells.amax(2), cells.mean(2), (cells.relu().square().sum(2) + 1e-6).sqrt()]
        return (torch.stack(pooled, -1) * gates.pooling).sum(-1) + gates.bias


def _factor(raw: Tensor) -> Tensor:
    return (GATE_RANGE * (raw / GATE_RANGE).tanh()).exp()


def _step(x: Tensor) -> Tensor:
    return x / (1 + x * x).sqrt()
