"""`matches.search` as one Triton kernel, which reads each of a key's arrays once and makes no temporary."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fomostream.block.layout import HEAD, LONGEST_RING, Status
from fomostream.block.pending import PENDING
from fomostream.compiled.lanes import TAG_BITS
from fomostream.signals import distances, matches

# The lags that a program takes at a time.
BLOCK = tl.constexpr(512)
# A kernel can only read globals of this type.
BARRED, UNRELATED, FARTHEST = map(tl.constexpr, (matches.BARRED, matches.UNRELATED, matches.FARTHEST))
FEW, DOZENS, THOUSAND = map(tl.constexpr, (matches.FEW, matches.DOZENS, matches.THOUSAND))
NEAREST_LAG, LEAST_SQUARE, UNTAGGED = map(tl.constexpr, (matches.NEAREST_LAG, distances.LEAST_SQUARE, -(2**TAG_BITS)))
HELD, ADMITTED, RING = map(tl.constexpr, (Status.HELD.value, Status.ADMITTED.value, LONGEST_RING))
STATUSES, LAGS, PERIODS = (tl.constexpr(HEAD[name].shape[0]) for name in ("status", "few", "thousand"))
RESULTS = tl.constexpr(PENDING["matches"].shape[0])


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
    """The `arrays` must be contiguous, as a slab's are."""
    (keys, columns), learnt = scale.shape, torch.zeros_like(lags) if learns is None else lags * learns
    given = (each.contiguous() for each in (scale, shift, newest, lags, learnt))
    found = scale.new_empty(keys, 1, RESULTS.value)
    search_key[(keys,)](*arrays, *given, found, columns, capacity, periods)
    return found


def try_out(device: str) -> None:
    """Raise if the kernel cannot be built or launched. It is given no lags, and so reads no array."""
    zero, whole = torch.zeros(1, 1, device=device), torch.zeros(1, 1, dtype=torch.int64, device=device)
    search((zero, whole.char(), zero, zero, zero), zero, zero, whole, whole, None, LONGEST_RING, 0).cpu()


@triton.jit
def search_key(
    ring: tl.tensor,
    status: tl.tensor,
    few: tl.tensor,
    dozens: tl.tensor,
    thousand: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    newest: tl.tensor,
    lags: tl.tensor,
    learnt: tl.tensor,
    found: tl.tensor,
    columns: tl.constexpr,
    capacity: tl.constexpr,
    periods: tl.constexpr,
) -> None:
    # A slab may have over 2 ** 31 numbers.
    key = tl.program_id(0).to(tl.int64)
    first, stop = tl.load(newest + key).to(tl.int32), tl.load(lags + key).to(tl.int32)
    learnt_stop = tl.load(learnt + key).to(tl.int32)
    none = tl.full([BLOCK], BARRED, tl.float32)
    best_few, best_dozens, any_few, any_dozens = none, none, none, none
    for start in range(NEAREST_LAG, capacity, BLOCK):
        index = start + tl.arange(0, BLOCK)
        counts, place = index < stop, (first + index) % capacity
        square = tl.full([BLOCK], LEAST_SQUARE, tl.float32)
        for j in range(columns):
            column = key * columns + j
            value = tl.load(ring + column * RING + place, counts, 0.0)
            difference = value * tl.load(scale + column) + tl.load(shift + column)
            square += difference * difference
        kind, capped = tl.load(status + key * STATUSES + place, counts, 0), tl.minimum(square, FARTHEST)
        quick, slow = tl.load(few + key * LAGS + index, counts, 0.0), tl.load(dozens + key * LAGS + index, counts, 0.0)
        quick += (capped - quick) * (1 / FEW)
        slow = tl.minimum(slow + (capped - slow) * (1 / DOZENS), 3 * quick)

        in_ring, in_context = kind >= HELD, kind >= ADMITTED
        best_few = tl.minimum(best_few, tl.where(in_context, _tagged(quick, index), BARRED))
        best_dozens = tl.minimum(best_dozens, tl.where(in_context, _tagged(slow, index), BARRED))
        any_few = tl.minimum(any_few, tl.where(in_ring, quick, BARRED))
        any_dozens = tl.minimum(any_dozens, tl.where(in_ring, slow, BARRED))

        learns = index < learnt_stop
        tl.store(few + key * LAGS + index, tl.where(in_ring, quick, UNRELATED), learns)
        tl.store(dozens + key * LAGS + index, tl.where(in_ring, slow, UNRELATED), learns)
        learns = learns & (index < periods)
        long = tl.load(thousand + key * PERIODS + index, learns, 0.0)
        long += (tl.minimum(square, 2 * UNRELATED) - long) * (1 / THOUSAND)
        tl.store(thousand + key * PERIODS + index, tl.where(in_ring, long, UNRELATED), learns)
    tl.store(found + RESULTS * key, tl.min(best_few, 0))
    tl.store(found + RESULTS * key + 1, tl.min(best_dozens, 0))
    tl.store(found + RESULTS * key + 2, tl.min(any_few, 0))
    tl.store(found + RESULTS * key + 3, tl.min(any_dozens, 0))


@triton.jit
def _tagged(values: tl.tensor, index: tl.tensor) -> tl.tensor:
    return ((values.to(tl.int32, bitcast=True) & UNTAGGED) | index).to(tl.float32, bitcast=True)
