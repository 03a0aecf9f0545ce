"""Rows to evidence, in torch. This is the definition, and the CUDA path; `kernels.table_evidence` is its CPU twin.

`own` is a row's index in its context, or -1 for a new row. A context row is described as if it were new.
Evidence is stacked in the order of `Cell` and of `Row`. Products are in double precision, which TF32 never rounds.

Shapes: b contexts, r rows, d columns, n context rows with their padding, m sample rows with theirs.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fomostream.evidence import BLOCK
from fomostream.model.embedding import Described
from fomostream.model.geometry import SAMPLE_ROWS, column_traits
from fomostream.model.layout import METRICS, NEIGHBOUR_RANKS, NEIGHBOURS, REACH, SAMPLE_RANKS, Geometry


class Geometries(NamedTuple):
    """The arrays of `layout.Geometry`, for contexts that are padded to one size."""

    size: Tensor  # (b, 1, 1): the rows before padding
    gap: Tensor  # (b, 1, 1)
    centre: Tensor  # (b, 1, d)
    scale: Tensor  # (b, 1, d)
    ordered: Tensor  # (b, d, n)
    span: Tensor  # (b, 1, d)
    tails: Tensor  # (b, 2, d)
    quantiles: Tensor  # (b, 2, 2 n + 1)
    points: Tensor  # (b, METRICS, n, d)
    panels: Tensor  # (b, METRICS, s + 1, n)
    sample: Tensor  # (b, m)
    sample_panels: Tensor  # (b, s + 1, m)
    mean: Tensor  # (b, METRICS, 1, d)
    typical: Tensor  # (b, METRICS, 1, d)
    precision: Tensor  # (b, 2 METRICS, d, min(d, BLOCK))
    conditional: Tensor  # (b, 2 METRICS, 1, d)
    leverage: Tensor  # (b, 2 METRICS, n)
    traits: Tensor  # (b, d, COLUMN_TRAITS)


def padded_geometry(geometry: Geometry, n: int) -> list[np.ndarray]:
    """One context's part of `Geometries`. Padding sorts last, and is infinitely far from any row."""
    marginals, neighbourhood, dependence = geometry
    (d, size), sample = marginals.ordered.shape, neighbourhood.sample
    return [
        np.array([[size]]),
        np.array([[neighbourhood.gap]]),
        marginals.centre[None],
        marginals.scale[None],
        _widened(marginals.ordered, n, np.inf),
        marginals.span[None],
        marginals.tails,
        _widened(marginals.quantiles, 2 * n + 1),
        _widened(neighbourhood.points[..., :d].mT, n).mT,
        _joined(neighbourhood.panels, size, n),
        _widened(sample, SAMPLE_ROWS),
        _joined(neighbourhood.sample_panels, len(sample), SAMPLE_ROWS),
        dependence.mean[:, None, :d],
        dependence.typical[:, None, :d],
        dependence.precision[:, :d, :d],
        dependence.conditional[:, None, :d],
        _widened(dependence.leverage, n),
        column_traits(geometry),
    ]


def describe(geometry: Geometries, rows: Tensor, own: Tensor) -> Described:
    """From rows (b, r, d) in double precision, and `own` (b, r)."""
    own, keys = own[..., None], torch.arange(len(rows), device=rows.device)[:, None, None]
    points, columns, beyond = _place(geometry, rows, own)
    everyone = torch.arange(geometry.ordered.shape[2], device=rows.device).expand(len(rows), -1)
    whole, centred, residuals = [], [], []
    for metric, point in enumerate(points):
        nearest = _nearest(geometry, point, own, geometry.panels[:, metric], everyone)
        difference = point[:, :, None] - geometry.points[:, metric][keys, nearest]  # (b, r, NEIGHBOURS, d)
        residual, spread = difference.mean(2), difference.var(2, correction=0)
        usual, closest = geometry.typical[:, metric], difference.abs().amin(2)
        columns += [residual / usual.sqrt(), residual / (spread + 0.2 * usual).sqrt(), 4 * closest / usual.sqrt()]
        centred.append(point - geometry.mean[:, metric])
        residuals.append(residual)
        whole += [difference[:, :, rank].norm(dim=2) for rank in NEIGHBOUR_RANKS]
        whole += [residual.norm(dim=2), spread.sum(2).sqrt(), difference[:, :, :4].abs().sum((2, 3))]
        whole.append(centred[-1].norm(dim=2))
    nearest = _nearest(geometry, points[0], own, geometry.sample_panels, geometry.sample)
    difference = points[0][:, :, None] - geometry.points[:, 0][keys, nearest]
    whole += [difference[:, :, rank].norm(dim=2) for rank in SAMPLE_RANKS]
    for kind in range(2 * METRICS):
        errors, mahalanobis = _condition(geometry, kind, (centred + residuals)[kind], own)
        columns.append(errors)
        whole.append(mahalanobis)
    squashed = 4 * (torch.stack(columns, -1).abs() + 0.05).sqrt().sqrt()
    return Described(squashed, torch.stack(whole, -1), beyond, geometry.traits)


