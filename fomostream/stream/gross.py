"""Tell a gross outlier from a distribution's own tail. One that got into the context would hide its next occurrence."""

import numpy as np

from fomostream.model.geometry import TAIL_VALUES, tail_lengths
from fomostream.stream.cells import is_number

# A value this many tail lengths past all others is gross. An exponential tail gets that far once in 150 new extremes.
TAIL_LENGTHS = 5.0
# A record within the context's range is gross under the first p-value, and any record is under the second.
GROSS_WITHIN, GROSS_ANYWHERE = 2e-5, 1e-12
# At most this share of unjudged rows is taken to be gross. More than that is how the stream is.
MOST = 0.1
# An unjudged row is gross if it scores this many logits above all but that share.
GROSS_LOGITS = 5.0
# A coarse sensor moves in steps, so a gap must also be this many times the widest step among the other rows.
STEPS = 1.5


class Fences:
    """The range of each numeric column that has one. `ordered` is (columns, context rows), sorted."""

    def __init__(self, sources: np.ndarray, ordered: np.ndarray) -> None:
        self.sources, self.low, self.high = sources, ordered[:, 0].copy(), ordered[:, -1].copy()
        self.reach = TAIL_LENGTHS * tail_lengths(ordered, ordered.std(axis=1))

    def is_gross(self, rows: np.ndarray, p_values: np.ndarray) -> np.ndarray:
        values = rows[:, self.sources]
        under, over = self.low - values, np.where(is_number(values), values - self.high, 0)
        past_range = ((under > 0) | (over > 0)).any(axis=1)
        past_fence = ((under > self.reach[0]) | (over > self.reach[1])).any(axis=1)
        return past_fence | (p_values < np.where(past_range, GROSS_ANYWHERE, GROSS_WITHIN))


def gross_rows(levels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Among rows that joined unjudged, in the warm-up or with a new regime. `logits` are with each left out."""
    most = int(MOST * len(levels))
    gross = logits > np.quantile(logits, 1 - MOST) + GROSS_LOGITS
    if most:
        # Repeated spikes vouch for each other in the model's eyes, but a gap parts them from the rest.
        for side in (levels, -levels):
            gross |= (side > _last_before_gap(np.sort(side, axis=0), most)).any(axis=1)
    worst_first = np.flatnonzero(gross)[np.argsort(-logits[gross], kind="stable")]
    return worst_first[:most]


def _last_before_gap(ordered: np.ndarray, most: int) -> np.ndarray:
    """For each sorted column (rows, columns), the value after which its top `most` first jump too far, or infinity."""
    body = ordered[most:-most]
    deviation, step = body.std(axis=0), np.diff(body, axis=0).max(axis=0)
    last = np.full(ordered.shape[1], np.inf)
    for end in range(len(ordered) - 1, len(ordered) - 1 - most, -1):
        tail = tail_lengths(ordered[max(end - TAIL_VALUES - 1, 0) : end].T, deviation)[1]
        # A column that is otherwise constant is a flag, and a raised flag is no glitch.
        jumps = (ordered[end] - ordered[end - 1] > np.maximum(TAIL_LENGTHS * tail, STEPS * step)) & (deviation > 0)
        last = np.where(jumps, ordered[end - 1], last)
    return last
