"""Runs of records that lack a column. One is news if it is over twice as long as the context's second longest."""

import torch
from torch import Tensor

from fomostream.gpu.step.fields import Fields
from fomostream.signals.gaps import EXCUSED_AFTER


def is_overlong(gaps: Fields) -> Tensor:
    """Whether it would be, were the column missing from the next record too."""
    (older, older_second), (newer, newer_second) = gaps.older.unbind(2), gaps.newer.unbind(2)
    return gaps.run + 1 > 2 * older_second.maximum(newer_second).maximum(older.minimum(newer))


def note_gap(gaps: Fields, is_missing: Tensor, is_normal: Tensor, ends_stretch: Tensor, mask: Tensor) -> None:
    is_excused = gaps.is_excused | (is_normal & (gaps.run >= EXCUSED_AFTER) & is_overlong(gaps))
    gaps.set(mask & is_missing, is_excused=is_excused, run=gaps.run + 1)
    longest, second = gaps.newer.unbind(2)
    newer = torch.stack([longest.maximum(gaps.run), second.maximum(longest.minimum(gaps.run))], 2)
    gaps.set(mask & ~is_missing & (gaps.run > 0), newer=newer, run=0, is_excused=False)
    gaps.set(mask & ends_stretch, older=gaps.newer, newer=0)
