"""How columns predict each other, within groups: each one's error given the others, and the Mahalanobis distance."""

import torch
from torch import Tensor

from fomostream.block.layout import GROUP
from fomostream.gpu.step.fields import Fields, assign, indices
from fomostream.gpu.step.setup import Pending
from fomostream.signals.filters import MEMORY
from fomostream.signals.relations import RIDGE, WILD


def relate(column: Fields, cell: Pending) -> None:
    """Fill in those statistics of each cell. A column that is far out does not drag the others along."""
    reach, deviation = _reach(column), cell.value - column.mean
    others = of_group(cell.value.clamp(column.low - reach, column.high + reach) - column.mean)
    error = deviation + (others * column.relation[..., : others.shape[2]]).sum(2)
    squares = (deviation * error * column.precision).mean(1, keepdim=True)
    cell.filters.relation_error, cell.filters.mahalanobis = error, squares.clamp(min=0).sqrt().expand_as(error)


def learn_relations(column: Fields, cell: Pending, learned: Tensor, mask: Tensor) -> None:
    rate, reach = 1 / learned.clamp(max=MEMORY).double(), _reach(column)
    deviation = (cell.value - column.mean).clamp(-reach, reach)
    products = of_group(deviation) * ((1 - rate) * deviation).float()[..., None]
    covariance = column.covariance[..., : products.shape[2]]
    assign(covariance, covariance.lerp(products, rate.float()[..., None]), mask)
    column.set(mask, mean=column.mean + rate * deviation)


def fit_relations(column: Fields, learned: Tensor, mask: Tensor) -> None:
    count = column.mean.shape[1]
    for first in range(0, count, GROUP):
        group, size = slice(first, first + GROUP), min(GROUP, count - first)
        covariance = column.covariance[:, group, :size].double()
        # More of it as rows get scarce.
        share = RIDGE + (size / learned.clamp(min=1).double()) ** 2
        ridge = share * (column.spread[:, group] ** 2).maximum(covariance.diagonal(dim1=1, dim2=2))
        inverse = torch.linalg.inv_ex(covariance + ridge.diag_embed()).inverse
        precision = inverse.diagonal(dim1=1, dim2=2)
        assign(column.precision[:, group], precision, mask)
        assign(column.relation[:, group, :size], (inverse - precision.diag_embed()) / precision[..., None], mask)


def _reach(column: Fields) -> Tensor:
    return WILD * (column.high - column.low + column.spread)


def of_group(values: Tensor) -> Tensor:
    """For each column, the values of its group (k, d, size). Zeros fill up the last group."""
    count, values = values.shape[1], values.float()
    if count <= GROUP:
        return values[:, None].expand(-1, count, -1)
    groups = torch.nn.functional.pad(values, (0, -count % GROUP)).unflatten(1, (-1, GROUP))
    return groups.index_select(1, indices(count, values) // GROUP)
