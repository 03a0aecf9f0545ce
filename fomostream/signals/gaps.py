"""Runs of records that lack a column. One is news if it is over twice as long as the context's second longest."""

from fomostream.block.layout import Record
from fomostream.compiled.compiler import inlined

# A run that is taken for normal when it is this long is how the column is, until it is back.
EXCUSED_AFTER = 32


@inlined
def is_overlong(gaps: Record) -> bool:
    """Whether it would be, were the column missing from the next record too."""
    return gaps.run + 1 > 2 * max(gaps.older[1], gaps.newer[1], min(gaps.older[0], gaps.newer[0]))


@inlined
def note_gap(gaps: Record, is_missing: bool, is_normal: bool, ends_stretch: bool) -> None:
    """A stretch is as long as the context, and runs are remembered through the next."""
    if is_missing:
        gaps.is_excused |= is_normal and gaps.run >= EXCUSED_AFTER and is_overlong(gaps)
        gaps.run += 1
    elif gaps.run:
        gaps.newer[0], gaps.newer[1] = max(gaps.newer[0], gaps.run), max(gaps.newer[1], min(gaps.newer[0], gaps.run))
        gaps.run, gaps.is_excused = 0, False
    if ends_stretch:
        gaps.older[0], gaps.older[1], gaps.newer[0], gaps.newer[1] = gaps.newer[0], gaps.newer[1], 0, 0
