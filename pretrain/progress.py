"""Suspend a run after each epoch, and resume it."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from fomostream.errors import InputError

FORMAT = 1
FILE_NAME = "progress.safetensors"


class Progress(NamedTuple):
    """How far a stage has come."""

    epochs: int = 0
    best_loss: float = math.inf
    validation_auroc: float = math.nan
    seconds: float = 0.0


def suspend(
    folder: Path, recipe: dict[str, Any], model: torch.nn.Module, optimiser: torch.optim.Optimizer, progress: Progress
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for index, moments in optimiser.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": tensor for name, tensor in moments.items()}
    header = {"format": FORMAT, "recipe": recipe, "progress": progress}
    save_file(tensors, folder / "progress.partial", {"run": json.dumps(header)})
    (folder / "progress.partial").replace(folder / FILE_NAME)


def resume(folder: Path, recipe: dict[str, Any], model: torch.nn.Module, optimiser: torch.optim.Optimizer) -> Progress:
    path = folder / FILE_NAME
    if not path.exists():
        return Progress()
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["run"])
    if header["recipe"] != recipe:
        raise InputError(f"{folder} holds a run of another recipe: remove it, or choose another --folder")
    owners: dict[str, Any] = {}
    for key, tensor in load_file(path).items():
        owner, name = key.split("/")
        owners.setdefault(owner, {})[name] = tensor
    model.load_state_dict(owners.pop("model"))
    optimiser.load_state_dict(optimiser.state_dict() | {"state": {int(index): owners[index] for index in owners}})
    return Progress(*header["progress"])
