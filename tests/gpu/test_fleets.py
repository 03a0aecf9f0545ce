"""Whole keyed streams with their blocks on a device, and what happens when that fails."""

import gc
import logging

import numpy as np
import pandas as pd
import pytest
import torch

from fomostream.errors import InputError
from fomostream.gpu import devices
from fomostream.gpu.step import fields, loans, passes, slab
from fomostream.io.tally import Tally
from fomostream.settings import Routing
from fomostream.state.streams import dump_streams, restore_streams
from tests.gpu.helpers import fleet, joined, process, streams_on, warmed
from tests.model.torch_helpers import needs_gpu, on_each_device

KEYS = 4


def is_lent(streams):
    return [getattr(key.block, "loans", None) is not None for key in streams.keys.values()]


@pytest.fixture
def case(rng):
    """Records to warm up on, eight more of each key, and the kernels' scores for those."""
    frame = fleet(rng, KEYS, 400)[: KEYS * 308]
    past, rest = frame[: KEYS * 300], frame[KEYS * 300 :]
    return past, rest, joined(process(warmed(past, None), rest))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


def break_at(monkeypatch, count, *names, error=RuntimeError("CUDA error: an illegal memory access")):  # noqa: B008
    """From that tick on, which it does take."""
    ticks, tick = [], slab.Slab.tick

    def fail(*_):
        raise error

    def counted(*arguments):
        down = tick(*arguments)
        ticks.append(1)
        if len(ticks) >= count:
            for name in names:
                monkeypatch.setattr(slab.Slab, name, fail)
            fail()
        return down

    monkeypatch.setattr(slab.Slab, "tick", counted)


@pytest.mark.slow
@on_each_device
def test_a_keyed_stream_scores_as_in_the_kernels(rng, monkeypatch, device):
    in_torch, tick = [], slab.Slab.tick
    monkeypatch.setattr(slab.Slab, "tick", lambda *given: in_torch.extend(given[1]) or tick(*given))
    frame, options = fleet(rng, 16, 800), {"routing": Routing("key", feedback_column="verdict"), "bands": ("heat",)}
    frame.loc[16 * 400 : 16 * 400 + 3, ["heat", "verdict"]] = [[70, 1], [70, 0]] * 2
    frame.loc[16 * 500 : 16 * 500 + 3, "heat"] = 70
    # Keys have no record in some ticks, and unlike counts of them in each batch.
    frame = frame[rng.random(len(frame)) < 0.97]
    expected, actual = (process(streams_on(each, **options), frame, 1600) for each in (None, device))
    scored = ~np.isnan(joined(expected))
    gaps = np.abs(joined(actual) - joined(expected))[scored] / (1 + joined(expected)[scored])
    flips = np.count_nonzero(joined(actual, "flags") != joined(expected, "flags"))
    # The rest were the only key in their pass.
    assert len(in_torch) > 0.9 * len(gaps)
    assert np.array_equal(np.isnan(joined(actual)), ~scored)
    assert np.quantile(gaps, 0.99) < 1e-3
    assert flips <= len(gaps) / 1000
    assert joined(expected, "dismissed").any()
    assert any(each.promotions for each in expected)
    bands = (np.concatenate([each.bands["heat"] for each in results])[scored] for results in (actual, expected))
    assert np.isclose(*bands, rtol=1e-3).mean() > 0.99


@on_each_device
def test_a_review_falls_on_the_same_record_and_keys_may_come_late(rng, monkeypatch, device):
    monkeypatch.setattr(slab, "BYTES_AT_ONCE", 1)
    frame = fleet(rng, KEYS, 300)[: KEYS * 134]
    past, rest = frame[: KEYS * 122], frame[KEYS * 122 :]
    rest = rest[(rest["key"] != "m3") | (np.arange(len(rest)) >= 3 * KEYS)]
    expected, actual = warmed(past, None, review_in=5), warmed(past, device, review_in=5)
    assert_close(joined(process(actual, rest, 9)), joined(process(expected, rest, 9)))
    assert [key.judged for key in actual.keys.values()] == [127] * KEYS


