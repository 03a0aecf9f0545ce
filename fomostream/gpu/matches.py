"""The matches of `signals.matching` in torch, for a run of records at once.

A matcher's arrays are changed in place by others, so each pass sends the window that it needs and keeps nothing.
Double precision keeps TF32 out of the distances, and lets the averages be taken by running sums.

Shapes: b keys, r rows, d columns, l lags with their padding, w = l + r - 1 places.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fomostream.compiled.lanes import TAG_BITS
from fomostream.gpu.devices import Device, Launch
from fomostream.gpu.passes import SMALLEST_CONTEXT, Cost, padded_size, plan
from fomostream.signals.matcher import Matcher
from fomostream.signals.matching import BARRED, DOZENS, FARTHEST, FEW, LEAST_SQUARE, MATCHES, NEAREST_LAG, Past

# The running sums grow by a fifth with each row, and must stay far from overflow.
MOST_ROWS = 1024


def matches(device: Device, matchers: Sequence[Matcher], owners: np.ndarray) -> np.ndarray:
    """Like `matching.match`. No matcher moves until all is done, so that the CPU can take over from a failure."""
    pasts = [each.past._replace(profile=each.past.profile.copy(), end=each.past.end.copy()) for each in matchers]
    found, height = np.empty((len(owners), MATCHES), np.float32), len(pasts[0].columns) + 2
    sizes = [padded_size(past.profile.shape[1], SMALLEST_CONTEXT) for past in pasts]
    # Each row also widens the window, and so every other row's product.
    costs = [Cost(size, 12 * height * size, 64 * size + 24 * height + 8 * MOST_ROWS) for size in sizes]
    for keys, at, real in plan(owners, costs, MOST_ROWS):
        some, counts = [pasts[key] for key in keys], real.sum(axis=1)
        nearest, profiles = device.run(Launch(_match, (), (), _inputs(some, counts, at.shape[1], sizes[keys[0]])))
        found[at[real]] = nearest[real]
        for past, count, profile in zip(some, counts, profiles, strict=True):
            if count:
                past.profile[:], past.end[0] = profile[:, : past.profile.shape[1]], past.end[0] + count
    for matcher, past in zip(matchers, pasts, strict=True):
        matcher.past.profile[:], matcher.past.end[:] = past.profile, past.end
    return found


def _inputs(pasts: list[Past], counts: np.ndarray, r: int, size: int) -> list[np.ndarray]:
    b, height, w = len(pasts), len(pasts[0].columns), size + r - 1
    shapes = (b, height, r), (b, height, w), (b, 2, w), (b, 2, size)
    records, window, barred, profile = (np.zeros(shape, np.float32) for shape in shapes)
    lags = np.array([past.profile.shape[1] for past in pasts])
    for key, (past, count, length) in enumerate(zip(pasts, counts, lags + counts - 1, strict=True)):
        end, first = past.end[0], past.end[0] - lags[key] - NEAREST_LAG
        records[key, :, :count] = past.columns[:, end : end + count]
        window[key, :, :length] = past.columns[:, first : first + length]
        barred[key, :, :length] = past.barred[:, first : first + length]
        profile[key, :, : lags[key]] = past.profile
    return [records, window, barred, profile, lags, np.maximum(counts - 1, 0)]


def _match(
    records: Tensor, window: Tensor, barred: Tensor, profile: Tensor, lags: Tensor, last: Tensor
) -> tuple[Tensor, Tensor]:
    """The matches (b, r, MATCHES), and the profile (b, 2, l) after each key's `last` row."""
    square = _squares(records, window)  # (b, r, l)
    quick, slow = _averages(square.clamp(max=FARTHEST), profile)
    keys, index = (torch.arange(size, device=lags.device) for size in (len(lags), profile.shape[2]))
    after = torch.stack([quick[keys, last], slow[keys, last]], 1)
    outside, before = barred.unfold(2, len(index), 1).unbind(1)
    padding = (index >= lags[:, None, None]) * float(BARRED)
    square, quick, slow = (each.float() + padding for each in (square, quick, slow))
    # As in the kernel, a distance's last bits are its lag's index, so the longest of all but equal lags is picked.
    few, dozens = ((((x + outside).view(torch.int32) & -(2**TAG_BITS)) | index.int()).amin(2) for x in (quick, slow))
    tagged = torch.stack([few, dozens], 2)
    one, any_few, any_dozens = ((x + y).amin(2, True) for x, y in ((square, outside), (quick, before), (slow, before)))
    least = torch.cat([one, tagged.view(torch.float32), any_few, any_dozens], 2)
    matched = least < float(BARRED) / 2
    lag = torch.where(matched[..., 1:3], lags[:, None, None] + NEAREST_LAG - tagged % 2**TAG_BITS, 1)
    # With nothing to match, a record is as far as two unrelated ones are.
    return torch.cat([torch.where(matched, least, 2).sqrt(), lag.float()], 2), after


def _squares(records: Tensor, window: Tensor) -> Tensor:
    """The mean squared difference (b, r, l) of each record from the one at each lag."""
    (_, height, r), w = records.shape, window.shape[2]
    products = records[:, :-1].mT.double() @ window[:, :-1].double()  # (b, r, w)
    # Each row's lags begin one place after the last row's.
    products, lengths = products.flatten(1).unfold(1, w - r + 1, w + 1), window[:, -1].unfold(1, w - r + 1, 1)
    return ((-2 * products + lengths + records[:, -1, :, None]) / (height - 1)).clamp(min=LEAST_SQUARE)


def _averages(capped: Tensor, profile: Tensor) -> tuple[Tensor, Tensor]:
    """Divided by its decay so far, an exponential average is a running sum."""
    steps = torch.arange(1, capped.shape[1] + 1, dtype=capped.dtype, device=capped.device)[:, None]
    decay = (steps * math.log(1 - 1 / FEW)).exp()
    quick = (profile[:, :1] + (capped / (FEW * decay)).cumsum(1)) * decay
    decay = (steps * math.log(1 - 1 / DOZENS)).exp()
    sums = (capped / (DOZENS * decay)).cumsum(1)
    # The slow one goes on from its start, or from a row where it was cut to thrice the quick one, whichever is least.
    start = (quick * (3 / decay) - sums).cummin(1).values.minimum(profile[:, 1:])
    return quick.float(), ((start + sums) * decay).float()
