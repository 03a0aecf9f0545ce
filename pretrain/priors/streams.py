"""The prior of whole streams. A task is a past, and several ways for it to go on: one ordinary, and some with a fault.

The product's own step takes a key through the past, and a copy of that key through each future, and gives the evidence.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy.stats import rankdata
from torch import Tensor

from fomostream.evidence import STATISTICS, STATISTICS_READ, VERSION
from fomostream.schema.cells import Records, encode_numbers
from fomostream.schema.stamps import DAY
from fomostream.settings import NONE, WARMUP, Settings
from fomostream.stream.batches import process
from fomostream.stream.engine import Engine
from fomostream.stream.passes import Pass
from fomostream.stream.step import Do
from pretrain.priors.draws import log_integer, log_uniform, some_columns
from pretrain.priors.faults import blemish, can_leak, faulty, hold, settle, shows
from pretrain.priors.mixed import MixedPrior
from pretrain.priors.series import DAYS, ordinary_stream, recorder

# The records that a task gives: from the highest scoring of the normal ones, from the rest, from just after a fault,
# and from the faults. The shares are how much of the stream's normal records each group stands for.
LOUD, QUIET, AFTER, FAULTY = 20, 10, 10, 24
LOUD_SHARE, AFTER_SHARE = 0.04, 0.01
SHARES = np.repeat(
    [LOUD_SHARE / LOUD, (1 - LOUD_SHARE - AFTER_SHARE) / QUIET, AFTER_SHARE / AFTER], [LOUD, QUIET, AFTER]
)
# This many records after a fault's end, its scores should be down.
RECOVERY = 8
FAULTS_PER_TASK = 4
# The share of long faults that are a leak, where a column can have one.
LEAKING = 0.7
LONGEST_FUTURE = 1024
# Labels. Either answer is fair for an UNSURE record.
NORMAL, FAULT, RECOVERED, UNSURE = range(4)


class StreamBatch(NamedTuple):
    """Shapes: b tasks, r records with the normal ones first, d columns, K statistics."""

    evidence: Tensor  # (b, r, d, 2 K)
    traits: Tensor  # (b, d, K, traits)

    def to(self, device: torch.device) -> "StreamBatch":
        return StreamBatch(*(part.to(device).float() for part in self))


class Task(NamedTuple):
    """`futures` are pairs of records and their labels. `step` is the seconds between records that have stamps."""

    past: np.ndarray
    futures: list[tuple[np.ndarray, np.ndarray]]
    step: float | None = None


@dataclass(frozen=True)
class StreamPrior:
    """`tables` is the prior of the table layers, and `model` a checkpoint that has them, or the shipped one."""

    tables: MixedPrior
    # The chance that each source in `series` is part of a signal.
    sources: dict[str, float] = field(default_factory=dict)
    rows: tuple[int, int] = (150, 6000)
    # The share of tasks with one column, and the range of the others.
    single: float = 0.4
    columns: tuple[int, int] = (2, 40)
    # The share of tasks that are a shuffled table, whose outliers come one at a time.
    shuffled: float = 0.1
    # The share of pasts that hold faults.
    troubled: float = 0.4
    # The share of columns that begin to repeat values.
    held: float = 0.05
    # The share of streams in which a column's level moves a little for good.
    settled: float = 0.3
    # The share of streams that have timestamps, and so can show a calendar.
    stamped: float = 0.6
    model: Path | None = None

    def draw(self, rng: Generator, tasks: int) -> StreamBatch:
        d = 1 if rng.random() < self.single else log_integer(rng, *self.columns)
        described: list[tuple[np.ndarray, ...]] = []
        while len(described) < tasks:
            task = self._table(rng, d) if rng.random() < self.shuffled else self._stream(rng, d)
            if any((labels == FAULT).any() for _, labels in task.futures):
                described.append(self._described(rng, task))
        return StreamBatch(*(torch.from_numpy(np.stack(part)).half() for part in zip(*described, strict=True)))

    def vary(self, rng: Generator, batch: StreamBatch) -> StreamBatch:
        return batch

    def _stream(self, rng: Generator, d: int) -> Task:
        n, day = log_integer(rng, *self.rows), int(rng.choice(DAYS))
        ahead = int(np.clip(n * rng.uniform(0.3, 1.5), 200, LONGEST_FUTURE))
        x = np.asfortranarray(ordinary_stream(rng, n + ahead, d, day, self.sources))
        for column in x.T:
            blemish(rng, column)
            if rng.random() < self.held:
                hold(rng, column)
            if rng.random() < self.settled / d:
                settle(rng, column)
        recorders = [recorder(rng, column, x[:, j - 1]) for j, column in enumerate(x.T)]
        clean = np.column_stack([record(column, 0) for record, column in zip(recorders, x.T, strict=True)])

        def with_fault(at: int, length: int) -> np.ndarray:
            changed = clean[at : at + length].copy()
            for j in some_columns(rng, d):
                if can_leak(clean[:n, j], length) and rng.random() < LEAKING:
                    changed[:, j] += log_uniform(rng, 0.05, 0.6) * clean[:, j].std() * rng.uniform(1, 1.4, length)
                else:
                    changed[:, j] = recorders[j](faulty(rng, x[:, j], at, length), at)
            return changed

        past = clean[:n].copy()
        for _ in range(rng.integers(1, 4) if rng.random() < self.troubled else 0):
            length = log_integer(rng, 1, n / 20)
            at = int(rng.integers(n - length))
            past[at : at + length] = with_fault(at, length)
        futures = [(clean[n:], np.full(ahead, NORMAL))]
        for _ in range(FAULTS_PER_TASK):
            length = log_integer(rng, 1, min(ahead - 100, 400))
            at = int(rng.integers(ahead - length - 60))
            future, labels = clean[n : n + at + length + 60].copy(), np.full(at + length + 60, UNSURE)
            future[at : at + length] = changed = with_fault(n + at, length)
            labels[at : at + length][shows(clean[n + at :][:length], changed, clean[:n])] = FAULT
            labels[at + length + RECOVERY :] = RECOVERED
            futures.append((future, labels))
        return Task(past, futures, DAY / day if rng.random() < self.stamped else None)

    def _table(self, rng: Generator, d: int) -> Task:
        context, queries = replace(self.tables, rows=self.rows, queries=600).task(rng, d)
        labels = np.where(np.arange(len(queries)) < len(queries) // 2, NORMAL, FAULT)
        kept = np.flatnonzero((labels == NORMAL) | (rng.random(len(labels)) < rng.uniform(0.02, 0.2)))
        order = rng.permutation(kept)
        return Task(rng.permutation(context), [(queries[order], labels[order])])

    def _described(self, rng: Generator, task: Task) -> tuple[np.ndarray, ...]:
        (n, d), read = task.past.shape, STATISTICS_READ[VERSION]
        names = tuple(f"{j:03}" for j in range(d))
        model, time = str(self.model) if self.model else None, "time" if task.step else NONE
        engine = Engine(
            Settings(warmup=min(n, WARMUP), columns=names, time=time, counters=(NONE,), model=model, device="cpu")
        )

        def stamped(rows: np.ndarray, start: int) -> Records:
            return encode_numbers([*names, "time"], np.c_[rows, (task.step or 0) * np.arange(start, start + len(rows))])

        process(engine, key := engine.new_key(), stamped(task.past, 0), with_reasons=False)
        parts = []
        for future, labels in task.futures:
            done = Pass([replace(key, block=key.block.copy())], [len(future)], key.align(stamped(future, n)))
            done.evidence = np.empty((len(future), d, 2 * STATISTICS), np.float32)
            done.run(Do.BOTH | Do.UNREVIEWED, engine.rules, engine.model)
            wanted = np.flatnonzero(labels != UNSURE)
            # A long fault counts for more than a short one, but each of its records for less.
            weights = np.bincount(labels)[labels[wanted]] ** -0.6
            parts.append((done.evidence[wanted], done.outcomes["score"][wanted], labels[wanted], weights))
        evidence, logits, labels, weights = map(np.concatenate, zip(*parts, strict=True))
        normal, faults = np.flatnonzero(labels == NORMAL), np.flatnonzero(labels == FAULT)
        # A record is loud by the even mix or by any one statistic, since the network may go by either.
        peaks = evidence[normal, :, STATISTICS : STATISTICS + read].max(axis=(1, 2))
        loudness = np.maximum(rankdata(logits[normal]), rankdata(peaks))
        loud, quiet = np.split(normal[np.argsort(-loudness)], [int(np.ceil(LOUD_SHARE * len(normal)))])
        after = np.flatnonzero(labels == RECOVERED) if RECOVERED in labels else quiet
        chosen = np.r_[
            np.resize(rng.permutation(loud), LOUD),
            rng.choice(quiet, QUIET),
            rng.choice(after, AFTER),
            rng.choice(faults, FAULTY, p=weights[faults] / weights[faults].sum()),
        ]
        evidence = evidence[chosen][..., np.r_[:read, STATISTICS : STATISTICS + read]]
        return evidence, key.block.columns["traits"].mT[:, :read].copy()
