"""What is expected of a cell, and the band around that which holds all but `alpha` of the column's normal values.

It is the forecast, or where rows have no order what the other columns predict. A forecast would follow a fault. So a
column that is to blame for an episode is expected at its season, plus how far from that it was before.
"""

import math

import numpy as np

from fomostream.block.layout import BANDING, Record
from fomostream.compiled.compiler import inlined, step
from fomostream.compiled.scalars import clip, ewma, highest

# The records that the anchor and the recent and the usual size of errors average over.
ANCHORING, RECENT, USUAL = 48.0, 12.0, 256.0
# In spreads of the column.
LEAST_MISS = 1e-3
# An error counts for at most this many usual ones in the size of the next.
REACH = 6.0


@inlined
def expect(column: Record, cell: Record, has_order: bool) -> None:
    """Fill in what is expected of the cell's value, and the usual size of an error from that."""
    band = column.band
    if not has_order:
        cell.expected, cell.miss = cell.value - cell.filters.relation_error, band.usual_miss
    elif band.is_troubled:
        cell.expected, cell.miss = cell.season + band.anchor, max(band.anchor_miss, band.usual_miss)
    else:
        cell.expected, cell.miss = cell.filters.forecast, 0.7 * band.recent_miss + 0.3 * band.usual_miss
    cell.miss += LEAST_MISS * column.spread


@inlined
def learn_band(band: Record, cell: Record) -> None:
    """From a cell that is not to blame for an episode."""
    error, off = cell.value - cell.expected, cell.value - cell.season - band.anchor
    band.errors[band.count % BANDING] = error / cell.miss if band.count > RECENT else 0
    band.count += 1
    count = np.float64(band.count)
    miss = min(abs(error), REACH * cell.miss) if count > RECENT else abs(error)
    band.recent_miss = ewma(band.recent_miss, miss, min(count, RECENT))
    band.usual_miss = ewma(band.usual_miss, miss, min(count, USUAL))
    band.anchor_miss = ewma(band.anchor_miss, abs(off), min(count, USUAL))
    band.anchor += off / min(count, ANCHORING)


@step
def band_end(band: Record, alpha: float, sign: int) -> float:
    """In usual sizes of an error. Beyond the errors that it has seen, their tail is taken to be exponential."""
    size = min(band.count, BANDING)
    rank = int(clip(alpha / 2 * (size + 1), 1.0, size / 2 + 1.0))
    seen = sign * highest(band.errors, size, rank if sign > 0 else size + 1 - rank) if size else 0.0
    share = rank / (size + 2)
    return sign * (max(seen, 0.0) + max(math.log(2 * share / alpha), 0.0) * max(seen / -math.log(share), 1.0))


@inlined
def as_measured(column: Record, cell: Record, value: float) -> float:
    """One of the cell's possible values, as users know it."""
    if cell.is_on_calendar:
        value = cell.usual.value + (value - cell.season) * cell.room
    value = cell.offset + cell.stretch * (column.origin + column.unit * value)
    return 0.0 if value < 0 and not (column.has_negatives or column.is_angle) else value