@on_each_device
def test_blocks_stay_on_the_device_until_a_save_and_go_on_anywhere(monkeypatch, case, device):
    (past, rest, expected), moves = case, []
    for name in ("write", "read"):
        move = getattr(slab.Slab, name)
        monkeypatch.setattr(slab.Slab, name, lambda *given, move=move: moves.extend(given[1]) or move(*given))
    scores = [joined(process(streams := warmed(past, device), rest[:16], KEYS))]
    (tally := Tally()).read_gauges([streams])
    assert (len(moves), all(is_lent(streams)), tally.warming_keys) == (KEYS, True, 0)
    restore_streams(on_cpu := streams_on(), dump_streams(streams))
    assert (len(moves), any(is_lent(streams))) == (2 * KEYS, False)
    for each in on_cpu, streams:
        assert_close(np.r_[scores[0], joined(process(each, rest[16:]))], expected)


@on_each_device
def test_the_tables_of_a_fleet_share_a_launch(rng, monkeypatch, device):
    frame = pd.DataFrame(rng.normal(size=(KEYS * 104, 3))).add_prefix("c").assign(key=np.arange(KEYS * 104) % KEYS)
    past, rest = frame[: KEYS * 100], frame[KEYS * 100 :]
    expected, streams = joined(process(warmed(past, None, temporal="off"), rest)), warmed(past, device, temporal="off")
    streams.engine.model.torch_work = 0
    first, launches, apply = joined(process(streams, rest[:KEYS])), [], devices.Launch.apply
    monkeypatch.setattr(devices.Launch, "apply", lambda *given: launches.append(1) or apply(*given))
    np.testing.assert_allclose(np.r_[first, joined(process(streams, rest[KEYS:]))], expected, rtol=0.01, atol=0.01)
    assert (len(launches), all(is_lent(streams))) == (1, True)


def test_the_slot_of_a_key_that_is_gone_goes_to_another(case):
    past, rest, expected = case
    process(streams := warmed(past, "cpu"), rest[:12][rest["key"][:12] != "m3"])
    slot = streams.keys.pop("m0").block.slot
    gc.collect()
    later = (rest["key"] == "m3") | ((rest["key"] != "m0") & (np.arange(len(rest)) >= 12))
    assert_close(joined(process(streams, rest[later])), expected[later])
    assert streams.keys["m3"].block.slot == slot


@pytest.mark.parametrize("journal", [512, 2])
def test_auto_loses_no_record_when_the_gpu_dies_in_mid_pass(monkeypatch, case, caplog, journal):
    past, rest, expected = case
    monkeypatch.setattr(loans, "LONGEST_JOURNAL", journal)
    break_at(monkeypatch, 6, "read", "write")
    (streams := warmed(past, "cpu")).engine.model.device = "auto"
    scores = joined(process(streams, rest, 2 * KEYS))
    assert_close(scores, expected)
    assert [key.block.head["records"] for key in streams.keys.values()] == [308] * KEYS
    assert caplog.text.count("the GPU has failed (CUDA error: an illegal memory access)") == 1
    if journal > len(rest):
        np.testing.assert_array_equal(scores[4 * KEYS :], expected[4 * KEYS :])


def test_what_inputs_expect_outlasts_a_gpu_that_dies_and_keys_without_them_have_their_own_slab(rng, monkeypatch):
    frame = fleet(rng, KEYS, 400)[: KEYS * 304].drop(columns="work")
    # These have as many numeric columns as the others, and none is an input.
    frame["fan"], frame["load"] = frame["load"].where(is_plain := frame["key"] > "m1"), frame["load"].mask(is_plain)
    past, rest = frame[: KEYS * 300], frame[KEYS * 300 :]
    expected, streams = (warmed(past, each, inputs=("load",)) for each in (None, "cpu"))
    assert [key.schema.inputs for key in streams.keys.values()] == [("load",), ("load",), (), ()]
    streams.engine.model.device = "auto"
    scores = joined(process(streams, rest[: 2 * KEYS]))
    assert len({key.block.loans for key in streams.keys.values()} - {None}) == 2
    break_at(monkeypatch, 1, "read")
    assert_close(np.r_[scores, joined(process(streams, rest[2 * KEYS :]))], joined(process(expected, rest)))
    assert not any(is_lent(streams))


