"""A recipe is a TOML file with the tables `architecture`, `prior` and `training`.

To add a time layer, it has the same three again under `streams`.
"""

import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from fomostream.errors import InputError
from fomostream.model.checkpoint import Architecture
from pretrain.batch import Prior
from pretrain.priors.mixed import MixedPrior
from pretrain.priors.paper import PaperPrior
from pretrain.priors.streams import StreamPrior


@dataclass(frozen=True)
class Training:
    """How one stage is trained."""

    epochs: int
    steps_per_epoch: int
    # Steps' worth of new tasks in each epoch. The other steps use them again.
    draws_per_epoch: int
    tasks_per_step: int
    learning_rate: float
    # The paper's P: after this many epochs the same tasks come round again. 0 means never.
    period: int = 0
    weight_decay: float = 0.0
    # Warm the learning rate up and then let it fall to nothing, rather than hold it.
    anneal: bool = True
    # The share of the loss that compares each outlier with each inlier. The rest is cross-entropy.
    ranking: float = 0.0
    # For the time layer: the weight of a penalty on straying from the even mix.
    evenness: float = 0.0
    # Keep the epoch with the lowest training loss, as the paper does, rather than the last.
    keep_best: bool = False
    validation_steps: int = 32
    seed: int = 0


class Streams(NamedTuple):
    """The second stage, which trains the time layer."""

    architecture: Architecture
    prior: StreamPrior
    training: Training


@dataclass(frozen=True)
class Recipe:
    """A parsed recipe, and the `tables` of its file."""

    architecture: Architecture
    prior: Prior
    training: Training
    streams: Streams | None
    tables: dict[str, Any]

    def without_streams(self) -> dict[str, Any]:
        return {name: table for name, table in self.tables.items() if name != "streams"}


def parse_recipe(tables: dict[str, Any]) -> Recipe:
    architecture = Architecture(**tables.get("architecture", {}))
    prior: Prior
    if architecture.embedding == "linear":
        prior = PaperPrior(architecture.max_columns, **tables["prior"])
    else:
        prior = MixedPrior(**tables["prior"])
    streams = None
    if own := tables.get("streams"):
        if not isinstance(prior, MixedPrior):
            raise TypeError("[streams] needs the geometric embedding")
        streams = Streams(
            replace(architecture, **own["architecture"]),
            StreamPrior(prior, **own["prior"]),
            Training(**own["training"]),
        )
    return Recipe(architecture, prior, Training(**tables["training"]), streams, tables)


def load_recipe(path: Path) -> Recipe:
    try:
        return parse_recipe(tomllib.loads(path.read_text(encoding="utf-8")))
    except KeyError as error:
        raise InputError(f"{path} has no table {error}") from None
    except (TypeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} is not a recipe: {error}") from None
