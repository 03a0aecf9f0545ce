"""A part of a batch, whose rows keep their numbers."""

from collections.abc import Mapping

import numpy as np

from fomostream.paging.outliers import Scored
from fomostream.stream.results import Results


def until(scored: Scored, stop: int) -> Scored:
    """What is written to its results is written to the batch's."""
    results = Results._make(each[:stop] if isinstance(each, np.ndarray) else each for each in scored.results)
    return scored._replace(positions=scored.positions[:stop], results=results)


def within(groups: Mapping[str, np.ndarray], start: int, stop: int) -> dict[str, np.ndarray]:
    """Keys stay in the order of their first rows."""
    if not groups:
        return {}
    rows = np.concatenate([*groups.values()])
    if (is_within := (rows >= start) & (rows < stop)).all():
        return dict(groups)
    ends = is_within.cumsum()[np.cumsum([*map(len, groups.values())]) - 1].tolist()
    rows = rows[is_within]
    parts = [(name, rows[a:b]) for name, a, b in zip(groups, [0, *ends], ends, strict=False) if a < b]
    return dict(sorted(parts, key=lambda part: part[1].item(0)))
