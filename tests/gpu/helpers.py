"""A fleet with a bit of everything, and the same step by the kernels and by torch."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fomostream.frames import to_batch
from fomostream.gpu.step.passes import FleetPass
from fomostream.keyed import Streams
from fomostream.model.scorer import Model
from fomostream.settings import Routing, Settings
from fomostream.state.streams import dump_streams, restore_streams
from fomostream.stream.exchange import rules_of
from fomostream.stream.passes import Pass
from fomostream.stream.step import Do
from tests.helpers import HOUR, autoregressive, noisy, office, times

SMALL = {"context_size": 256, "warmup": 64, "adapt_after": 40}


def streams_on(device=None, routing=None, **settings):
    """With a device, every pass of several keys goes through torch there. The table layers stay in the kernels."""
    streams = Streams(Settings(**SMALL | settings, device="cpu"), routing or Routing("key"), quiet=True)
    if device:
        streams.engine.model = model = Model(streams.engine.model.checkpoint, "cpu")
        model.device, model.torch_device, model.tick_work = "cuda", device, 0
    return streams


def machine(rng, name, rows, step=HOUR):
    """Its load follows the office's hours, its heat wanders, and its work adds up. Each has faults near the end."""
    seconds = step * np.arange(rows)
    load, heat = noisy(rng, office(seconds)), 40 + autoregressive(rng, rows, 1).ravel()
    work, (spike, shift, gap, restart) = rng.gamma(9, size=rows).cumsum(), rows - rng.integers(30, 130, 4)
    load[spike] += 300
    heat[shift:] += 25
    load[gap : gap + 6] = heat[gap + 3 : gap + 5] = work[gap + 4] = np.nan
    work[restart:] -= work[restart - 1]
    return pd.DataFrame({"key": name, "time": times(seconds), "load": load, "heat": heat, "work": work})


def fleet(rng, keys, rows, **options):
    frames = [machine(rng, f"m{index}", rows, **options) for index in range(keys)]
    return pd.concat(frames).sort_values("time", kind="stable").reset_index(drop=True)


def process(streams, frame, size=None):
    """The results of each batch."""
    starts = range(0, len(frame), size := size or len(frame))
    return [streams.process(to_batch(frame[start : start + size], "key")) for start in starts]


def warmed(frame, device, review_in=100, **settings):
    """By the kernels, which are quicker."""
    process(source := streams_on(**settings), frame)
    for key in source.keys.values():
        key.block.head["next_review"] = key.block.head["records"] + review_in
    restore_streams(streams := streams_on(device, **settings), dump_streams(source))
    return streams


def joined(results, field="scores"):
    return np.concatenate([getattr(each, field) for each in results])


def differences(actual, expected, path="", rtol=2e-3, atol=2e-3):
    """The fields in which two arrays of records differ."""
    if actual.dtype.names:
        parts = ((actual[name], expected[name], f"{path}.{name}") for name in actual.dtype.names)
        return [found for part in parts for found in differences(*part, rtol, atol)]
    is_time = actual.dtype == np.float64 and path.endswith(("now", "reached", "instant", "wall", "time", "start"))
    is_close = np.isclose(actual, expected, rtol, atol, True) if actual.dtype.kind == "f" else actual == expected
    is_close = np.isclose(actual, expected, 0, 0, True) if is_time else is_close
    return [] if is_close.all() else [f"{path}: {actual[~is_close][:3]} for {expected[~is_close][:3]}"]


class Twins:
    """Takes keys through the kernels, and copies of them through torch."""

    def __init__(self, device, frame, **settings):
        self.streams, self.engine = streams_on(**settings), streams_on(device, **settings).engine
        process(self.streams, frame)
        self.keys = list(self.streams.keys.values())
        self.rules = rules_of(self.engine.settings, explained=1, with_bands=True)
        for key in self.keys:
            key.table = None

    def differences(self, frame, **hints):
        """In the outcomes, the reports and the blocks, after these records. Each call starts from equal blocks."""
        records, groups = (batch := to_batch(frame, "key")).records, batch.groups()
        keys, rows = [self.streams.keys[name] for name in groups], np.concatenate(list(groups.values()))
        copies, counts = [replace(key, block=key.block.copy()) for key in keys], [*map(len, groups.values())]
        values = keys[0].align(records.take(rows))
        expected, actual = Pass(keys, counts, values), FleetPass(self.engine, copies, counts, values)
        for done in expected, actual:
            done.reports[:] = 0
            for name, hint in hints.items():
                done.hints[name] = np.broadcast_to(hint, len(rows))[rows]
            done.run(Do.BOTH | Do.UNREVIEWED, self.rules, self.engine.model)
        assert all(copy.block.loans for copy in copies)
        scored, self.reports = ~np.isnan(expected.outcomes["score"]), actual.reports
        found = differences(actual.outcomes, expected.outcomes)
        found += differences(actual.reports[scored], expected.reports[scored])
        for copy, key in zip(copies, keys, strict=True):
            found += differences(np.array([copy.block.head]), np.array([key.block.head]), "head")
            found += differences(copy.block.columns, key.block.columns, "column")
            np.testing.assert_array_equal(copy.block.cells, key.block.cells)
        return found


def follow(twins, frame, ticks=10, **hints):
    """Rounding adds up, so the twins are made equal again after this many records of each key."""
    size = ticks * len(twins.keys)
    for start in range(0, len(frame), size):
        own = {name: hint[start : start + size] for name, hint in hints.items()}
        assert twins.differences(frame[start : start + size], **own) == []


def series(values, seconds=None):
    """From (rows, keys, columns)."""
    rows, keys, columns = values.shape
    frame = pd.DataFrame(values.reshape(-1, columns)).add_prefix("c").assign(key=np.tile(np.arange(keys), rows))
    return frame if seconds is None else frame.assign(time=np.repeat(seconds, keys))


def wandering(rng, rows, keys, columns):
    return autoregressive(rng, rows, keys * columns).reshape(rows, keys, columns)


def heads(twins, name):
    return np.array([key.block.head[name] for key in twins.keys])
