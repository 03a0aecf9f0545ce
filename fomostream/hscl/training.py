"""The training loop: one stage, with all three relations in every step."""

import math
import sys

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from tqdm.auto import trange

from fomostream.errors import InputError
from fomostream.hscl import losses
from fomostream.hscl.images import TURNS, Images
from fomostream.hscl.network import Network
from fomostream.hscl.recipe import Recipe
from fomostream.hscl.vectors import Vectors
from fomostream.stream.verdicts import NORMAL, OUTLIER, UNKNOWN

# Each kind of label gets this share of a batch, or else a few labels would be absent from most batches.
LABELLED_SHARE = 1 / 8
WARM_UP, WEIGHT_DECAY = 0.04, 1e-6
# A log keeps every drawing of the progress bar, so there it is drawn only this often.
LOG_SECONDS = 60


def train(
    network: Network, inputs: Vectors | Images, samples: Tensor, labels: np.ndarray, recipe: Recipe, progress: bool
) -> None:
    """Draws on torch's global generators, as kornia does, so the caller seeds them."""
    device, augment = network.directions.device, inputs.augmentation(recipe)
    rng = np.random.default_rng(torch.initial_seed())
    pools = batch_plan(labels, recipe.batch_size, "label-shares" in recipe.departures)
    steps = recipe.epochs * math.ceil(len(labels) / recipe.batch_size) if recipe.epochs else recipe.steps
    synthetic_outliers = shifts_are_outliers(inputs, labels)
    tells_turns = recipe.rotations and not synthetic_outliers and "no-rotation-classifier" not in recipe.departures
    # It shapes the encoder, and is then thrown away.
    classifier = nn.Linear(network.width, TURNS).to(device) if tells_turns else None
    parameters = [*network.parameters(), *(classifier.parameters() if classifier else ())]
    optimiser = torch.optim.Adam(parameters, recipe.learning_rate, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / (WARM_UP * steps), (1 + math.cos(math.pi * step / steps)) / 2)
    )
    mixed_precision = isinstance(inputs, Images) and _has_bfloat16(device)
    network.train()
    pause = 0.1 if sys.stderr and sys.stderr.isatty() else LOG_SECONDS
    with trange(steps, desc="HSCL", unit="step", disable=not progress, mininterval=pause, miniters=1) as bar:
        for _ in bar:
            rows = np.concatenate([rng.choice(pool, size, replace=False) for pool, size in pools])
            views = augment(samples[rows].to(device))  # (2, rows and their shifted copies, ...)
            with torch.autocast(device.type, torch.bfloat16, enabled=mixed_precision):
                embeddings = network.project(features := network.encoder(views.flatten(0, 1)))
            view_labels = np.resize(labels[rows], views.shape[1])
            if synthetic_outliers:
                view_labels[len(rows) :] = OUTLIER
            loss = objective(embeddings, torch.from_numpy(view_labels).to(device).repeat(2), network.prototypes, recipe)
            if classifier:
                turns = torch.arange(len(features), device=device) // len(rows) % TURNS
                loss = loss + cross_entropy(classifier(features.float()), turns)
            if not loss.isfinite():
                raise InputError("training diverged: lower the learning_rate, or raise the temperature")
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            bar.set_postfix_str(f"loss {loss.item():.3f}", refresh=False)
    network.eval().zero_grad()


def shifts_are_outliers(inputs: Vectors | Images, labels: np.ndarray) -> bool:
    """Displaced vectors always are. Rotated images keep their label, unless there are no other outliers to learn."""
    return isinstance(inputs, Vectors) or OUTLIER not in labels


def objective(embeddings: Tensor, labels: Tensor, prototypes: Tensor, recipe: Recipe) -> Tensor:
    """The sum of the recipe's relations."""
    abnormal = labels == OUTLIER
    # Without their relation, prototypes still follow the embeddings, since weights and scores need them.
    shaped = embeddings if "sample-prototype" in recipe.relations else embeddings.detach()
    cosines = shaped @ prototypes.T
    weights = losses.soft_weights(cosines.amax(1), labels == NORMAL)[~abnormal]
    loss = losses.sample_to_prototype(cosines[~abnormal], weights, cosines[abnormal], "hinge" in recipe.departures)
    if "sample-sample" in recipe.relations:
        loss = loss + losses.sample_to_sample(embeddings, recipe.temperature)
    if "normal-abnormal" in recipe.relations:
        unmixed = "unmixed" in recipe.departures
        loss = loss + losses.normal_to_abnormal(
            embeddings[~abnormal], weights, embeddings[abnormal], recipe.weight_threshold, recipe.temperature, unmixed
        )
    return loss


def batch_plan(labels: np.ndarray, batch_size: int, by_label: bool) -> list[tuple[np.ndarray, int]]:
    """Pools of rows, and how many of each go into a batch."""
    if not by_label:
        return [(np.arange(len(labels)), min(len(labels), batch_size))]
    outliers, normal, unknown = (np.flatnonzero(labels == label) for label in (OUTLIER, NORMAL, UNKNOWN))
    share = math.ceil(LABELLED_SHARE * batch_size)
    rest = batch_size - min(share, len(outliers))
    known = min(len(normal), max(share, rest * len(normal) // (len(normal) + len(unknown))))
    return [(outliers, batch_size - rest), (normal, known), (unknown, min(len(unknown), rest - known))]


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware, where it more than halves a convolution's time. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
