"""What a prior hands to the training loop."""

from typing import Any, NamedTuple, Protocol

import torch
from numpy.random import Generator
from torch import Tensor

from fomostream.model.embedding import Described
from fomostream.model.network import Rows


class Batch(NamedTuple):
    """Tables, for the table layers."""

    context: Rows
    queries: Rows
    labels: Tensor  # (tasks, queries): inliers first, then as many outliers

    def to(self, device: torch.device) -> "Batch":
        def moved(rows: Rows) -> Any:
            return Described(*map(moved, rows)) if isinstance(rows, Described) else rows.to(device).float()

        return Batch(*map(moved, self))


class Prior(Protocol):
    """A source of synthetic tasks."""

    def draw(self, rng: Generator, tasks: int) -> Any:
        """New tasks for one step. This is the costly part, so they are used more than once."""

    def vary(self, rng: Generator, drawn: Any) -> Any:
        """One use of what `draw` gave: a batch for the stage's objective."""
