"""Two ways to turn rows into tokens. Each is fitted to the context once, and then applies to any row.

Shapes: b tasks, r rows, d columns, h column features.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fomostream.evidence import CELL_EVIDENCE, ROW_EVIDENCE
from fomostream.model.checkpoint import Architecture
from fomostream.model.layout import COLUMN_TRAITS, SPREAD_FLOOR


class Described(NamedTuple):
    """The geometric embedding's input."""

    columns: Tensor  # (b, r, d, CELL_EVIDENCE)
    rows: Tensor  # (b, r, ROW_EVIDENCE)
    beyond: Tensor  # (b, r)
    traits: Tensor  # (b, d, COLUMN_TRAITS): the same for all rows of a task


class Weighing(NamedTuple):
    """What the geometric embedding makes of a context."""

    column_bias: Tensor  # (b, 1, d, h)
    column_gain: Tensor  # (b, 1, d, h)
    row_unit: Tensor  # (b, 1, ROW_EVIDENCE)
    mean: Tensor  # (b, 1, ROW_EVIDENCE + 2h)
    spread: Tensor  # (b, 1, ROW_EVIDENCE + 2h)
    bias: Tensor  # (b, 1, width)


class GeometricEmbedding(nn.Module):
    """A row's token says how it sits among the context rows, whatever the number, order and units of the columns.

    A set encoder looks at how each column behaves across the context, and decides how much its evidence counts.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, features = architecture.width, architecture.column_width
        self.profile = nn.Linear(2 * CELL_EVIDENCE + COLUMN_TRAITS, width)
        self.compare = nn.Linear(2 * width, width)
        self.weigh = nn.Linear(width, 2 * features)
        self.table = nn.Linear(width, width)
        self.column = nn.Linear(CELL_EVIDENCE, features, bias=False)
        self.token = nn.Linear(ROW_EVIDENCE + 2 * features, width, bias=False)

    def fit(self, context: Described) -> tuple[Weighing, Tensor]:
        usual = context.columns.mean(1)  # (b, d, CELL_EVIDENCE)
        deviation = (context.columns - usual[:, None]).abs().mean(1)
        profile = self.profile(torch.cat([usual - 3, 2 * deviation - 1, context.traits], -1)).relu()  # (b, d, width)
        table = profile.mean(1, keepdim=True)
        bias, gain = self.weigh(self.compare(torch.cat([profile, table.expand_as(profile)], -1)).relu()).chunk(2, -1)
        bias, gain = (bias - self.column(usual))[:, None], 2 * gain.sigmoid()[:, None]
        row_unit = context.rows.mean(1, keepdim=True) + 1e-3
        features = self._features(context, bias, gain, row_unit)
        mean, spread = features.mean(1, keepdim=True), features.var(1, keepdim=True, correction=0)
        weighing = Weighing(bias, gain, row_unit, mean, (spread + SPREAD_FLOOR**2).sqrt(), self.table(table))
        return weighing, self._tokens(features, weighing)

    def forward(self, rows: Described, weighing: Weighing) -> Tensor:
        features = self._features(rows, weighing.column_bias, weighing.column_gain, weighing.row_unit)
        return self._tokens(features, weighing)

    def _features(self, rows: Described, bias: Tensor, gain: Tensor, row_unit: Tensor) -> Tensor:
        columns = (self.column(rows.columns) + bias).relu() * gain  # (b, r, d, h)
        whole = 4 * (rows.rows / row_unit + 0.05).sqrt().sqrt()
        return torch.cat([whole, columns.mean(2), columns.max(2).values], -1)

    def _tokens(self, features: Tensor, weighing: Weighing) -> Tensor:
        z = (features - weighing.mean) / weighing.spread
        return self.token(z / (1 + z * z / 4).sqrt().sqrt()) + weighing.bias


class LinearEmbedding(nn.Module):
    """The paper's embedding, for rows (b, r, D) that `fomostream.model.quantiles` has prepared."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.token = nn.Linear(architecture.max_columns, architecture.width)

    def fit(self, context: Tensor) -> tuple[None, Tensor]:
        return None, self.token(context)

    def forward(self, rows: Tensor, _: None) -> Tensor:
        return self.token(rows)
