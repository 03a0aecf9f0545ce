"""What lets a CUDA graph stand for a tick."""

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

from fomostream.gpu.step import fields, matches
from fomostream.gpu.step.fields import Fields
from fomostream.gpu.step.slab import Slab
from fomostream.gpu.step.tick import tick
from fomostream.stream.exchange import rules_of
from tests.gpu.helpers import fleet, joined, process, streams_on, warmed
from tests.model.test_devices import Recording, gpu, tensors  # noqa: F401
from tests.model.torch_helpers import on_each_device


@pytest.fixture
def no_constants():
    """Those of a fake device must not outlast it."""
    yield
    fields.constant.cache_clear()


@pytest.mark.usefixtures("no_constants")
@pytest.mark.parametrize("inputs", [(), pytest.param(("load",), marks=pytest.mark.slow)], ids=["plain", "inputs"])
def test_a_tick_uses_no_host_tensor_and_reads_no_value(rng, monkeypatch, inputs):
    """A fake tensor has no values, so this fails if one is read."""
    process(streams := streams_on("cpu", timezone="Europe/Berlin", inputs=inputs), fleet(rng, 1, 200))
    slab = Slab(streams.keys["m0"].block, 5, streams.keys["m0"].schema, streams.engine.model)
    assert ("given" in slab.layouts[1].names) == bool(inputs)
    setup = slab.setup(rules_of(streams.settings, with_bands=True), may_dismiss=True)
    # Or it would work out tensors of one number on the real device.
    monkeypatch.setattr("torch._subclasses.fake_tensor.CONSTANT_NUMEL_LIMIT", 0)
    with FakeTensorMode(allow_non_fake_inputs=True), torch.inference_mode():
        arrays = Fields.zeros(setup.weights.arrays._kind, (), "cuda")
        weights, zone = (
            setup.weights._replace(arrays=arrays),
            torch.zeros(setup.zone.shape, dtype=torch.float64, device="cuda"),
        )
        setup = setup._replace(weights=weights, zone=zone, search=matches.search, bridge=64)
        given = [Fields.zeros(kind, (5,), "cuda") for kind in slab.layouts]
        # As before a capture. It sends the constants.
        tick(*given, setup)
        with Recording() as recording:
            tick(*given, setup)
    assert {tensor.device.type for tensor in tensors([call[1:] for call in recording.calls])} == {"cuda"}


@on_each_device
def test_one_graph_serves_all_ticks(rng, device, gpu, monkeypatch):  # noqa: F811
    frame, calls = fleet(rng, 3, 400)[: 3 * 310], []
    past, rest = frame[:900], frame[900:].drop([904, 911, 912])
    monkeypatch.setattr("fomostream.gpu.step.slab.tick", lambda *given: calls.append(1) or tick(*given))
    actual, expected = (joined(process(warmed(past, each), rest, 9)) for each in (device, None))
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)
    # Once to warm up, and once to be captured.
    assert len(calls) == 2
