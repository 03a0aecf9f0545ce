"""What is expected of a cell, and the band around that which holds all but `alpha` of the column's normal values."""

from torch import Tensor, where

from fomostream.block.layout import BANDING
from fomostream.gpu.step.fields import Fields, put
from fomostream.gpu.step.scalars import descending, ewma, ranked
from fomostream.gpu.step.setup import Pending
from fomostream.signals.bands import ANCHORING, LEAST_MISS, REACH, RECENT, USUAL


def expect(column: Fields, cell: Pending, has_order: Tensor) -> None:
    """Fill in what is expected of the cell's value, and the usual size of an error from that."""
    band = column.band
    expected = where(band.is_troubled, cell.season + band.anchor, cell.filters.forecast)
    miss = where(
        band.is_troubled, band.anchor_miss.maximum(band.usual_miss), 0.7 * band.recent_miss + 0.3 * band.usual_miss
    )
    cell.expected = where(has_order, expected, cell.value - cell.filters.relation_error)
    cell.miss = where(has_order, miss, band.usual_miss) + LEAST_MISS * column.spread


def learn_band(band: Fields, cell: Pending, mask: Tensor) -> None:
    error, off = cell.value - cell.expected, cell.value - cell.season - band.anchor
    put(band.errors, band.count % BANDING, where(band.count > RECENT, error / cell.miss, 0), mask)
    count = band.count.add_(mask).double()
    miss = where(count > RECENT, error.abs().minimum(REACH * cell.miss), error.abs())
    band.set(
        mask,
        recent_miss=ewma(band.recent_miss, miss, count.clamp(max=RECENT)),
        usual_miss=ewma(band.usual_miss, miss, count.clamp(max=USUAL)),
        anchor_miss=ewma(band.anchor_miss, off.abs(), count.clamp(max=USUAL)),
        anchor=band.anchor + off / count.clamp(max=ANCHORING),
    )


def band_end(band: Fields, alpha: float, sign: int) -> Tensor:
    """In usual sizes of an error. Beyond the errors that it has seen, their tail is taken to be exponential."""
    size = band.count.clamp(max=BANDING).double()
    rank = (alpha / 2 * (size + 1)).clamp(min=1).minimum(size / 2 + 1).long()
    seen = where(size > 0, ranked(descending(sign * band.errors, size, int(alpha / 2 * (BANDING + 1)) + 1), rank), 0)
    share = rank / (size + 2)
    return sign * (seen.clamp(min=0) + (2 * share / alpha).log().clamp(min=0) * (seen / -share.log()).clamp(min=1))


def as_measured(column: Fields, cell: Pending, value: Tensor) -> Tensor:
    """One of the cell's possible values, as users know it."""
    value = where(cell.is_on_calendar, cell.usual.value + (value - cell.season) * cell.room, value)
    value = cell.offset + cell.stretch * (column.origin + column.unit * value)
    return where(column.has_negatives | column.is_angle, value, value.clamp(min=0))
