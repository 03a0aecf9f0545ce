"""HSCL's three relations. Embeddings and prototypes are unit vectors, so a product is a cosine."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

RELATIONS = ("sample-sample", "sample-prototype", "normal-abnormal")


def similarity(embeddings: Tensor, prototypes: Tensor) -> Tensor:
    """The cosine to the nearest prototype, which is also the score."""
    return (embeddings @ prototypes.T).amax(-1)


def soft_weights(similarities: Tensor, labelled: Tensor) -> Tensor:
    """1 for a labelled normal sample. An unlabelled one weighs less the farther it is from the prototypes."""
    return torch.where(labelled, 1.0, (similarities.detach() + 1) / 2)


def sample_to_sample(embeddings: Tensor, temperature: float) -> Tensor:
    """InfoNCE. The two halves of `embeddings` are two views of the same samples, and every other view is a negative."""
    count = len(embeddings)
    logits = (embeddings @ embeddings.T / temperature).fill_diagonal_(-torch.inf)
    return cross_entropy(logits, torch.arange(count, device=logits.device).roll(count // 2))


def sample_to_prototype(presumed_normal: Tensor, weights: Tensor, abnormal: Tensor) -> Tensor:
    """Takes similarities: those of normal and unlabelled samples go to 1 by their weight, and outliers' below 0."""
    loss = (weights * (1 - presumed_normal)).square().mean()
    return loss + abnormal.relu().square().mean() if len(abnormal) else loss


def normal_to_abnormal(
    presumed_normal: Tensor, weights: Tensor, abnormal: Tensor, threshold: float, temperature: float
) -> Tensor:
    """InfoNCE of pairs drawn by weight, from the samples above `threshold`, against the labelled outliers."""
    chances = torch.where(weights > threshold, weights, 0)
    if not len(abnormal) or not chances.any():
        return weights.new_zeros(())
    anchors, positives = presumed_normal[torch.multinomial(chances, 2 * len(chances), replacement=True)].chunk(2)
    logits = torch.cat([(anchors * positives).sum(1, keepdim=True), anchors @ abnormal.T], 1) / temperature
    return -logits.log_softmax(1)[:, 0].mean()
