"""Group flagged records into episodes."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

# Flags at most this many records apart are one episode.
GAP = 10

_BLAMED = re.compile(r"(?:^|\); )(.*?)=.*?\(expected", re.DOTALL)


class Episode(NamedTuple):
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
        for name in _BLAMED.findall(reason):
            # A CSV reason may begin with the quote that keeps it from being a formula.
            blame[name if name in known else name.removeprefix("'")] += round(100 * weight)
    return [name for name, _ in blame.most_common() if name in known]
