"""Where the torch stages run, in how much memory, and what happens when the GPU fails."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fomostream.errors import InputError
from fomostream.gpu import devices
from fomostream.gpu.passes import BYTES_PER_PASS
from fomostream.model.scorer import Model, load_model
from tests.model.torch_helpers import Fleet, assert_alike, in_torch, needs_gpu, on_each_device


class Recording(TorchDispatchMode):
    """Stands in for a CUDA graph: it replays operations on the same tensors, and runs none of our Python again."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.calls.append((operation, arguments, options or {}, result := operation(*arguments, **options or {})))
        return result

    def pool(self):
        return 0

    def replay(self):
        for operation, arguments, options, result in self.calls:
            for old, new in zip(tensors(result), tensors(operation(*arguments, **options)), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def use(monkeypatch, device):
    monkeypatch.setitem(devices._DEVICES, (device.name, os.getpid()), device)
    return device


def recorded(monkeypatch):
    """What passes do, without the transfers around them."""
    recording, apply = Recording(), devices.Launch.apply

    def record(*arguments):
        with recording:
            return apply(*arguments)

    monkeypatch.setattr(devices.Launch, "apply", record)
    return recording.calls


@pytest.fixture
def gpu(monkeypatch, device):
    """A new one, with no graphs yet."""
    if device == "cpu":
        monkeypatch.setattr(torch.cuda, "Stream", lambda: None)
        monkeypatch.setattr(torch.cuda, "stream", nullcontext)
        monkeypatch.setattr(torch.cuda, "CUDAGraph", Recording)
        monkeypatch.setattr(torch.cuda, "graph", lambda graph, **options: graph)
    return use(monkeypatch, devices.Gpu(device))


def graphs(gpu):
    return [known for known in gpu._shapes.values() if not isinstance(known, int)]


@pytest.mark.parametrize("architecture", [{}, {"embedding": "linear"}])
def test_a_pass_never_leaves_the_gpu(rng, monkeypatch, architecture):
    """A fake tensor has no values, so this also fails if one is read, which a graph could not capture."""
    fleet, calls = Fleet(rng, in_torch("cuda", **architecture), [100, 100], [3, 4]), recorded(monkeypatch)
    use(monkeypatch, devices.Device("cuda"))
    monkeypatch.setattr(devices, "_download", lambda outputs: [np.zeros(each.shape) for each in outputs])
    # Or it would work out tensors of one number on the real device.
    monkeypatch.setattr("torch._subclasses.fake_tensor.CONSTANT_NUMEL_LIMIT", 0)
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert len(fleet.run()) == 7
    assert {tensor.device.type for tensor in tensors([call[1:] for call in calls])} == {"cuda"}


@on_each_device
def test_one_graph_serves_other_keys_and_rows(rng, device, gpu):
    model = in_torch(device)
    for turn in range(devices.CAPTURE_AFTER + 3):
        fleet = Fleet(rng, model, rng.integers(800, 1280, 2), rng.integers(5, 9, 2))
        assert_alike(fleet.run(), fleet.on_cpu())
        assert len(graphs(gpu)) == (turn >= devices.CAPTURE_AFTER)


@on_each_device
def test_threads_share_a_bounded_number_of_graphs(rng, monkeypatch, device, gpu):
    monkeypatch.setattr(devices, "MOST_SHAPES", 3)
    monkeypatch.setattr(devices, "CAPTURE_AFTER", 0)
    model = in_torch(device)
    fleets = [Fleet(rng, model, [100], [count]) for count in (4, 7, 8, 16, 16, 32)]
    with ThreadPoolExecutor(len(fleets)) as pool:
        results = list(pool.map(lambda fleet: [fleet.run() for _ in range(4)], fleets))
    for fleet, result in zip(fleets, results, strict=True):
        for actual in result:
            assert_alike(actual, fleet.on_cpu())
    assert len(graphs(gpu)) == 3


@contextmanager
def peak_bytes(device):
    peak = []
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        yield peak
        peak.append(torch.cuda.max_memory_allocated() - before)
    else:
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            yield peak
        events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
        peak.append(np.cumsum([event.nbytes() for event in events if event.name() == "[memory]"]).max())


@on_each_device
@pytest.mark.parametrize(
    ("keys", "size", "count", "columns"), [(1, 5000, 1100, 16), (1, 300, 600, 300), (24, 1280, 64, 16)]
)
def test_temporaries_are_bounded(rng, device, keys, size, count, columns):
    fleet = Fleet(rng, in_torch(device), [size] * keys, [count] * keys, columns)
    # Contexts stay on the device, and so are no temporaries.
    fleet.run()
    with peak_bytes(device) as peak:
        fleet.run()
    assert BYTES_PER_PASS / 16 < peak[0] <= BYTES_PER_PASS


def test_distances_use_no_product_that_tf32_could_round(rng, monkeypatch):
    """The network's own products are `linear` and attention."""
    fleet, calls = Fleet(rng, in_torch("cpu"), [100], [4]), recorded(monkeypatch)
    fleet.run()
    products = [result for operation, _, _, result in calls if operation.name().endswith(("mm", "matmul", "einsum"))]
    assert {product.dtype for product in products} == {torch.float64}


@on_each_device
def test_the_callers_precision_is_neither_used_for_distances_nor_changed(rng, device):
    fleet, before = Fleet(rng, in_torch(device), [700], [200], 32), torch.get_float32_matmul_precision()
    expected = fleet.run()
    torch.set_float32_matmul_precision("high")
    try:
        with torch.autocast(device):
            np.testing.assert_allclose(fleet.run(), expected, rtol=0.02, atol=0.02)
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision(before)


@pytest.fixture
def failing(monkeypatch):
    """Makes a model whose GPU runs out of memory in its second pass."""
    passes, device = [], use(monkeypatch, devices.Device("cuda"))

    def run(launch):
        passes.append(launch)
        if len(passes) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory.\nTry less")
        return devices.Device("cpu").run(launch)

    device.name, device.run = "cpu", run
    monkeypatch.setattr("fomostream.model.scorer.has_cuda", lambda: True)
    return lambda name: (Model(load_model(device="cpu").checkpoint, name), passes)


def test_auto_goes_on_with_the_cpu_when_the_gpu_fails(rng, monkeypatch, failing, caplog):
    monkeypatch.setattr("fomostream.model.scorer.GPU_WORK_PER_THREAD", 1)
    model, passes = failing("auto")
    fleet = Fleet(rng, model, [100, 400], [20, 50])
    np.testing.assert_array_equal(fleet.dispatched()[20:], fleet.on_cpu()[20:])
    assert (len(passes), model.torch_device) == (2, "cpu")
    assert "the GPU has failed" in caplog.text


def test_cuda_raises_when_the_gpu_fails(rng, failing):
    with pytest.raises(InputError, match=r"the GPU has failed \(CUDA out of memory.\): use"):
        Fleet(rng, failing("cuda")[0], [100, 400], [20, 50]).dispatched()


def test_auto_keeps_small_work_on_the_cpu(rng, failing):
    model, passes = failing("auto")
    Fleet(rng, model, [1000], [50]).dispatched()
    assert (passes, model.torch_device) == ([], "cuda")


@needs_gpu
def test_auto_uses_a_real_gpu_for_large_work(rng):
    fleet = Fleet(rng, Model(load_model(device="cpu").checkpoint, "auto"), [5000], [200_000], 16)
    assert_alike(fleet.dispatched(), fleet.on_cpu())
    assert fleet.model.torch_device == "cuda"
    assert "cuda" in fleet.scorers[0].in_torch
