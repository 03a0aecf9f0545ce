"""Cut the rows of many keys into rectangular passes, of few shapes and of bounded memory."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

# For all the tensors that a pass holds at once.
BYTES_PER_PASS = 2**27
# Sizes are padded to one of these, doubled as often as it takes. A full table of 1,280 rows, and 5,120 lags, then fit.
FEWEST_ROWS, SMALLEST_CONTEXT = 4, 320


class Cost(NamedTuple):
    """The bytes that a key needs in a pass. Keys of one `kind` have tensors of the same shapes, and the same cost."""

    kind: Hashable
    per_key: int
    per_row: int


class Pass(NamedTuple):
    """b keys with r rows each. Padding repeats the last key, and each key's last row."""

    keys: list[int]
    rows: np.ndarray  # (b, r): indices into the batch
    real: np.ndarray  # (b, r): False for padding


def padded_size(size: int, least: int) -> int:
    return least << (max(size - 1, 0) // least).bit_length()


def runs(owners: np.ndarray) -> list[tuple[int, slice]]:
    """Each key that has rows, and its rows."""
    cuts = np.flatnonzero(np.diff(owners, prepend=-1, append=-1)).tolist()
    return [(int(owners[start]), slice(start, stop)) for start, stop in pairwise(cuts)]


def plan(owners: np.ndarray, costs: Sequence[Cost], most_rows: int = 2**16) -> Iterator[Pass]:
    """Each key's rows come in order. A pass has at least one key and one row, whatever they cost."""
    groups = defaultdict(list)
    for key, rows in runs(owners):
        cost = costs[key]
        step = min(_fitting(BYTES_PER_PASS - cost.per_key, cost.per_row), most_rows)
        for turn, start in enumerate(range(rows.start, rows.stop, step)):
            count = min(step, rows.stop - start)
            groups[turn, min(padded_size(count, FEWEST_ROWS), step), cost].append((key, start, count))
    for (_, r, cost), group in sorted(groups.items(), key=lambda item: item[0][0]):
        step = _fitting(BYTES_PER_PASS, cost.per_key + r * cost.per_row)
        for first in range(0, len(group), step):
            yield _padded(group[first : first + step], r)


def _fitting(room: int, each: int) -> int:
    """The largest power of two that fits, or 1."""
    return 1 << max(room // each, 1).bit_length() - 1


def _padded(parts: list[tuple[int, int, int]], r: int) -> Pass:
    keys, starts, counts = np.array(parts + parts[-1:] * (padded_size(len(parts), 1) - len(parts))).T
    real = np.arange(r) < counts[:, None]
    real[len(parts) :] = False
    return Pass(keys.tolist(), starts[:, None] + np.minimum(np.arange(r), counts[:, None] - 1), real)
