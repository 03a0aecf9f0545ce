"""Rows to evidence, in torch. This is the definition, and the CUDA path; `kernels.table_evidence` is its CPU twin.

`own[i]` is row i's index in the context, or -1 for a new row. A context row is described as if it were new.
Evidence is stacked in the order of `Cell` and of `Row`. Shapes: r rows, n context rows, d columns.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fomostream.evidence import BLOCK
from fomostream.model.embedding import Described
from fomostream.model.geometry import column_traits
from fomostream.model.layout import METRICS, NEIGHBOUR_RANKS, NEIGHBOURS, REACH, SAMPLE_RANKS, Geometry


class ResidentGeometry:
    """A geometry whose arrays stay on a torch device."""

    def __init__(self, geometry: Geometry, device: torch.device) -> None:
        def moved(part: Any) -> Any:
            return part._make(torch.as_tensor(x, device=device) if isinstance(x, np.ndarray) else x for x in part)

        self.marginals, self.neighbourhood, self.dependence = map(moved, geometry)
        self.traits = torch.as_tensor(column_traits(geometry), device=device)
        self.d, self.n = geometry.marginals.ordered.shape

    def describe(self, rows: Tensor, own: Tensor) -> Described:
        points, columns, beyond = self._place(rows, own)
        context, sample = self.neighbourhood.points[:, :, : self.d], self.neighbourhood.sample
        everyone = torch.arange(self.n, device=rows.device)
        whole, centred, residuals = [], [], []
        for metric, point in enumerate(points):
            nearest = self._nearest(point, own, self.neighbourhood.panels[metric], everyone)
            difference = point[:, None] - context[metric, nearest]  # (r, NEIGHBOURS, d)
            residual, spread = difference.mean(1), difference.var(1, correction=0)
            usual = self.dependence.typical[metric, : self.d]
            closest = difference.abs().amin(1)
            columns += [residual / usual.sqrt(), residual / (spread + 0.2 * usual).sqrt(), 4 * closest / usual.sqrt()]
            centred.append(point - self.dependence.mean[metric, : self.d])
            residuals.append(residual)
            whole += [difference[:, rank].norm(dim=1) for rank in NEIGHBOUR_RANKS]
            whole += [residual.norm(dim=1), spread.sum(1).sqrt(), difference[:, :4].abs().sum((1, 2))]
            whole.append(centred[-1].norm(dim=1))
        nearest = self._nearest(points[0], own, self.neighbourhood.sample_panels, sample)
        whole += [(points[0] - context[0, nearest[:, rank]]).norm(dim=1) for rank in SAMPLE_RANKS]
        for kind in range(2 * METRICS):
            errors, mahalanobis = self._condition(kind, (centred + residuals)[kind], own)
            columns.append(errors)
            whole.append(mahalanobis)
        squashed = 4 * (torch.stack(columns, -1).abs() + 0.05).sqrt().sqrt()
        return Described(squashed[None], torch.stack(whole, -1)[None], beyond[None], self.traits[None])

    def _place(self, rows: Tensor, own: Tensor) -> tuple[list[Tensor], list[Tensor], Tensor]:
        """Each row as a point in both metrics, the evidence that single columns give, and how far out the row is."""
        centre, scale, ordered, span, tails, quantiles = self.marginals
        n, member = self.n, ((own >= 0) & (self.n > 1)).long()[:, None]
        exact = (rows - centre) / scale
        value = exact.clamp(ordered[:, 0].double() - REACH, ordered[:, -1].double() + REACH).float()
        below, through = (torch.searchsorted(ordered, value.T.contiguous(), right=right).T for right in (False, True))

        def at(rank: Tensor) -> Tensor:
            return ordered.T.gather(0, rank.clamp(0, n - 1))

        alone = member * (through - below == 1)
        under = torch.where((below == 0) & (through == alone), at(alone) - value, 0)
        over = torch.where((through == n) & (below == n - alone), value - at(n - 1 - alone), 0)
        gaussian = quantiles[alone, below + through - alone] + (over - under).asinh()
        rarity = (n / ((through - below - member).clamp(min=0) + 0.5)).sqrt() / 8
        columns = [gaussian.clamp(min=0), gaussian.clamp(max=0), value, rarity]
        for count in (2, n // 16 + 2):
            left, right = through - count - member, below + count + member - 1
            to_left = torch.where(left >= 0, value - at(left), torch.inf)
            to_right = torch.where(right < n, at(right) - value, torch.inf)
            columns.append(to_left.minimum(to_right).clamp(0, REACH) * (n / count) ** 0.5)
        past = (over + under + (exact - value).abs()) / torch.where(under > 0, *tails)
        beyond = torch.where(over + under > 0, past, 0).amax(1).clamp(max=1e300)
        return [gaussian, value / span], columns, beyond.log1p().float()

    def _nearest(self, point: Tensor, own: Tensor, panels: Tensor, candidates: Tensor) -> Tensor:
        """The indices (r, NEIGHBOURS) of the nearest `candidates`. A tiny context repeats its farthest row."""
        packed = panels.transpose(0, 1).flatten(1)[:, : len(candidates)]
        hidden = (own[:, None] >= 0) & ((candidates - own[:, None]).abs() <= self.neighbourhood.gap)
        distances = torch.addmm(packed[-1], point[:, : len(packed) - 1], packed[:-1]).masked_fill_(hidden, torch.inf)
        distances, nearest = distances.topk(min(NEIGHBOURS, len(candidates)), largest=False)
        last = (distances.isfinite().sum(1, keepdim=True) - 1).clamp(min=0)
        return candidates[nearest.gather(1, torch.arange(NEIGHBOURS, device=point.device).minimum(last))]

    def _condition(self, kind: int, deviation: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        """Each column's error when predicted from the others, and the Mahalanobis distance."""
        leverage = torch.where(own >= 0, self.dependence.leverage[kind, own], 0)[:, None]
        errors, squares = [], []
        for index, block in enumerate(deviation.split(BLOCK, dim=1)):
            size = block.shape[1]
            solved = block @ self.dependence.precision[kind, index * BLOCK :][:size, :size]
            square = (solved * block).sum(1, keepdim=True).clamp(min=0)
            # Sherman-Morrison: the same, had this row never been part of the covariance.
            left_out = 1 / (1 - leverage * square).clamp(min=0.05)
            errors.append(left_out * solved)
            squares.append(left_out * square)
        return torch.cat(errors, 1) * self.dependence.conditional[kind, : self.d], torch.cat(squares, 1).sum(1).sqrt()
