"""One tick: `score`, and then `commit`, for each key that has a record. And what goes up and comes down for it."""

import math

import numpy as np
from torch import where

from fomostream.block.layout import COLUMN, HEAD
from fomostream.gpu.step.blame import report
from fomostream.gpu.step.closing import is_due
from fomostream.gpu.step.commit import commit
from fomostream.gpu.step.fields import Fields
from fomostream.gpu.step.score import score
from fomostream.gpu.step.setup import Setup
from fomostream.stream.exchange import GIVEN, HINT, OUTCOME, REPORT

# What may be read through `Block.counts`.
COUNTS = np.dtype(
    [
        *((name, HEAD[name]) for name in ("records", "next_review", "written", "held", "capacity", "context_size")),
        ("episode", [("held", HEAD["episode"]["held"])]),
        ("is_warm", HEAD["is_warm"]),
    ],
    align=True,
)


def layouts(width: int, columns: int, capacity: int, has_inputs: bool) -> tuple[np.dtype, np.dtype, np.dtype]:
    """For each key: its block, what goes up for a tick, and what comes down."""
    block = [("head", HEAD, (1,)), ("columns", COLUMN, (columns,)), ("cells", "f8", (1, capacity, width))]
    up = [("row", "f8", (1, width)), ("hint", HINT, (1,)), ("has_record", "?", (1,))]
    up += [("given", "f8", (columns, GIVEN))] * has_inputs
    down = [
        ("outcome", OUTCOME, (1,)),
        ("reports", REPORT, (columns,)),
        ("counts", COUNTS, (1,)),
        ("closes", "?", (1,)),
    ]
    return np.dtype(block), np.dtype(up, align=True), np.dtype(down, align=True)


def tick(block: Fields, up: Fields, down: Fields, setup: Setup) -> None:
    """Keys that have no record do not change. Those that `down.closes` marks need `closing.close` before their next."""
    head, column, rules, mask = block.head, block.columns, setup.rules, up.has_record
    pending = score(head, column, up.row, up.given if setup.has_inputs else None, up.hint, setup, mask)
    clock, has_warmed_up = pending.clock, head.records >= rules.warmup_records
    if rules.warmup_seconds > 0:
        has_warmed_up = where(
            head.has_clock, (clock.reached - head.began).abs() >= rules.warmup_seconds - 1e-4, has_warmed_up
        )
    head.is_warm.logical_or_(mask & has_warmed_up)
    down.reports.set(mask, **report(column, pending.cell, setup))
    adopted = commit(block, up.row, up.hint, setup, pending, mask)
    down.outcome.set(
        mask,
        **{name: where(head.is_warm, getattr(pending, name), math.nan) for name in ("score", "p_value", "plain_score")},
        instant=where(head.is_warm & head.has_clock, clock.instant, math.nan),
        wall=clock.wall,
        is_dismissed=pending.is_dismissed,
        is_on_change=head.is_on_change,
        adopted=adopted,
    )
    down.closes.copy_(mask & ((adopted > 0) | is_due(head, column, setup)))
    tell_counts(head, down)


def tell_counts(head: Fields, down: Fields) -> None:
    for told, count in down.counts.beside(head):
        told.copy_(count)
