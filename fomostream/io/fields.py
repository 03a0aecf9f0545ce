"""What every format has in common: parsed records in, and the fields that we add to them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fomostream.guarded import withdraw
from fomostream.io.reasons import reason
from fomostream.isolation import Result, isolated
from fomostream.pivot.records import Made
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
    # If a pivot made them, all that it did meanwhile.
    made: Made | None = None

    def part(self, rows: slice) -> "Parsed":
        """To be written out."""
        return self._replace(originals=self.originals[rows], line_numbers=self.line_numbers[rows])


def rendered(render: Callable[[slice, Results], Result], results: Results) -> Result:
    """`render` takes some rows and their results. A record that it fails on is rejected, in `results` too."""
    size = len(results.scores)
    return isolated(
        lambda rows: render(rows, results if rows == slice(0, size) else _part(results, rows)),
        size,
        lambda row, cause: withdraw(results, {row: cause}),
    )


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
    return rendered(lambda _, some: _columns(some), results)


def _part(results: Results, rows: slice) -> Results:
    def own(by_row: dict[int, Any]) -> dict[int, Any]:
        return {row - rows.start: each for row, each in by_row.items() if rows.start <= row < rows.stop}

    arrays: dict[str, Any] = {
        name: each[rows] for name, each in results._asdict().items() if isinstance(each, np.ndarray)
    }
    bands = {name: band[rows] for name, band in results.bands.items()}
    return results._replace(causes=own(results.causes), rejected=own(results.rejected), bands=bands, **arrays)


def _columns(results: Results) -> dict[str, Any]:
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
