"""A trained network together with the preparation of its inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fomostream.hscl.images import Images
from fomostream.hscl.losses import similarity
from fomostream.hscl.network import Network
from fomostream.hscl.recipe import Recipe
from fomostream.hscl.training import shifts_are_outliers, train
from fomostream.hscl.vectors import Vectors

FLOATS_PER_PASS = 2**17


@dataclass(frozen=True, eq=False)
class Model:
    """All that scoring needs. `X` is a float64 table, or images as (N, C, H, W)."""

    inputs: Vectors | Images
    recipe: Recipe
    network: Network

    @classmethod
    def untrained(cls, inputs: Vectors | Images, recipe: Recipe) -> Self:
        return cls(inputs, recipe, Network(*inputs.encoder(recipe), recipe.embedding_size, recipe.n_prototypes).eval())

    @classmethod
    def fit(
        cls,
        inputs: Vectors | Images,
        recipe: Recipe,
        X: np.ndarray,
        labels: np.ndarray,
        device: torch.device,
        seed: int,
        progress: bool,
    ) -> Self:
        """Leaves torch's global generators as they were."""
        gpus = [torch.cuda.current_device()] if device.type == "cuda" else []
        with torch.random.fork_rng(gpus), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            if gpus:
                torch.cuda.manual_seed(seed)
            model = cls.untrained(inputs, recipe)
            train(model.network.to(device), inputs, inputs.prepare(X, recipe), labels, recipe, progress)
        # Rotations that stood in for outliers say nothing of how normal an image is.
        return replace(model, recipe=replace(recipe, rotations=False)) if shifts_are_outliers(inputs, labels) else model

    @torch.no_grad()
    def embeddings(self, X: np.ndarray, device: torch.device) -> np.ndarray:
        return torch.cat([self.network(part).cpu() for part in self._parts(X, device)]).double().numpy()

    @torch.no_grad()
    def scores(self, X: np.ndarray, device: torch.device) -> np.ndarray:
        scores = []
        for part in self._parts(X, device):
            similarities = similarity(self.network(self.inputs.scored(part, self.recipe)), self.network.prototypes)
            scores.append(similarities.view(-1, len(part)).mean(0).cpu())
        return torch.cat(scores).double().numpy()

    def _parts(self, X: np.ndarray, device: torch.device) -> Iterator[Tensor]:
        # An MLP can afford float64, in which a row's score does not depend on the rows beside it.
        dtype = torch.float64 if isinstance(self.inputs, Vectors) else torch.float32
        self.network.to(device, dtype)
        samples = self.inputs.prepare(X, self.recipe)
        for part in samples.split(1 + FLOATS_PER_PASS // samples[0].numel()):
            yield part.to(device, dtype)
