"""From scores to p-values, by the scores of context rows that were each left out of the context."""

import numpy as np

# Above this many top scores, counting is too coarse, and an exponential tail takes over.
ANCHOR = 4
# Equal rows score a hair differently as context rows and as new rows. Logits this close count as equal.
TIE = 0.02
# The least scale of the tail, in logits. Identical rows have no spread at all.
FLATTEST_TAIL = 0.25
OPTIMISM_LEVEL = 0.02


class Calibration:
    def __init__(self, scores: np.ndarray, optimism: float = 1.0) -> None:
        self.logits, self.optimism = np.sort(logit(scores)), optimism
        n = len(scores)
        self.anchor_rank = min(ANCHOR, n)
        self.anchor = self.logits[-self.anchor_rank]
        tail = self.logits[-max(24, n // 40) :]
        excess = tail[1:] - tail[0]
        self.scale = max(FLATTEST_TAIL, float(np.minimum(excess, 5 * np.median(excess)).mean())) if n > 1 else 1.0

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        logits, n = logit(scores) - TIE, len(self.logits)
        counted = n + 1 - self.logits.searchsorted(logits)
        extrapolated = self.anchor_rank * np.exp(np.minimum(self.anchor - logits, 0) / self.scale)
        p = np.where(logits > self.anchor, extrapolated, counted) / (n + 1)
        # The chance that any of `optimism` tries scores this high, in a form that keeps tiny values and never gives 0.
        return np.maximum(-np.expm1(self.optimism * np.log1p(-np.minimum(p, 1 - 1e-15))), 1e-300)

    def score_at(self, p_value: float) -> float:
        """About the least score whose p-value is at most `p_value`."""
        rank = p_value / self.optimism * (len(self.logits) + 1)
        if rank >= self.anchor_rank + 1:
            return float(softplus(self.logits[1 - int(rank)] + 2 * TIE))
        return float(softplus(self.anchor + 2 * TIE + self.scale * max(0, np.log(self.anchor_rank / rank))))


def optimism(arrival_p_values: np.ndarray) -> float:
    """How many times too often context rows had a low p-value when they arrived, less what chance could explain."""
    expected = OPTIMISM_LEVEL * np.count_nonzero(arrival_p_values < 1) + 1
    return max(1.0, float(np.count_nonzero(arrival_p_values < OPTIMISM_LEVEL) - 1.5 * expected**0.5) / expected)


def softplus(logits: np.ndarray | float) -> np.ndarray:
    return np.logaddexp(0, logits)


def logit(scores: np.ndarray) -> np.ndarray:
    """The inverse of `softplus`."""
    scores = np.maximum(scores, 1e-300)
    return scores + np.log(-np.expm1(-scores))
