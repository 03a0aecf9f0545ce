"""Group flagged records into episodes."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

# Flags at most this many records apart are one episode.
GAP = 10


class Episode(NamedTuple):
    """A run of flagged records in a scored file."""

    first: int
    last: int
    flagged: int
    peak: int
    # The sum of its flagged scores, so that a long episode can outrank a high one.
    weight: float


def find_episodes(flagged: np.ndarray, scores: np.ndarray) -> list[Episode]:
    """`flagged` holds row numbers, in order. The heaviest episode comes first."""
    runs = np.split(flagged, np.flatnonzero(np.diff(flagged) > GAP) + 1) if len(flagged) else []
    episodes = [Episode(run[0], run[-1], len(run), run[scores[run].argmax()], scores[run].sum()) for run in runs]
    return sorted(episodes, key=lambda episode: -episode.weight)


def blamed_columns(weighted_reasons: Iterable[tuple[str, float]], names: Iterable[str]) -> list[str]:
    """The most blamed first."""
    known, blame = set(names), Counter[str]()
    for reason, weight in weighted_reasons:
        for phrase in reason.split("); "):
            # A name may hold an equals sign, and in CSV may follow the quote that keeps it from being a formula.
            starts = [phrase[: sign.start()] for sign in re.finditer("=", phrase)]
            for name in known.intersection(starts) or known.intersection(start.removeprefix("'") for start in starts):
                blame[name] += round(100 * weight)
    return [name for name, _ in blame.most_common()]
