"""HSCL's three relations. Embeddings and prototypes are unit vectors, so a product is a cosine."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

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


def sample_to_prototype(presumed_normal: Tensor, weights: Tensor, abnormal: Tensor, hinge: bool) -> Tensor:
    """Takes cosines, (samples, prototypes). Normal and unlabelled samples go to the nearest prototype by their weight.

    Outliers go opposite every prototype or, with a `hinge`, only as far as a right angle from the nearest.
    """
    loss = (weights * (1 - presumed_normal.amax(1))).square().mean()
    return loss + (abnormal.amax(1).relu() if hinge else abnormal + 1).square().mean() if len(abnormal) else loss


def normal_to_abnormal(
    presumed_normal: Tensor, weights: Tensor, abnormal: Tensor, threshold: float, temperature: float, unmixed: bool
) -> Tensor:
    """InfoNCE of pairs drawn by weight, from the samples above `threshold`, against the labelled outliers.

    Each side is a mixture, and a pair has one negative. An `unmixed` pair is two samples, against every outlier.
    """
    chances = torch.where(weights > threshold, weights, 0)
    if not len(abnormal) or not chances.any():
        return weights.new_zeros(())
    if unmixed:
        anchors, positives = _drawn(presumed_normal, chances, 2 * len(chances)).chunk(2)
        negatives = anchors @ abnormal.T
    else:
        anchors, positives = _mixtures(presumed_normal, chances, 2 * (len(chances) + len(abnormal))).chunk(2)
        negatives = (anchors * _mixtures(abnormal, chances.new_ones(len(abnormal)), len(anchors))).sum(1, keepdim=True)
    logits = torch.cat([(anchors * positives).sum(1, keepdim=True), negatives], 1) / temperature
    return -logits.log_softmax(1)[:, 0].mean()


def _drawn(embeddings: Tensor, chances: Tensor, count: int) -> Tensor:
    return embeddings[torch.multinomial(chances, count, replacement=True)]


def _mixtures(embeddings: Tensor, chances: Tensor, count: int) -> Tensor:
    """Unit vectors, each somewhere between two embeddings."""
    pairs = _drawn(embeddings, chances, 2 * count).view(2, count, -1)
    return normalize((torch.rand_like(pairs[..., :1]) * pairs).sum(0))
