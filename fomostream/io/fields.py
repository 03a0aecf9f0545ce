"""What every format has in common: parsed records in, and the fields that we add to them."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fomostream.io.reasons import reason
from fomostream.stream.batch import Batch
from fomostream.stream.results import Results

ADDED = ("status", "score", "p_value", "is_outlier", "reason")
# These follow, for each column that has a band.
BAND_ENDINGS = ("_expected", "_low", "_high")
PREFIX = "fomo_"


class Parsed(NamedTuple):
    """A batch, and what its format needs to write it out again."""

    batch: Batch
    # Each record as it came, in whatever form its format needs to write it out again.
    originals: Any
    line_numbers: Sequence[int]
    # Where a source that can be read again goes on, once these records are out.
    bookmark: dict[str, Any] | None = None


def band_fields(bands: Iterable[str]) -> tuple[str, ...]:
    return tuple(name + ending for name in dict.fromkeys(bands) for ending in BAND_ENDINGS)


def band_columns(results: Results) -> dict[str, np.ndarray]:
    columns = (column for band in results.bands.values() for column in band.T)
    return dict(zip(band_fields(results.bands), columns, strict=True))


def free_prefix(names: Collection[str], added: Iterable[str] = ADDED) -> str:
    """The shortest prefix with which none of the added fields takes the name of one of the user's."""
    prefix = ""
    while any(prefix + field in names for field in added):
        prefix += PREFIX
    return prefix


def added_columns(results: Results) -> dict[str, Any]:
    """For a table. Where a record is not scored, its numbers are NaN and its flag is None."""
    unscored = np.isnan(results.scores)
    statuses, reasons = np.where(unscored, "warmup", "scored").tolist(), [""] * len(unscored)
    flags = results.flags.astype(object)
    flags[unscored] = None
    for row, causes in results.causes.items():
        reasons[row] = reason(causes)
    for row, cause in results.rejected.items():
        statuses[row], reasons[row] = "rejected", cause
    usual = [statuses, results.scores, results.p_values, flags.tolist(), reasons]
    return dict(zip(ADDED, usual, strict=True)) | band_columns(results)
