"""What keeps coming back, on separate occasions, is normal.

Episodes are compared by their signatures: how far each statistic of each column went out of its usual range.
"""

import numpy as np

from fomostream.evidence import Statistic
from fomostream.model.geometry import standardised
from fomostream.signals.fitting import evenly
from fomostream.signals.scales import tails_out
from fomostream.stream.context import Context
from fomostream.stream.outages import OCCASIONS

# Two episodes are alike if their signatures overlap by this share.
ALIKE = 0.7
# A signature is taken from up to this many of an episode's records.
SIGNED_ROWS = 256


def recurring(context: Context, episodes: list[np.ndarray], latest: int, adapt_after: int) -> np.ndarray:
    """The records of each of the `latest` episodes that has come often enough, with those of its earlier occasions.

    They must be `adapt_after` records old, so that a fault that comes and goes is not learned sooner than one that
    stays.
    """
    found = [np.arange(0)]
    if len(episodes) >= OCCASIONS and latest:
        signatures = np.array([_signature(context, evenly(episode, SIGNED_ROWS)) for episode in episodes])
        for signature in signatures[-latest:]:
            overlap = np.minimum(signatures, signature).sum(axis=1) / (
                np.maximum(signatures, signature).sum(axis=1) + 1e-9
            )
            alike = np.flatnonzero(overlap >= ALIKE)
            if len(alike) >= OCCASIONS and _age([episodes[index] for index in alike]) >= adapt_after:
                found += [episodes[index] for index in alike]
    return np.unique(np.concatenate(found))


def _age(occasions: list[np.ndarray]) -> float:
    """In records. Those between the occasions count half."""
    return (occasions[-1][-1] - occasions[0][0] + sum(map(len, occasions))) / 2


def _signature(context: Context, places: np.ndarray) -> np.ndarray:
    if context.timeline:
        out = tails_out(context.timeline.scales, context.timeline.replay(places))
        # Matches are the same for all of a row's cells, so they count once.
        out[:, Statistic.CONTEXT_MATCH_1 :, 1:] = 0
    else:
        # With no order, a record has only its own cells to go by. Three standard deviations stand in for the tail.
        marginals = context.scorer.geometry.marginals
        out = standardised(marginals, context.features.table(context.rows[places]).features) / 3
    return np.sqrt(np.maximum([out.max(axis=0), -out.min(axis=0)], 1) - 1).ravel()
