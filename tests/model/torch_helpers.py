"""Keys of unlike sizes, for the tests of `fomostream.gpu`."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fomostream.gpu import dispatch
from fomostream.model.network import RouterPFN
from fomostream.model.scorer import Model, Scorer, load_model
from fomostream.model.time_scorer import TimeScorer
from fomostream.signals.matching import MATCHES
from fomostream.signals.timeline import Timeline, trace
from fomostream.stream.position import Position
from tests.helpers import autoregressive

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
STAGES = ("table", "time", "matches")


def in_torch(device, **architecture):
    """A model of its own that sends all work through torch. With an `architecture`, its weights are random."""
    checkpoint = replace(load_model(device="cpu").checkpoint)
    if architecture:
        torch.manual_seed(0)
        network = RouterPFN(shape := replace(checkpoint.architecture, **architecture))
        weights = {name: (x + 0.05 * torch.randn_like(x)).numpy() for name, x in network.state_dict().items()}
        checkpoint = replace(checkpoint, architecture=shape, weights=weights)
    model = Model(checkpoint, "cpu")
    model.device, model.torch_device, model.torch_work = device, device, 0
    return model


def assert_alike(actual, expected):
    """Rounding may swap two neighbours, or two lags, that are all but equally far."""
    assert np.mean(np.isclose(actual, expected, rtol=2e-3, atol=2e-3)) >= 0.99


class Fleet:
    """Each key has a context of one of the `sizes`, and one of the `counts` of new rows, written but not matched."""

    def __init__(self, rng, model, sizes, counts, columns=5):
        self.model, self.owners = model, np.repeat(np.arange(len(sizes)), counts)
        self.scorers, self.time_scorers, self.timelines, rows = [], [], [], []
        for size, count in zip(sizes, counts, strict=True):
            past, new = np.split(autoregressive(rng, size + count, columns), [size])
            # A fault that ends, so that the slow average is cut down to the quick one.
            new[count // 8 : count // 3] += 6
            members = np.r_[: size // 2, size // 2 + 20 : size]
            timeline = Timeline(past, members, np.full((size, MATCHES), np.nan, np.float32), size)
            timeline.forget(count)
            self.scorers.append(Scorer(model, past))
            self.time_scorers.append(TimeScorer(model, timeline.scales, timeline.traits, rng.random(2, np.float32)))
            self.timelines.append(timeline)
            rows.append(new)
        self.rows, self.table = np.concatenate(rows), rng.normal(0, 6, len(self.owners))
        self.matchers = [timeline.matcher for timeline in self.timelines]
        with self.position():
            self.trace = trace(self.timelines, self.owners, self.rows, None, self.rows.copy())

    def position(self):
        return Position([array for timeline in self.timelines for array in timeline.moving])

    def run(self, stage):
        if stage == "table":
            return dispatch.table_logits(self.scorers, self.owners, self.rows)
        if stage == "time":
            return dispatch.time_logits(self.time_scorers, self.owners, self.trace.statistics, self.table)
        with self.position():
            return dispatch.matches(self.model, self.matchers, self.owners)

    def on_cpu(self, stage):
        work, self.model.torch_work = self.model.torch_work, np.inf
        try:
            return self.run(stage)
        finally:
            self.model.torch_work = work
