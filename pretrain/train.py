"""The training loop. An epoch's randomness comes from the seed and its number, so a resumed run is the same run."""

import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus
from tqdm import tqdm

from fomostream.model.checkpoint import save_checkpoint
from fomostream.model.network import RouterPFN
from fomostream.model.threads import single_threaded_blas
from pretrain.batch import Batch
from pretrain.progress import Progress, resume, suspend
from pretrain.recipe import Recipe, Training

WARM_UP_SHARE = 0.05
# Separate random streams.
DRAWING, VARYING, VALIDATING = range(3)


def train(recipe: Recipe, folder: Path, device: torch.device) -> Progress:
    """Train, or go on training, in `folder`. The checkpoint is `model.safetensors` there."""
    training = recipe.training
    torch.manual_seed(training.seed)
    model = RouterPFN(recipe.architecture).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=training.weight_decay, fused=True)
    folder.mkdir(parents=True, exist_ok=True)
    progress = resume(folder, recipe, model, optimiser)
    rng = np.random.default_rng([VALIDATING])
    validation = [
        recipe.prior.vary(rng, recipe.prior.draw(rng, training.tasks_per_step))
        for _ in range(training.validation_steps)
    ]
    steps = training.steps_per_epoch
    with tqdm(total=training.epochs * steps, initial=progress.epochs * steps, smoothing=0, mininterval=1) as bar:
        for epoch in range(progress.epochs, training.epochs):
            started, losses = time.monotonic(), []
            for step, batch in enumerate(epoch_batches(recipe, epoch), epoch * steps):
                optimiser.param_groups[0]["lr"] = learning_rate(training, step)
                losses.append(learn(model, optimiser, batch.to(device), training.ranking))
                bar.update()
            loss, auroc = float(np.mean(losses)), validate(model, validation, device)
            bar.set_postfix(loss=f"{loss:.4f}", validation_auroc=f"{auroc:.4f}")
            if loss < progress.best_loss or not training.keep_best:
                weights = {name: tensor.cpu().numpy() for name, tensor in model.state_dict().items()}
                save_checkpoint(folder / "model.safetensors", recipe.architecture, weights, recipe=recipe.tables)
            seconds = progress.seconds + time.monotonic() - started
            progress = Progress(epoch + 1, min(loss, progress.best_loss), auroc, seconds)
            suspend(folder, recipe, model, optimiser, progress)
    return progress


def epoch_batches(recipe: Recipe, epoch: int) -> Iterator[Batch]:
    training = recipe.training
    drawing = np.random.default_rng([DRAWING, training.seed, epoch % (training.period or training.epochs)])
    varying = np.random.default_rng([VARYING, training.seed, epoch])
    with single_threaded_blas():
        drawn = [recipe.prior.draw(drawing, training.tasks_per_step) for _ in range(training.draws_per_epoch)]
    for index in varying.permutation(training.steps_per_epoch) % len(drawn):
        yield recipe.prior.vary(varying, drawn[index])


def learning_rate(training: Training, step: int) -> float:
    if not training.anneal:
        return training.learning_rate
    done = (step + 1) / (training.epochs * training.steps_per_epoch)
    return training.learning_rate * min(done / WARM_UP_SHARE, (1 + math.cos(math.pi * done)) / 2)


def learn(model: RouterPFN, optimiser: torch.optim.Optimizer, batch: Batch, ranking: float) -> float:
    with torch.autocast("cuda", torch.bfloat16, enabled=batch.labels.is_cuda):
        logits = model(batch.queries, model.encode(batch.context)).float()
    loss = binary_cross_entropy_with_logits(logits, batch.labels)
    if ranking:
        loss = torch.lerp(loss, softplus(-margins(logits)).mean(), ranking)
    optimiser.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
    optimiser.step()
    return loss.item()


@torch.no_grad()
def validate(model: RouterPFN, batches: list[Batch], device: torch.device) -> float:
    """The mean AUROC on synthetic tasks that training never sees."""
    logits = (model(batch.queries, model.encode(batch.context)) for batch in (batch.to(device) for batch in batches))
    return float(np.mean([(1 + margins(each).sign().mean().item()) / 2 for each in logits]))


def margins(logits: Tensor) -> Tensor:
    """By how much each outlier outscores each inlier of its task."""
    inliers, outliers = logits.chunk(2, dim=1)
    return outliers[:, :, None] - inliers[:, None]
