from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fomostream
from fomostream.cli import main
from fomostream.errors import InputError
from fomostream.frames import to_batch
from fomostream.incident import Judgement, Kind
from fomostream.io.incident_lines import fields
from fomostream.keyed import Streams
from fomostream.settings import Routing, Settings
from fomostream.state.streams import dump_streams, restore_streams
from fomostream.stream.batch import Batch
from fomostream.ui.entries import what_happened
from tests.helpers import autoregressive, times
from tests.paging.helpers import during

OPTIONS = {"key": "pump", "peers": True, "warmup": 100}


def pumps(rng, count=8, minutes=400):
    """Heat follows the load. Each has an offset of its own, of about its noise."""
    minute, pump = np.divmod(np.arange(count * minutes), count)
    load, offsets = 60 + 10 * autoregressive(rng, minutes, count).ravel(), rng.normal(size=(2, count))[:, pump]
    columns = {"load": load, "heat": load / 2 + rng.normal(offsets[0]) / 2, "shake": 2 + rng.normal(offsets[1]) / 10}
    return pd.DataFrame({"time": times(60 * minute), "pump": [f"p{each}" for each in pump], **columns})


def found(frame, **options):
    each = fomostream.incidents(frame, **OPTIONS | options).itertuples()
    return [(line.key["pump"], line.columns[0]["name"], line.columns[0]["direction"]) for line in each]


def unlike(frame, **options):
    return [each for each in found(frame, **options) if "peers" in each[2]]


def new_streams(**settings):
    return Streams(Settings(**{"peers": True, "warmup": 100} | settings), Routing("pump"), quiet=True)


def lines(streams, frame):
    return [fields(line, "pump") for line in streams.process(to_batch(frame, "pump")).lines]


def test_one_that_stands_still_for_maintenance_is_not_unlike_its_peers(rng):
    frame = pumps(rng)
    frame.loc[during(frame, "p3", 200, 380), "shake"] = 0
    planned = pd.DataFrame({"start": [times(60 * 200)], "end": [times(60 * 380)], "kind": "maintenance", "pump": "p3"})
    assert "p3" not in [pump for pump, *_ in found(frame, planned=planned)]


def test_one_that_was_bad_from_the_start_has_one_incident_until_it_is_mended(rng):
    frame = pumps(rng, minutes=600)
    frame.loc[during(frame, "p7", 0, 400), "shake"] += 2
    opened, closed = (line for line in lines(new_streams(), frame) if "peers" in line["columns"][0]["direction"])
    (column,) = opened["columns"]
    assert (opened["kind"], opened["key"], opened["severity"]) == ("outlier", {"pump": "p7"}, "warning")
    assert (column["value"], column["expected"]) == pytest.approx((4, 2), abs=0.3)
    assert what_happened(opened).startswith("shake was above its peers: ")
    assert (closed["id"], closed["resolution"], closed["group"]) == (opened["id"], "ended", opened["group"])
    assert 400 < closed["record"] / 8 < 400 + 4 * 32


@pytest.mark.parametrize(("factor", "direction"), [(4, "noisier than its peers"), (0, "steadier than its peers")])
def test_a_different_spread_counts(rng, factor, direction):
    frame = pumps(rng, minutes=260)
    frame["shake"] = 2 + (frame.shake - 2) * np.where(frame.pump == "p3", factor, 1)
    assert unlike(frame) == [("p3", "shake", direction)]


def test_three_keys_prove_nothing(rng):
    frame = pumps(rng, 3)
    frame.loc[frame.pump == "p0", "shake"] += 50
    assert unlike(frame) == []


def test_a_fleet_that_moves_together_and_a_passing_fault_are_nobody_s_oddness(rng):
    frame = pumps(rng, minutes=500)
    frame["shake"] += 5 * np.sin(frame.index / 8 / 50) + 9 * (frame.index > 2500)
    frame.loc[during(frame, "p1", 150, 270), "heat"] += 200
    assert unlike(frame) == []


def test_more_load_is_no_oddness_but_running_hot_for_it_is(rng):
    frame = pumps(rng, minutes=300)
    frame.loc[frame.pump == "p1", ["load", "heat"]] += [200, 100]
    frame.loc[frame.pump == "p2", "heat"] += 10
    assert unlike(frame, inputs="load") == [("p2", "heat", "above its peers")]


def test_counters_are_compared_by_their_rates(rng):
    frame = pumps(rng, minutes=260)
    gains = pd.Series(rng.poisson(np.where(frame.pump == "p4", 60, 600)))
    frame["sent_total"] = gains.groupby(frame.pump).cumsum() + 1e6 * (frame.pump == "p5")
    assert unlike(frame) == [("p4", "sent_total", "below its peers")]


def test_a_new_key_is_scored_at_once_and_its_own_offset_does_not_page_but_a_fault_does(rng):
    frame = pumps(rng, 9, 560)
    frame.loc[frame.pump == "p8", "shake"] += 0.3
    frame.loc[during(frame, "p8", 360, 380), "heat"] += 30
    streams, frame = new_streams(), frame[~during(frame, "p8", 0, 300)].reset_index(drop=True)
    results = streams.process(to_batch(frame, "pump"))
    assert not np.isnan(results.scores[frame.pump == "p8"]).any()
    (incident,) = (line.incident for line in results.lines if line.event == "opened" and line.incident.key == "p8")
    assert incident.first_record == frame.index[during(frame, "p8", 360, 361)].item()
    # Its context is its own by now.
    assert streams.keys["p8"].context_rows <= 260


