"""Small steps on numbers that many stages take."""

import math

import torch
from torch import Tensor

from fomostream.compiled.scalars import TINY
from fomostream.gpu.step.fields import indices, pick


def ewma(average: Tensor, value: Tensor, span: Tensor | float) -> Tensor:
    return torch.lerp(average, value + TINY, 1 / span)


def softplus(x: Tensor) -> Tensor:
    return torch.nn.functional.softplus(x, threshold=40)


def median_of_3(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return c.clamp(a.minimum(b), a.maximum(b))


def median(values: Tensor) -> Tensor:
    """Along the last dimension, of those that are not NaN."""
    ordered, count = values.nan_to_num(math.inf).sort().values, (~values.isnan()).sum(-1, keepdim=True)
    middle = (ordered.gather(-1, (count - 1).clamp(min=0) // 2) + ordered.gather(-1, count // 2)) / 2
    return torch.where(count > 0, middle, math.nan)[..., 0]


def divided(x: Tensor, number: float) -> Tensor:
    """Exactly. Given a plain number, CUDA multiplies by its inverse, and a quotient that is whole may fall short."""
    return x / torch.full_like(x, number, dtype=torch.float64)


def descending(values: Tensor, size: Tensor, most: int | None = None) -> Tensor:
    """The `most` highest of the first `size` values (k, d, n). After them comes minus infinity."""
    count = values.shape[2]
    values = values.masked_fill(indices(count, size) >= size[..., None], -math.inf)
    return values.topk(min(most or count, count)).values.double()


def ranked(ordered: Tensor, rank: Tensor) -> Tensor:
    """Counting from 1."""
    return pick(ordered, (rank - 1).clamp(0, ordered.shape[2] - 1))
