"""What each stage of pretraining asks of the network."""

from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from fomostream.model.layout import EVEN_POOLING
from fomostream.model.network import RouterPFN
from pretrain.batch import Batch
from pretrain.priors.streams import SHARES, StreamBatch
from pretrain.recipe import Training

# Normal records for each faulty one, in the streams that the time layer is trained for.
ODDS = 100
# The excess can stake a logit on one statistic, so its weights are held together this many times as hard.
EXCESS_EVENNESS = 10


class Objective(Protocol):
    """A part of the network, and how it is judged on a batch of its prior."""

    def trained(self, model: RouterPFN) -> nn.Module: ...

    def loss(self, model: RouterPFN, batch: Any, training: Training) -> Tensor: ...

    def auroc(self, model: RouterPFN, batch: Any) -> float: ...


class Tables:
    """The table layers rank each task's outliers above its inliers."""

    def trained(self, model: RouterPFN) -> nn.Module:
        return model

    def loss(self, model: RouterPFN, batch: Batch, training: Training) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=batch.labels.is_cuda):
            logits = model(batch.queries, model.encode(batch.context)).float()
        loss = binary_cross_entropy_with_logits(logits, batch.labels)
        return torch.lerp(loss, softplus(-_margins(logits, logits.shape[1] // 2)).mean(), training.ranking)

    def auroc(self, model: RouterPFN, batch: Batch) -> float:
        logits = model(batch.queries, model.encode(batch.context))
        return (1 + _margins(logits, logits.shape[1] // 2).sign().mean().item()) / 2


class Streams:
    """The time layer puts as few normal records as it can above each fault. The table layers stay as they are."""

    def trained(self, model: RouterPFN) -> nn.Module:
        return model.time

    def loss(self, model: RouterPFN, batch: StreamBatch, training: Training) -> Tensor:
        gates = model.time.encode(batch.traits)
        logits = model.time(batch.evidence, gates)
        shares = logits.new_tensor(SHARES)
        normal, faulty = logits.tensor_split([len(shares)], dim=1)
        # Both count false alarms by their logarithm, as precision does, so that no hopeless task can outweigh the rest.
        ranking = (ODDS * (-_margins(logits, len(shares))).sigmoid() @ shares).log1p().mean()
        level = softplus(-faulty).mean() + (ODDS * softplus(normal) @ shares).log1p().mean()
        pooling = gates.pooling / logits.new_tensor(EVEN_POOLING)
        uneven = gates.cells.log().square().mean() + pooling.log().square().mean() / 2 + model.time.direct.var()
        uneven = uneven + EXCESS_EVENNESS * model.time.excess.var()
        return torch.lerp(level, ranking, training.ranking) + training.evenness * uneven

    def auroc(self, model: RouterPFN, batch: StreamBatch) -> float:
        logits = model.time(batch.evidence, model.time.encode(batch.traits))
        return (1 + (_margins(logits, len(SHARES)).sign() @ logits.new_tensor(SHARES)).mean().item()) / 2


def _margins(logits: Tensor, inliers: int) -> Tensor:
    """(tasks, outliers, inliers): by how much each outlier outscores each inlier, which come first."""
    return logits[:, inliers:, None] - logits[:, None, :inliers]