@pytest.mark.parametrize("shift", [1.5, 50])
def test_a_new_key_that_is_bad_has_one_incident_which_stays_open(rng, shift):
    frame = pumps(rng, 9, 480)
    frame.loc[frame.pump == "p8", "shake"] += shift
    told = lines(streams := new_streams(adapt_after=150), frame[~during(frame, "p8", 0, 250)])
    (line,) = (line for line in told if line["key"] == {"pump": "p8"})
    incident = streams.pager.ledger.open["p8", Kind.UNLIKE]
    assert (incident.id, incident.group) == (line["id"], line["group"])
    assert line["group"]


@pytest.mark.parametrize("source", ["peers", "context"])
def test_an_incident_can_start_at_a_key_s_first_record(rng, source):
    frame = pumps(rng, 9, 280)
    context = frame[during(frame, "p8", 0, 250)]
    frame = frame.drop(context.index).reset_index(drop=True)
    frame.loc[frame.pump == "p8", "shake"] += 50
    options = {} if source == "peers" else {"peers": False, "context": context}
    (line,) = (
        each for each in fomostream.incidents(frame, **OPTIONS | options).itertuples() if each.key["pump"] == "p8"
    )
    first = frame[frame.pump == "p8"].iloc[0]
    assert (line.first_record, line.start.timestamp()) == (first.name, first.time.timestamp())


@pytest.mark.parametrize("verdict", [Judgement.NORMAL, Judgement.NEW_NORMAL])
def test_a_verdict_holds_through_a_restart(rng, verdict):
    frame = pumps(rng, 6, 450)
    frame.loc[frame.pump == "p0", "shake"] += 3
    lines(streams := new_streams(), frame[:1500])
    streams.process(Batch.of_verdicts([(streams.pager.ledger.open["p0", Kind.UNLIKE].id, verdict)]))
    restore_streams(again := new_streams(), dump_streams(streams))
    assert [line for line in lines(again, frame[1500:]) if line["key"] == {"pump": "p0"}] == []
    assert ("p0", Kind.UNLIKE) not in again.pager.ledger.open


def test_a_run_without_the_flag_closes_what_one_with_it_left_open(rng):
    frame = pumps(rng, 6, 260)
    frame.loc[frame.pump == "p0", "shake"] += 3
    lines(streams := new_streams(), frame[:-6])
    restore_streams(again := new_streams(peers=False), dump_streams(streams))
    assert [(line["key"], line["resolution"]) for line in lines(again, frame[-6:])] == [({"pump": "p0"}, "forgotten")]


@pytest.mark.parametrize(
    "settings",
    [{}, *(pytest.param(each, marks=pytest.mark.slow) for each in ({"inputs": ("load",)}, {"adapt_after": "never"}))],
)
def test_batches_and_restarts_change_nothing(rng, settings):
    frame = pumps(rng, 9, 450).assign(sent_total=lambda rows: rows.groupby("pump").load.cumsum())
    frame.loc[frame.pump.isin(["p0", "p8"]), "shake"] += 9
    # One joins late, and one is forgotten and comes back.
    frame = frame[~(during(frame, "p8", 0, 270) | during(frame, "p1", 200, 300))]
    settings |= {"forget_after": timedelta(hours=1)}
    whole, streams, parts = new_streams(**settings).process(to_batch(frame, "pump")), new_streams(**settings), []
    cuts = np.sort(rng.choice(len(frame), 40, replace=False))
    for turn, (start, stop) in enumerate(zip([0, *cuts], [*cuts, len(frame)], strict=True)):
        parts.append(streams.process(to_batch(frame[start:stop], "pump")))
        if turn % 3:
            blob, streams = dump_streams(streams), new_streams(**settings)
            restore_streams(streams, blob)
    np.testing.assert_array_equal(np.concatenate([part.scores for part in parts]), whole.scores)
    told = [fields(line, "pump") for line in whole.lines]
    assert [fields(line, "pump") for part in parts for line in part.lines] == told
    assert "forgotten" in {line["resolution"] for line in told}
    assert {name for name, kind in streams.pager.ledger.open if kind is Kind.UNLIKE} >= {"p0"}


def test_a_known_good_context_comes_before_the_peers(rng):
    frame = pumps(rng, 6, 150)
    frame.loc[frame.pump == "p0", "shake"] += 3
    context = frame.assign(time=frame.time - pd.Timedelta("150min"))
    assert unlike(frame, context=context) == [("p0", "shake", "above its peers")]


@pytest.mark.slow
def test_a_backtest_counts_it_at_each_sensitivity(rng, tmp_path):
    frame = pumps(rng, 6, 260)
    frame.loc[frame.pump == "p0", "shake"] += 3
    frame.to_csv(file := tmp_path / "pumps.csv", index=False)
    flags = ["--key", "pump", "--peers", "--warmup", "100", "-o", str(page := tmp_path / "report.html")]
    said = CliRunner().invoke(main, ["backtest", str(file), *flags], catch_exceptions=False).stdout
    (counts,) = (line.split()[2:] for line in said.splitlines() if line.startswith("in all"))
    assert min(map(int, counts)) >= 1
    assert "above its peers" in said
    assert "above its peers" in page.read_text()


def test_it_needs_a_key(rng, run):
    with pytest.raises(InputError, match="peers needs key"):
        fomostream.score(pumps(rng, 2, 5), peers=True)
    assert "peers needs key" in run("heat\n1\n", "--peers").err
