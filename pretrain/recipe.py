"""A recipe is a TOML file with the tables `architecture`, `prior` and `training`."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fomostream.errors import InputError
from fomostream.model.checkpoint import Architecture
from pretrain.batch import Prior
from pretrain.priors.mixed import MixedPrior
from pretrain.priors.paper import PaperPrior


@dataclass(frozen=True)
class Training:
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
    # Keep the epoch with the lowest training loss, as the paper does, rather than the last.
    keep_best: bool = False
    validation_steps: int = 32
    seed: int = 0


@dataclass(frozen=True)
class Recipe:
    architecture: Architecture
    prior: Prior
    training: Training
    tables: dict[str, Any]


def parse_recipe(tables: dict[str, Any]) -> Recipe:
    architecture = Architecture(**tables.get("architecture", {}))
    prior: Prior
    if architecture.embedding == "linear":
        prior = PaperPrior(architecture.max_columns, **tables["prior"])
    else:
        prior = MixedPrior(**tables["prior"])
    return Recipe(architecture, prior, Training(**tables["training"]), tables)


def load_recipe(path: Path) -> Recipe:
    try:
        return parse_recipe(tomllib.loads(path.read_text(encoding="utf-8")))
    except KeyError as error:
        raise InputError(f"{path} has no table {error}") from None
    except (TypeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} is not a recipe: {error}") from None
