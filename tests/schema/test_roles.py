import json
import re
import uuid

import numpy as np
import pandas as pd
import pytest

from fomostream import FoMoDetector
from fomostream.frames import from_table
from fomostream.schema.cells import encode_mappings
from fomostream.schema.roles import Role
from fomostream.settings import Settings
from tests.helpers import Stream, autoregressive, reasons

ROWS = 1500
INDEX = np.arange(ROWS)
TIMES = pd.date_range("2024-01-31 23:50", periods=ROWS, freq="s")
NOISE = np.random.default_rng(1)


def scored(rng, settings=None, **columns):
    engine = Stream(Settings(**settings or {}))
    results = engine.process(from_table(pd.DataFrame({"reading": rng.normal(size=ROWS), **columns})))
    return engine.key.schema.roles, results


PASSENGERS = {
    **{
        form: ("when", TIMES.strftime(form))
        for form in ["%FT%TZ", "%d.%m.%Y %H:%M", "%m/%d/%y", "%d.%m.%y", "%T", "%d %b %Y", "%c", "%F"]
    },
    "datetimes": ("when", TIMES),
    "epoch seconds": ("when", 1.7e9 + INDEX),
    "epoch seconds, many records to each": ("ts", 1.7e9 + INDEX // 400),
    "epoch milliseconds, out of order": ("when", 1.7e12 + 100 * INDEX + NOISE.integers(0, 500, ROWS)),
    "epoch nanoseconds": ("when", 1_700_000_000 * 10**9 + 10**6 * INDEX),
    "elapsed seconds": ("elapsed", 0.1 * INDEX),
    "row counter": ("n", INDEX),
    "counter that restarts": ("n", INDEX % 700),
    "counter with gaps": ("n", NOISE.integers(1, 9, ROWS).cumsum()),
    "uuid": ("event", [str(uuid.UUID(bytes=NOISE.bytes(16))) for _ in INDEX]),
    "random number id": ("order_id", NOISE.integers(0, 10**9, ROWS)),
    "empty": ("note", [None] * ROWS),
}


@pytest.mark.parametrize(("name", "cells"), PASSENGERS.values(), ids=PASSENGERS)
def test_times_counters_and_ids_change_no_score(name, cells):
    _, plain = scored(np.random.default_rng(0))
    _, beside = scored(np.random.default_rng(0), **{name: cells})
    np.testing.assert_array_equal(plain.scores, beside.scores)


MEASUREMENTS = {
    "timeouts": 2e9 + NOISE.integers(-(10**4), 10**4, ROWS),
    "updates": NOISE.poisson(1.5e9, ROWS),
    "runtime_ns": NOISE.normal(2e9, 1e7, ROWS).round(),
    "response_time": NOISE.normal(1.7e12, 1e9, ROWS),
    "heap": (1.5e9 + 3e4 * INDEX + NOISE.normal(0, 2e4, ROWS)).round(),
    "heap_that_grows_now_and_then": 1.5e9
    + (NOISE.integers(1, 900, ROWS) * 4096 * (NOISE.random(ROWS) < 0.05)).cumsum(),
    "failed_updates": NOISE.poisson(0.01, ROWS),
    "time": NOISE.poisson(0.01, ROWS),
    "price_index": NOISE.normal(1e6, 1e4, ROWS).round(),
}


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_neither_a_name_nor_a_size_hides_a_measurement(rng, name):
    cells = MEASUREMENTS[name].astype(float)
    cells[1200] += 20 * cells.std()
    roles, results = scored(rng, **{name: cells})
    assert roles[name] == Role.NUMBER
    assert results.causes[1200][0].column == name


@pytest.mark.parametrize("versions", [["2.1.10", "2.1.11"], ["1.12.20", "1.2.21"], ["20.20.20", "40.10.11"]])
def test_a_version_is_no_date(rng, versions):
    roles, results = scored(rng, firmware=np.where(INDEX == 1000, *versions))
    assert roles["firmware"] == Role.CATEGORY
    assert reasons(results)[1000].startswith(f"firmware={versions[0]} (expected {versions[1]})")


def test_columns_that_have_left_the_context_are_forgotten(rng):
    engine = Stream(Settings(context_size=100, warmup=60, adapt_after=20))
    for job in range(20):
        engine.process(encode_mappings([{"kept": rng.normal(), f"job{job}": rng.normal()} for _ in range(150)]))
    assert {"kept", "job19"} <= set(engine.key.schema.names) <= {"kept", "job17", "job18", "job19"}
    assert engine.key.block.cells.shape[1] == len(engine.key.schema.names)


def test_a_record_that_fills_the_limit_on_columns_does_not_keep_others_out(rng, run):
    inputs = [{"old": [0] * 4096}, *({"kept": value} for value in rng.normal(size=600)), {"kept": 30}]
    outputs = [json.loads(line) for line in run("\n".join(map(json.dumps, inputs))).out.splitlines()]
    assert {output["status"] for output in outputs} == {"warmup", "scored"}
    assert outputs[-1]["reason"].startswith("kept=30")


@pytest.mark.parametrize("memory", [0, 0.95])
def test_an_expected_count_is_whole_and_never_negative(rng, memory):
    load = autoregressive(rng, ROWS, 1, memory)[:, 0]
    errors = rng.poisson(np.exp(2 * load - 1))
    load[300::40] = -9
    errors[320::40] += 300
    causes = [
        cause for each in scored(rng, {"alpha": 0.1}, load=load, errors=errors)[1].causes.values() for cause in each
    ]
    expected = np.array([cause.expected for cause in causes if cause.column == "errors"])
    assert len(expected) > 5
    assert np.all((expected >= 0) & (expected == expected.round()))


def test_a_counter_can_be_chosen(rng):
    roles, _ = scored(rng, {"columns": ("n",)}, n=INDEX)
    assert roles == {"n": Role.NUMBER, "reading": Role.IGNORED}


def test_an_unseen_category_is_evidence(rng):
    mode = rng.choice(["idle", "run"], ROWS).astype(object)
    mode[1000] = "jammed"
    roles, results = scored(rng, mode=mode)
    assert roles["mode"] == Role.CATEGORY
    assert re.match(r"mode=jammed \(expected (idle|run)\)", reasons(results)[1000])


def test_a_category_out_of_its_usual_company_is_evidence(rng):
    running = rng.random(ROWS) < 0.5
    speed = 100 * running + rng.normal(size=ROWS)
    running[1400] ^= True
    assert 1400 in reasons(scored(rng, mode=np.where(running, "run", "idle"), speed=speed)[1])


@pytest.mark.parametrize(("cell", "shown"), [(None, "missing"), ("ERR", "ERR")])
def test_a_first_gap_is_evidence_and_a_usual_one_is_not(rng, cell, shown):
    steady, patchy = rng.normal(size=(2, ROWS)).astype(object)
    steady[1000], patchy[rng.random(ROWS) < 0.2] = cell, cell
    _, results = scored(rng, steady=steady, patchy=patchy)
    assert reasons(results)[1000].startswith(f"steady={shown} (expected ")
    assert len(reasons(results)) < 0.025 * ROWS


@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1e-3), (1.7e9, 1.0), (0, 1e-15)])
def test_offsets_and_tiny_units_lose_nothing_even_in_the_reason(rng, offset, unit):
    noise = rng.normal(size=ROWS)
    noise[1000] = 9
    reason = reasons(scored(rng, level=offset + unit * noise)[1])[1000]
    seen, expected = map(float, re.match(r"level=(\S+) \(expected ([^),]+)", reason).groups())
    assert (seen - offset) / unit == pytest.approx(9, abs=0.1)
    assert abs(expected - offset) / unit < 2


def test_the_expected_value_follows_the_other_columns(rng):
    flow = rng.uniform(0, 100, ROWS)
    power, heat = 2 * flow + rng.normal(size=ROWS), flow + rng.normal(size=ROWS)
    flow[1400], heat[1400], power[1400] = 80, 80, 50
    reason = reasons(scored(rng, flow=flow, power=power, heat=heat)[1])[1400]
    assert float(re.match(r"power=50 \(expected ([\d.]+)", reason)[1]) == pytest.approx(160, abs=8)


@pytest.mark.parametrize("excess", [10, 60, 10_000])
def test_a_wild_number_is_named_before_the_categories_and_flags_beside_it(rng, excess):
    def reading():
        site = int(rng.integers(3))
        numbers = {"heat": rng.normal(8 * site), "load": rng.normal(900 * site, 100), "on": rng.random() < 0.5}
        return {"site": "abc"[site], **numbers}

    detector = FoMoDetector()
    for _ in range(300):
        detector.learn_one(reading())
    faults = [x | {"heat": x["heat"] + excess} for x in (reading() for _ in range(50))]
    assert np.mean([next(iter(detector.explain_one(x))) == "heat" for x in faults]) >= 0.9
