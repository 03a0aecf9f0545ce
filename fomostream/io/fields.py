"""What every format has in common: parsed records in, and the fields that we add to them."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from fomostream.stream.batch import Batch

ADDED = ("status", "score", "p_value", "is_outlier", "reason")
PREFIX = "fomo_"


class Parsed(NamedTuple):
    """A batch, and what its format needs to write it out again."""

    batch: Batch
    # Each record as it came, in whatever form its format needs to write it out again.
    originals: Any
    line_numbers: Sequence[int]


def free_prefix(names: Collection[str], added: Iterable[str] = ADDED) -> str:
    """The shortest prefix with which none of the added fields takes the name of one of the user's."""
    prefix = ""
    while any(prefix + field in names for field in added):
        prefix += PREFIX
    return prefix
