"""The table layers in torch against their kernels."""

import numpy as np
import pandas as pd
import pytest

import fomostream
from fomostream.gpu import devices
from fomostream.gpu.table_logits import table_logits
from fomostream.model.scorer import Scorer, load_model
from tests.model.torch_helpers import Fleet, assert_alike, in_torch, on_each_device

pytestmark = on_each_device


def awkward_table(rng, rows, columns):
    table = rng.normal(size=(rows, columns)) @ rng.normal(size=(columns, columns))
    table[:, ::3] = table[:, ::3].round()
    table[:, 1::4] = np.exp(table[:, 1::4] / columns**0.5)
    return table


@pytest.mark.parametrize(
    ("rows", "columns", "gap"), [(1, 2, 0), (2, 2, 0), (9, 1, 0), (300, 3, 20), (5000, 16, 0), (400, 150, 0)]
)
def test_the_table_kernel_equals_the_torch_definition(rng, device, rows, columns, gap):
    context, queries = np.split(awkward_table(rng, rows + 300, columns), [rows])
    queries[:50] *= 3
    queries[0, 0], queries[1] = 1e90, context[0]
    scorer, members = Scorer(in_torch(device), context, gap), context[:300]
    with devices.open_device(device) as opened:
        new = table_logits(opened, [scorer], np.zeros(300, int), queries)
        old = table_logits(opened, [scorer], np.zeros(len(members), int), members)
    for defined, compiled in (new, scorer.logits(queries)), (old, scorer.logits(members)):
        assert_alike(defined, compiled)
        np.testing.assert_allclose(defined, compiled, atol=0.1)


@pytest.mark.parametrize("budget", [2**27, 2**21])
def test_keys_of_unlike_sizes_score_as_in_the_kernels(rng, monkeypatch, device, budget):
    monkeypatch.setattr("fomostream.gpu.passes.BYTES_PER_PASS", budget)
    fleet = Fleet(rng, in_torch(device), [60, 200, 250, 100, 700, 1100, 900, 80], [5, 8, 7, 1, 300, 33, 60, 0])
    actual, expected = fleet.run(), fleet.on_cpu()
    assert_alike(actual, expected)
    assert_alike(actual[:21], expected[:21])


def test_keys_of_about_one_size_share_a_launch(rng, monkeypatch, device):
    fleet = Fleet(rng, in_torch(device), [800, 900, 1000, 1100, 1280], [5, 6, 7, 8, 8])
    launches, apply = [], devices.Launch.apply
    monkeypatch.setattr(devices.Launch, "apply", lambda *arguments: launches.append(1) or apply(*arguments))
    assert_alike(fleet.run(), fleet.on_cpu())
    assert len(launches) == 1


@pytest.mark.parametrize("embedding", ["linear", "geometric"])
def test_an_architecture_with_no_kernel_scores_keys_together_as_apart(rng, device, embedding):
    model = in_torch(device, embedding=embedding, queries_read="context", norm_first=False, max_columns=20)
    fleet = Fleet(rng, model, [100, 100, 100, 150], [6, 7, 8, 30])
    apart = fleet.dispatched()
    assert model.encoder is None
    assert np.std(apart[-30:]) > 1e-3
    np.testing.assert_allclose(fleet.run(), apart, atol=1e-4)


def test_a_keyed_stream_scores_as_in_the_kernels(rng, monkeypatch, device):
    frame = pd.DataFrame(rng.normal(size=(2400, 3)), columns=list("abc"))
    frame["key"] = rng.choice(list("xyz"), len(frame), p=[0.6, 0.25, 0.15])
    frame.loc[2000:2010, "a"] += 9
    frame.loc[1700:1705, "b"] = np.nan
    expected, model = fomostream.score(frame, key="key", device="cpu"), load_model(device="cpu")
    launches, apply = [], devices.Launch.apply
    monkeypatch.setattr(devices.Launch, "apply", lambda *arguments: launches.append(1) or apply(*arguments))
    for name, value in {"device": device, "torch_device": device, "torch_work": 0}.items():
        monkeypatch.setattr(model, name, value)
    actual, scored = fomostream.score(frame, key="key", device="cpu"), expected.status == "scored"
    assert launches
    assert_alike(actual.score[scored], expected.score[scored])
    assert actual.is_outlier[scored].equals(expected.is_outlier[scored])
    assert actual.is_outlier[2000:2010].any()