def _place(geometry: Geometries, rows: Tensor, own: Tensor) -> tuple[list[Tensor], list[Tensor], Tensor]:
    """Each row as a point in both metrics, the evidence that single columns give, and how far out the row is."""
    n, ordered = geometry.size, geometry.ordered.contiguous()

    def at(rank: Tensor) -> Tensor:
        return ordered.mT.gather(1, rank.clamp(min=0).minimum(n - 1).expand(-1, -1, rows.shape[2]))

    member, exact = ((own >= 0) & (n > 1)).long(), (rows - geometry.centre) / geometry.scale
    value = exact.clamp(ordered.mT[:, :1].double() - REACH, at(n - 1).double() + REACH).float()
    below, through = (torch.searchsorted(ordered, value.mT.contiguous(), right=right).mT for right in (False, True))
    alone = member * (through - below == 1)
    under = torch.where((below == 0) & (through == alone), at(alone) - value, 0)
    over = torch.where((through == n) & (below == n - alone), value - at(n - 1 - alone), 0)
    keys = torch.arange(len(rows), device=rows.device)[:, None, None]
    gaussian = geometry.quantiles[keys, alone, below + through - alone] + (over - under).asinh()
    rarity = (n / ((through - below - member).clamp(min=0) + 0.5)).sqrt() / 8
    columns = [gaussian.clamp(min=0), gaussian.clamp(max=0), value, rarity]
    for count in (torch.full_like(n, 2), n // 16 + 2):
        left, right = through - count - member, below + count + member - 1
        to_left = torch.where(left >= 0, value - at(left), torch.inf)
        to_right = torch.where(right < n, at(right) - value, torch.inf)
        columns.append(to_left.minimum(to_right).clamp(0, REACH) * (n.float() / count).sqrt())
    low_tail, high_tail = geometry.tails.split(1, dim=1)
    past = (over + under + (exact - value).abs()) / torch.where(under > 0, low_tail, high_tail)
    beyond = torch.where(over + under > 0, past, 0).amax(2).clamp(max=1e300)
    return [gaussian, value / geometry.span], columns, beyond.log1p().float()


def _nearest(geometry: Geometries, point: Tensor, own: Tensor, panels: Tensor, candidates: Tensor) -> Tensor:
    """The indices (b, r, NEIGHBOURS) of the nearest `candidates`. A tiny context repeats its farthest row."""
    candidates = candidates[:, None].expand(-1, point.shape[1], -1)
    hidden = (own >= 0) & (candidates >= own - geometry.gap) & (candidates <= own + geometry.gap)
    distances = (point[..., : panels.shape[1] - 1].double() @ panels[:, :-1].double()).add_(panels[:, -1:]).float()
    distances, nearest = distances.masked_fill_(hidden, torch.inf).topk(NEIGHBOURS, largest=False)
    last = (distances.isfinite().sum(2, keepdim=True) - 1).clamp(min=0)
    nearest = nearest.gather(2, torch.arange(NEIGHBOURS, device=point.device).minimum(last))
    # The one row of a context has no neighbour but itself.
    return candidates.gather(2, nearest).minimum(geometry.size - 1)


def _condition(geometry: Geometries, kind: int, deviation: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's error when predicted from the others, and the Mahalanobis distance."""
    leverage = torch.where(own >= 0, geometry.leverage[:, kind, :, None].gather(1, own.clamp(min=0)), 0)
    errors, squares = [], []
    for block, precision in zip(deviation.split(BLOCK, 2), geometry.precision[:, kind].split(BLOCK, 1), strict=True):
        solved = (block.double() @ precision[..., : block.shape[2]].double()).float()
        square = (solved * block).sum(2, keepdim=True).clamp(min=0)
        # Sherman-Morrison: the same, had this row never been part of the covariance.
        left_out = 1 / (1 - leverage * square).clamp(min=0.05)
        errors.append(left_out * solved)
        squares.append(left_out * square)
    return torch.cat(errors, 2) * geometry.conditional[:, kind], torch.cat(squares, 2).sum(2).sqrt()


def _widened(array: np.ndarray, size: int, fill: float = 0) -> np.ndarray:
    wide = np.full((*array.shape[:-1], size), fill, array.dtype)
    wide[..., : array.shape[-1]] = array
    return wide


def _joined(panels: np.ndarray, count: int, size: int) -> np.ndarray:
    """The kernel's panels side by side, with `size` places for their `count` rows."""
    whole = _widened(panels.swapaxes(-2, -3).reshape(*panels.shape[:-3], panels.shape[-2], -1)[..., :count], size)
    whole[..., -1, count:] = np.inf
    return whole
