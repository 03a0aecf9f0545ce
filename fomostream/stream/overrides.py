"""The one step between the network and calibration, for what no pretrained network can know.

That is an operator's verdicts, and that a category, a gap or an outage has never been seen before.
"""

import numpy as np

from fomostream.stream.calibration import Calibration, softplus
from fomostream.stream.feedback import Feedback

# A first-time category or gap gets at most this p-value: flagged at the usual alphas, yet admitted, and so learned.
NOVEL_P_VALUE = 5e-4
# A record like a confirmed fault gets at most the first p-value, and one like a dismissed alarm at least the second.
FAULT_P_VALUE, DISMISSED_P_VALUE = 1e-6, 0.15


class Overrides:
    """Made at each refresh. `spread` is the standard deviation of the logits of normal records."""

    def __init__(self, feedback: Feedback | None, spread: float) -> None:
        self.feedback, self.spread = feedback, spread + 0.05

    def boosted(self, logits: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Raised by how like the confirmed faults the rows are. This part is calibrated along with the network's."""
        return logits + self.spread * self.feedback.boost(rows) if self.feedback else logits

    def apply(self, logits: np.ndarray, rows: np.ndarray, novel: np.ndarray, calibration: Calibration) -> np.ndarray:
        logits = self.boosted(logits, rows)
        if np.count_nonzero(novel):
            logits = np.where(novel, _at_least(calibration.logit_at(NOVEL_P_VALUE), logits), logits)
        if self.feedback:
            fault, normal = self.feedback.match(rows)
            if fault.any():
                logits = np.where(fault, _at_least(calibration.logit_at(FAULT_P_VALUE), logits), logits)
            if normal.any():
                logits = np.where(normal, _at_most(calibration.logit_at(DISMISSED_P_VALUE), logits), logits)
        return logits


# Both squeeze logits up against a bound rather than cut them off at it, so that these records keep their order.
def _at_least(floor: float, logits: np.ndarray) -> np.ndarray:
    return np.maximum(logits, floor + softplus(logits) / 100)


def _at_most(ceiling: float, logits: np.ndarray) -> np.ndarray:
    return np.minimum(logits, ceiling - 0.1 - 0.1 / (1 + softplus(logits)))
