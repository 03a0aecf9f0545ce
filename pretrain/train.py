"""The training loop. An epoch's randomness comes from the seed and its number, so a resumed run is the same run."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from fomostream.compiled.threads import single_threaded_blas
from fomostream.errors import InputError
from fomostream.model.checkpoint import Architecture, load_checkpoint, save_checkpoint
from fomostream.model.network import RouterPFN
from pretrain import objectives
from pretrain.batch import Prior
from pretrain.progress import Progress, resume, suspend
from pretrain.recipe import Recipe, Training

WARM_UP_SHARE = 0.05
# Separate random streams.
DRAWING, VARYING, VALIDATING = range(3)


class Stage(NamedTuple):
    """One run of the loop. `description` is the part of the recipe that it depends on."""

    architecture: Architecture
    prior: Prior
    training: Training
    objective: objectives.Objective
    description: dict[str, Any]


def train(recipe: Recipe, folder: Path, device: torch.device, tables: Path | None = None) -> Progress:
    """Train, or go on training, in `folder`. The checkpoint is `model.safetensors` there.

    The table layers come first. A recipe with streams then adds the time layer, to those of `tables` if that is given.
    """
    first = Stage(recipe.architecture, recipe.prior, recipe.training, objectives.Tables(), recipe.without_streams())
    if recipe.streams is None:
        if tables:
            raise InputError("the recipe has no [streams], so there is nothing to add to those table layers")
        return run(first, folder, device, {})
    if tables is None:
        run(first, folder / "tables", device, {})
        tables = folder / "tables" / "model.safetensors"
    start = load_checkpoint(tables)
    if {name: table for name, table in start.recipe.items() if name != "streams"} != first.description:
        raise InputError(f"the table layers of {tables} come from another recipe")
    weights = {name: array for name, array in start.weights.items() if not name.startswith("time.")}
    folder.mkdir(parents=True, exist_ok=True)
    save_checkpoint(even := folder / "even-mix.safetensors", recipe.architecture, weights, recipe=first.description)
    architecture, prior, training = recipe.streams
    second = Stage(architecture, replace(prior, model=even), training, objectives.Streams(), recipe.tables)
    return run(second, folder, device, weights)


def run(stage: Stage, folder: Path, device: torch.device, start: dict[str, np.ndarray]) -> Progress:
    training, objective = stage.training, stage.objective
    torch.manual_seed(training.seed)
    model = RouterPFN(stage.architecture)
    model.load_state_dict({name: torch.tensor(array) for name, array in start.items()}, strict=False)
    trained = list(objective.trained(model.to(device)).parameters())
    optimiser = torch.optim.AdamW(trained, weight_decay=training.weight_decay, fused=True)
    folder.mkdir(parents=True, exist_ok=True)
    progress = resume(folder, stage.description, model, optimiser)
    if progress.epochs == training.epochs:
        return progress
    rng = np.random.default_rng([VALIDATING])
    validation = [
        stage.prior.vary(rng, stage.prior.draw(rng, training.tasks_per_step)) for _ in range(training.validation_steps)
    ]
    steps = training.steps_per_epoch
    with tqdm(total=training.epochs * steps, initial=progress.epochs * steps, smoothing=0, mininterval=1) as bar:
        for epoch in range(progress.epochs, training.epochs):
            started, losses = time.monotonic(), []
            for step, batch in enumerate(epoch_batches(stage.prior, training, epoch), epoch * steps):
                optimiser.param_groups[0]["lr"] = learning_rate(training, step)
                optimiser.zero_grad()
                loss = objective.loss(model, batch.to(device), training)
                loss.backward()
                torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
                optimiser.step()
                losses.append(loss.item())
                if not math.isfinite(losses[-1]):
                    raise InputError(f"the loss is {losses[-1]} at step {step:,}, so the run has diverged")
                bar.update()
            with torch.no_grad():
                auroc = float(np.mean([objective.auroc(model, batch.to(device)) for batch in validation]))
            mean_loss = float(np.mean(losses))
            bar.set_postfix(loss=f"{mean_loss:.4f}", validation_auroc=f"{auroc:.4f}")
            if mean_loss < progress.best_loss or not training.keep_best:
                weights = {name: tensor.cpu().numpy() for name, tensor in model.state_dict().items()}
                save_checkpoint(folder / "model.safetensors", stage.architecture, weights, recipe=stage.description)
            seconds = progress.seconds + time.monotonic() - started
            progress = Progress(epoch + 1, min(mean_loss, progress.best_loss), auroc, seconds)
            suspend(folder, stage.description, model, optimiser, progress)
    return progress


def epoch_batches(prior: Prior, training: Training, epoch: int) -> Iterator[Any]:
    drawing = np.random.default_rng([DRAWING, training.seed, epoch % (training.period or training.epochs)])
    varying = np.random.default_rng([VARYING, training.seed, epoch])
    with single_threaded_blas():
        drawn = [prior.draw(drawing, training.tasks_per_step) for _ in range(training.draws_per_epoch)]
    for index in varying.permutation(training.steps_per_epoch) % len(drawn):
        yield prior.vary(varying, drawn[index])


def learning_rate(training: Training, step: int) -> float:
    if not training.anneal:
        return training.learning_rate
    done = (step + 1) / (training.epochs * training.steps_per_epoch)
    return training.learning_rate * min(done / WARM_UP_SHARE, (1 + math.cos(math.pi * done)) / 2)
