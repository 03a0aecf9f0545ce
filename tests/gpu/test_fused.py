"""The Triton kernel against the matches in torch."""

import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from fomostream.block.layout import HEAD, LONGEST_RING, Status
from fomostream.compiled.lanes import TAG_BITS
from fomostream.gpu.step import matches, slab
from tests.gpu.helpers import Twins, fleet
from tests.model.torch_helpers import needs_gpu

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")


def compare_searches(device):
    from fomostream.gpu.step import fused

    torch.manual_seed(0)
    fused.try_out(device)
    for columns, capacity, periods in (1, LONGEST_RING, 2496), (5, 256, 112):
        status = torch.randint(len(Status), (4, 1, *HEAD["status"].shape), dtype=torch.int8)
        averages = [2 * torch.rand(4, 1, *HEAD[name].shape) for name in ("few", "dozens", "thousand")]
        arrays = [each.to(device) for each in (3 * torch.randn(4, columns, LONGEST_RING), status, *averages)]
        lags = torch.tensor([[capacity], [capacity - 64], [0], [48]])
        given = [each.to(device) for each in (*torch.rand(2, 4, columns), torch.randint(capacity, (4, 1)), lags)]
        for learns in None, torch.tensor([[True], [False], [True], [True]], device=device):
            copies = [each.clone() for each in arrays]
            actual = fused.search(copies, *given, learns, capacity, periods)
            expected = matches.search(arrays, *given, learns, capacity, periods)
            torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-7)
            assert torch.equal(*(each[..., :2].view(torch.int32) % 2**TAG_BITS for each in (actual, expected)))
            torch.testing.assert_close(copies, arrays, rtol=1e-5, atol=1e-6)


def compare_steps():
    from fomostream.gpu.step import fused

    slab.fastest_search, frame = lambda _: fused.search, fleet(np.random.default_rng(0), 3, 700)
    assert Twins("cpu", frame[: 3 * 620]).differences(frame[3 * 620 : 3 * 632]) == []


@needs_triton
@pytest.mark.slow
def test_it_gives_the_same_under_the_interpreter():
    """In a process of its own, since Triton picks its interpreter when it is imported."""
    code = f"import {__name__} as tests; tests.compare_searches('cpu'); tests.compare_steps()"
    ran = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr


@needs_triton
def test_it_compiles_for_an_h100(tmp_path, monkeypatch):
    import triton
    from triton.backends.compiler import GPUTarget

    from fomostream.gpu.step.fused import search_key

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    sizes = {"columns": 3, "capacity": LONGEST_RING, "periods": 2496}
    types = {"status": "*i8"} | dict.fromkeys(("newest", "lags", "learnt"), "*i64") | dict.fromkeys(sizes, "constexpr")
    source = triton.compiler.ASTSource(
        search_key, {name: types.get(name, "*fp32") for name in search_key.arg_names}, sizes
    )
    compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32))
    assert ".target sm_90" in compiled.asm["ptx"]
    assert compiled.asm["cubin"]


@needs_triton
@needs_gpu
def test_it_gives_the_same_on_a_gpu():
    compare_searches("cuda")
    assert slab.fastest_search("cuda") is not matches.search


def test_plain_torch_serves_without_triton(monkeypatch, caplog):
    monkeypatch.delattr("fomostream.gpu.step.fused", raising=False)
    monkeypatch.setitem(sys.modules, "fomostream.gpu.step.fused", None)
    assert slab.fastest_search.__wrapped__("cuda") is matches.search
    assert "without Triton" in caplog.text
