"""The default prior: a table from one of several families, roughened, and described by the geometric embedding."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.random import Generator

from fomostream.model.embedding import Described
from fomostream.model.geometry import column_traits, fit_geometry
from fomostream.model.kernels.table_evidence import describe
from pretrain.batch import Batch
from pretrain.priors import families
from pretrain.priors.draws import log_integer, standardised
from pretrain.priors.roughen import ROUGHNESS


@dataclass(frozen=True)
class MixedPrior:
    """The prior of the table layers."""

    # The weight of each family, and the chance of each kind of roughness, by the name of its function.
    families: dict[str, float]
    roughness: dict[str, float] = field(default_factory=dict)
    columns: tuple[float, float] = (1, 64)
    rows: tuple[int, int] = (30, 4000)
    # The share of contexts that hold outliers, and the most that one holds.
    contaminated: float = 0.3
    contamination: float = 0.1
    # Context rows that the routers read, and queries, for each task.
    sample: int = 96
    queries: int = 64

    def draw(self, rng: Generator, tasks: int) -> Batch:
        d = log_integer(rng, *self.columns)
        contexts, queries = zip(*(self._described(rng, d) for _ in range(tasks)), strict=True)
        labels = (torch.arange(self.queries) >= self.queries // 2).float().expand(tasks, -1)
        return Batch(_stacked(contexts), _stacked(queries), labels)

    def vary(self, rng: Generator, batch: Batch) -> Batch:
        """Evidence does not change under a change of units or column order, so a batch is reused as it is."""
        return batch

    def task(self, rng: Generator, d: int) -> tuple[np.ndarray, np.ndarray]:
        """A context, and queries of which the second half are outliers."""
        n, half = log_integer(rng, *self.rows), self.queries // 2
        hidden = int(n * rng.uniform(0, self.contamination)) if rng.random() < self.contaminated else 0
        weights = np.array(list(self.families.values()))
        family = getattr(families, rng.choice(list(self.families), p=weights / weights.sum()))
        x = np.asfortranarray(standardised(np.concatenate(family(rng, d, n + half, half + hidden)), n))
        for roughen in ROUGHNESS:
            if rng.random() < self.roughness.get(roughen.__name__, 0):
                roughen(rng, x, n + half)
        inliers, outliers = rng.permutation(x[: n + half]), rng.permutation(x[n + half :])
        context, queries = np.r_[inliers[half:], outliers[half:]], np.r_[inliers[:half], outliers[:half]]
        return np.ascontiguousarray(context), np.ascontiguousarray(queries)

    def _described(self, rng: Generator, d: int) -> tuple[tuple[np.ndarray, ...], ...]:
        context, queries = self.task(rng, d)
        geometry = fit_geometry(context)
        sample = np.resize(rng.permutation(geometry.neighbourhood.sample), self.sample)
        traits = column_traits(geometry)
        both = describe(geometry, context[sample], sample), describe(geometry, queries, np.full(len(queries), -1))
        return tuple((columns[:, :, :d].transpose(0, 2, 1), rows, beyond, traits) for columns, rows, beyond in both)


def _stacked(tasks: tuple[tuple[np.ndarray, ...], ...]) -> Described:
    """In half precision, since an epoch's tasks are all held in memory."""
    return Described(*(torch.from_numpy(np.stack(part)).half().contiguous() for part in zip(*tasks, strict=True)))
