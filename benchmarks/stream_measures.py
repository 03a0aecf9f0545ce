"""How a detector is judged on a labelled stream. Records count one by one, with no point adjustment."""

from typing import NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

# Alarms this close are one episode, and a fault's aftermath lasts this long.
NEAR = 30
NORMAL_RECORDS_PER_FALSE_EPISODE = 2000
ALPHAS = (0.01, 0.001)


class Span(NamedTuple):
    """An incident's first record, the one that opened it, and its last."""

    first: int
    opened: int
    last: int


def measures(labels: np.ndarray, scores: np.ndarray, p_values: np.ndarray | None = None) -> dict[str, float]:
    normal = normal_records(labels)
    figures = {
        "AP": average_precision_score(labels, scores),
        "caught": caught(labels, normal, scores),
        "AUROC": roc_auc_score(labels, scores),
    }
    if p_values is not None:
        figures |= {f"flagged at {alpha}": np.mean(p_values[normal] <= alpha) for alpha in ALPHAS}
    return figures


def caught(labels: np.ndarray, normal: np.ndarray, scores: np.ndarray) -> float:
    """The share of faults that peak above all normal records, once the worst false episodes have been forgiven."""
    rivals = np.where(normal, scores, -np.inf)
    for _ in range(normal.sum() // NORMAL_RECORDS_PER_FALSE_EPISODE):
        worst = rivals.argmax()
        rivals[max(worst - NEAR, 0) : worst + NEAR + 1] = -np.inf
    return float(np.mean([scores[start:stop].max() > rivals.max() for start, stop in faults(labels)]))


def paging(labels: np.ndarray, start: int, spans: list[Span]) -> dict[str, float]:
    """Of the records from `start` on. An incident is false if all of its span is normal."""
    normal, alarmed, false = normal_records(labels), np.zeros(len(labels), bool), 0
    normal[:start] = False
    for first, opened, last in spans:
        alarmed[opened : max(last, opened) + 1] = True
        false += int(normal[first : max(last, opened) + 1].all())
    paged = np.mean([alarmed[start + begin : start + stop + NEAR].any() for begin, stop in faults(labels[start:])])
    return {"paged": paged, "false": false, "normal": normal.sum(), "alarmed": alarmed[normal].mean()}


def normal_records(labels: np.ndarray) -> np.ndarray:
    return np.convolve(labels, np.ones(NEAR + 1))[: len(labels)] == 0


def faults(labels: np.ndarray) -> np.ndarray:
    """The start and the stop of each."""
    return np.flatnonzero(np.diff(labels, prepend=False, append=False)).reshape(-1, 2)