def test_auto_keeps_keys_with_inputs_and_counters_on_the_cpu(case):
    past, rest, _ = case
    (streams := warmed(past, "cpu", inputs=("load",))).engine.model.tick_work = 1
    process(streams, rest[:KEYS])
    assert not any(hasattr(key.block, "loans") for key in streams.keys.values())


@pytest.mark.parametrize(
    ("error", "raised"), [(RuntimeError("gone"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_cuda_stops_with_its_state_as_before_the_pass(monkeypatch, case, error, raised):
    past, rest, expected = case
    break_at(monkeypatch, 4, "read", error=error)
    process(streams := warmed(past, "cpu"), rest[: 2 * KEYS])
    with pytest.raises(raised):
        process(streams, rest[2 * KEYS :])
    restore_streams(on_cpu := streams_on(), dump_streams(streams))
    np.testing.assert_array_equal(joined(process(on_cpu, rest[2 * KEYS :])), expected[2 * KEYS :])


def test_a_save_does_without_a_gpu_that_has_died(monkeypatch, case):
    past, rest, expected = case
    process(streams := warmed(past, "cpu"), rest[: 2 * KEYS])
    monkeypatch.setattr(slab.Slab, "read", lambda *_: 1 / 0)
    restore_streams(on_cpu := streams_on(), dump_streams(streams))
    np.testing.assert_array_equal(joined(process(on_cpu, rest[2 * KEYS :])), expected[2 * KEYS :])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_auto_goes_on_when_cuda_cannot_even_start(case, caplog):
    past, rest, expected = case
    (streams := warmed(past, "cuda")).engine.model.device = "auto"
    np.testing.assert_array_equal(joined(process(streams, rest)), expected)
    assert "the GPU has failed" in caplog.text


def test_wrong_scores_from_a_gpu_are_never_given_out(monkeypatch, case, caplog):
    past, rest, expected = case
    monkeypatch.setattr("fomostream.gpu.step.score.weigh_cells", lambda _, column, __: column.spread + 3)
    (streams := warmed(past, "cpu")).engine.model.device = "auto"
    np.testing.assert_array_equal(joined(process(streams, rest)), expected)
    assert "its scores are not those of the CPU" in caplog.text


def test_a_slab_that_does_not_fit_is_an_error_or_under_auto_stays_on_the_cpu(monkeypatch, case):
    def zeros(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    past, rest, expected = case
    monkeypatch.setattr(fields.Fields, "zeros", zeros)
    with pytest.raises(
        InputError, match=r"no room for 4 more keys, which take \d+ MB\): use the device 'auto' or 'cpu'"
    ):
        process(warmed(past, "cpu"), rest)
    (streams := warmed(past, "cpu")).engine.model.device = "auto"
    np.testing.assert_array_equal(joined(process(streams, rest)), expected)


def test_auto_takes_the_gpu_for_many_keys_at_once_and_says_so(case, caplog):
    past, rest, _ = case
    caplog.set_level(logging.INFO, "fomostream")
    (streams := warmed(past, "cpu")).engine.model.tick_work = (KEYS - 0.5) * (passes.RECORD_WORK + 3)
    process(streams, rest[: KEYS - 1])
    assert (any(is_lent(streams)), "GPU" in caplog.text) == (False, False)
    process(streams, rest[KEYS - 1 : 2 * KEYS - 1])
    assert (all(is_lent(streams)), caplog.text.count("the GPU is taking")) == (True, 1)
    # Calling these blocks back would take longer than a tick.
    process(streams, rest[2 * KEYS - 1 : 2 * KEYS + 1])
    assert all(is_lent(streams))


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_gpu)])
def test_the_command_runs_a_fleet_on_a_real_gpu(rng, run, device):
    content = fleet(rng, 8, 400).to_csv(index=False)
    expected, actual = (run(content, "--key", "key", "--device", each).scores() for each in ("cpu", device))
    assert np.isclose(actual, expected, rtol=0.01, atol=0.01).mean() > 0.98
