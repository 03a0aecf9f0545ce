"""HSCL (Wang et al., ECCV 2022) for records, as the learned alternative to the shipped way of using verdicts."""

from collections.abc import Callable, Collection

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

RELATIONS = ("sample-sample", "sample-prototype", "normal-abnormal")
STEPS, UNLABELLED_ROWS, LABELLED_ROWS = 150, 96, 24
WIDTH, EMBEDDING, PROTOTYPES = 64, 32, 4
TEMPERATURE = 0.3
# A view of a row swaps this share of its cells for other rows', and jitters them all.
SWAPPED, JITTER = 0.15, 0.1


def fit_hscl(
    rows: np.ndarray, labels: np.ndarray, relations: Collection[str] = RELATIONS
) -> Callable[[np.ndarray], np.ndarray]:
    """`rows` are standardised, and `labels` are 1, 0 or -1. Scores are distances from the nearest prototype."""
    torch.manual_seed(0)
    x = torch.tensor(rows, dtype=torch.float32)
    pools = [x[torch.tensor(labels == label)] for label in (-1, 0, 1)]
    encoder = nn.Sequential(nn.Linear(x.shape[1], WIDTH), nn.GELU(), nn.Linear(WIDTH, EMBEDDING))
    prototypes = nn.Parameter(torch.randn(PROTOTYPES, EMBEDDING))
    optimiser = torch.optim.AdamW([*encoder.parameters(), prototypes], 5e-3, fused=True)
    sizes = [UNLABELLED_ROWS, LABELLED_ROWS, LABELLED_ROWS]

    def likeness(embedded: Tensor) -> Tensor:
        return (embedded @ normalize(prototypes).T).amax(-1)

    for _ in range(STEPS):
        batch = torch.cat([pool[torch.randint(len(pool), (size,))] for pool, size in zip(pools, sizes, strict=True)])
        views = batch.repeat(2, 1)
        views = torch.where(torch.rand_like(views) < SWAPPED, x[torch.randint(len(x), (len(views),))], views)
        first, second = normalize(encoder(views + JITTER * torch.randn_like(views))).chunk(2)
        unlabelled, normal, abnormal = first.split(sizes)
        # Unlabelled rows that are far from every prototype may be contamination, and weigh less.
        trust = ((likeness(unlabelled).detach() + 1) / 2) ** 2
        loss = torch.zeros(())
        if "sample-sample" in relations:
            loss = loss + cross_entropy(first @ second.T / TEMPERATURE, torch.arange(len(batch)))
        if "sample-prototype" in relations:
            loss = loss + (trust * (1 - likeness(unlabelled)) ** 2).mean() + ((1 - likeness(normal)) ** 2).mean()
            loss = loss + (likeness(abnormal).clamp(min=0) ** 2).mean()
        else:
            # Prototypes still have to find the normal rows, but no longer shape the encoder.
            loss = loss + ((1 - likeness(normal.detach())) ** 2).mean()
        if "normal-abnormal" in relations:
            partners = unlabelled[torch.multinomial(trust + 1e-6, LABELLED_ROWS, replacement=True)]
            logits = torch.cat([(normal * partners).sum(1, keepdim=True), normal @ abnormal.T], 1) / TEMPERATURE
            loss = loss + cross_entropy(logits, torch.zeros(LABELLED_ROWS, dtype=torch.long))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    @torch.no_grad()
    def score(new: np.ndarray) -> np.ndarray:
        return (1 - likeness(normalize(encoder(torch.tensor(new, dtype=torch.float32))))).numpy()

    return score
