import json

import numpy as np
import pytest

from fomostream.keyed import Streams
from fomostream.schema.cells import encode_mappings
from fomostream.settings import Routing, Settings
from fomostream.stream.batch import Batch
from tests.helpers import as_json, reasons

SPIKE = {"t": 50, "u": 20}
OUTAGES = {
    "null": lambda index: {"t": None, "u": None},
    "ever new text": lambda index: {"t": f"error {index}", "u": None},
    "one word": lambda index: {"t": "ERR", "u": "ERR"},
    "other fields": lambda index: {"error": "timeout", "code": 503},
}


def healthy(rng, count, gaps=0):
    return [{"t": t, "u": u} if rng.random() > gaps else {} for t, u in rng.normal(20, 1, (count, 2)).tolist()]


def scored(records, **settings):
    streams = Streams(Settings(**{"context_size": 1000, "adapt_after": 400} | settings), Routing(), quiet=True)
    return streams.process(Batch(encode_mappings(records), None, {}))


@pytest.mark.parametrize("gaps", [0, 0.3])
@pytest.mark.parametrize("kind", OUTAGES)
def test_an_outage_longer_than_the_context_is_one_incident_and_scoring_recovers_at_once(rng, kind, gaps):
    records = [*healthy(rng, 1000, gaps), *map(OUTAGES[kind], range(4000)), *healthy(rng, 400), SPIKE]
    results = scored([record | {"site": 7} for record in records])
    assert results.flags[1040:5000].all()
    assert "(expected " in reasons(results)[4999]
    assert (results.flags[5050:5400].mean() < 0.04, results.flags[5400]) == (True, True)
    opened, closed = (line for line in results.lines if 1000 <= line.record < 5400)
    assert (opened.record < 1050, 5000 < closed.record < 5200, closed.incident.resolution) == (True, True, "ended")


@pytest.mark.parametrize("kind", ["null", "ever new text"])
def test_a_stream_that_begins_in_an_outage_warms_up_when_it_ends(rng, kind):
    results = scored([*map(OUTAGES[kind], range(1500)), *healthy(rng, 500), SPIKE])
    assert np.isnan(results.scores[:1500]).all()
    assert not np.isnan(results.scores[1700:]).any()
    assert (results.flags[:-1].sum() < 20, results.flags[-1]) == (True, True)


@pytest.mark.parametrize("kind", ["null", "ever new text", "one word"])
def test_one_column_is_scored_as_soon_as_it_is_back(rng, kind):
    outage = [record | {"t": OUTAGES[kind](index)["t"]} for index, record in enumerate(healthy(rng, 2500))]
    results = scored([*healthy(rng, 2000), *outage, *healthy(rng, 200), SPIKE], context_size=5000)
    assert results.flags[2000:2300].all()
    assert (results.flags[4550:-1].mean() < 0.15, reasons(results)[4700].startswith("t=50")) == (True, True)


def test_renamed_columns_become_the_new_normal(rng):
    renamed = [{name.upper(): value for name, value in record.items()} for record in [*healthy(rng, 2500), SPIKE]]
    results = scored(healthy(rng, 1000) + renamed)
    assert (results.flags[2500:-1].mean() < 0.04, reasons(results)[3500].startswith("T=50")) == (True, True)


def test_a_sensor_that_rests_each_night_is_learned_but_one_that_stays_off_is_not(rng):
    days = [record for _ in range(10) for record in healthy(rng, 300) + [{}] * 150]
    flags = scored(days + [{}] * 6000, context_size=5000).flags
    assert flags[300:450].all()
    assert flags[3600:4500].mean() < 0.05
    assert flags[4800:].all()


@pytest.mark.parametrize("options", [[], ["--key", "pump"]])
def test_runs_that_share_state_go_through_an_outage(run, rng, tmp_path, options):
    parts = [
        [{}] * 300,
        healthy(rng, 500),
        list(map(OUTAGES["other fields"], range(1500))),
        [*healthy(rng, 200), SPIKE],
    ]
    ran = [
        run(
            as_json(record | {"pump": "a"} if options else record for record in part),
            "--state",
            tmp_path / "state",
            *options,
        )
        for part in parts
    ]
    assert [each.code for each in ran] == [0] * 4
    first, _, outage, after = ([json.loads(line) for line in each.out.splitlines()] for each in ran)
    assert {record["status"] for record in first} == {"warmup"}
    assert all(record["is_outlier"] for record in [*outage[40:], after[-1]])
    assert sum(record["is_outlier"] for record in after[50:]) < 10
