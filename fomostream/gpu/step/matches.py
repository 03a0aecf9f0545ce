"""Compare a record with all those in the ring, and smooth each lag's distance over time."""

import math
from typing import Any

import torch
from torch import Tensor, where

from fomostream.block.layout import Status
from fomostream.compiled.lanes import LANES, TAG_BITS
from fomostream.gpu.step.fields import Fields, assign, gather, indices, pick
from fomostream.gpu.step.setup import Pending, Setup
from fomostream.signals.distances import LEAST_SQUARE
from fomostream.signals.matches import BARRED, DOZENS, FARTHEST, FEW, NEAREST_LAG, THOUSAND, UNRELATED


def match(head: Fields, column: Fields, cell: Pending, setup: Setup, mask: Tensor, learns: Tensor | None) -> Tensor:
    """The four matches (k, 1, 4). Keys that `learns` marks take the record into their averages and their best lags."""
    scale = math.sqrt(1 / cell.value.shape[1]) / column.spread * ~cell.is_missing
    # One more than there are records, so that each lag has been set before it is first used.
    lags = where(head.is_pinned, setup.capacity, head.written + 1).clamp(max=setup.context_size - LANES + 1)
    found = setup.search(
        (column.ring, head.status, head.few, head.dozens, head.thousand),
        scale.float(),
        (-scale * cell.value).float(),
        _newest(head, setup),
        _in_vectors(lags) * mask,
        learns,
        setup.capacity,
        max(_in_vectors(setup.context_size // 2 - LANES), 0),
    )
    if learns is not None:
        head.set(learns, few_lag=_lag(found[..., 0]), dozens_lag=_lag(found[..., 1]))
    return where(found < BARRED / 2, found, UNRELATED).sqrt().double()


def search(
    arrays: tuple[Tensor, ...],
    scale: Tensor,
    shift: Tensor,
    newest: Tensor,
    lags: Tensor,
    learns: Tensor | None,
    capacity: int,
    periods: int,
) -> Tensor:
    """The least mean square over the first `lags`: for a few records and a few dozen, in the context and then
    anywhere in the ring. The first two are tagged with their lags.
    """
    ring, status, few, dozens, thousand = arrays
    few, dozens, thousand, index = (
        few[..., :capacity],
        dozens[..., :capacity],
        thousand[..., :periods],
        indices(capacity, lags),
    )
    places, counts = (newest[..., None] + index) % capacity, (index >= NEAREST_LAG) & (index < lags[..., None])
    differences = torch.addcmul(shift[..., None], ring[..., :capacity], scale[..., None])  # (k, d, places)
    square = gather(differences.square().sum(1, keepdim=True), places) + LEAST_SQUARE  # (k, 1, lags)
    status, capped = gather(status, places), square.clamp(max=FARTHEST)
    quick = few.lerp(capped, 1 / FEW)
    # The long average falls with the short one, so that it does not outlast a fault.
    slow = dozens.lerp(capped, 1 / DOZENS).minimum(3 * quick)
    is_written = status >= Status.HELD
    in_ring, in_context = counts & is_written, counts & (status >= Status.ADMITTED)
    found = [where(in_context, each, BARRED).amin(2) for each in (_tagged(quick), _tagged(slow))]
    found += [where(in_ring, each, BARRED).amin(2) for each in (quick, slow)]
    if learns is not None:
        long = thousand.lerp(square[..., :periods].clamp(max=2 * UNRELATED), 1 / THOUSAND)
        counts = counts & learns[..., None]
        for average, new in (few, quick), (dozens, slow), (thousand, long):
            size = new.shape[2]
            assign(average, where(is_written[..., :size], new, UNRELATED), counts[..., :size])
    return torch.stack(found, 2)


def find_period(head: Fields, records: Tensor, mask: Tensor) -> None:
    """Among so many records. It is 0 if the best lag is the shortest, as in a series that only wanders."""
    index = indices(head.thousand.shape[2], records)
    counts = (index >= NEAREST_LAG) & (index < _in_vectors(records // 2 - LANES)[..., None])
    lag = _lag(where(counts, _tagged(head.thousand), BARRED).amin(2))
    head.set(mask, period=lag * (lag > NEAREST_LAG + 2))


def earlier(head: Fields, column: Fields, lag: Tensor, setup: Setup) -> Tensor:
    """Each column's value that many records ago, or its last one if the ring has none there."""
    place = (_newest(head, setup) + lag - 1) % setup.capacity
    return where(pick(head.status, place) > 0, pick(column.ring, place), column.filters.last)


def _newest(head: Fields, setup: Setup) -> Tensor:
    return (head.newest - head.turned) % setup.capacity


def _in_vectors(stop: Any) -> Any:
    """The kernels take lags a vector at a time, and so go on to the end of the last one."""
    return stop + (NEAREST_LAG - stop) % LANES


def _tagged(values: Tensor) -> Tensor:
    """With its index for its last bits, so that a minimum says where it was."""
    return (values.view(torch.int32) & -(2**TAG_BITS) | indices(values.shape[2], values).int()).view(torch.float32)


def _lag(found: Tensor) -> Tensor:
    return where(found < BARRED / 2, found.view(torch.int32) % 2**TAG_BITS + 1, 1)
