"""How bands are asked for and written out. Their numbers are put in by hand."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from click.testing import CliRunner

import fomostream
from fomostream.cli import main
from fomostream.io.digits import spell, spell_bands
from fomostream.io.fields import ADDED
from fomostream.io.json_format import SOURCE, JsonFormat
from fomostream.io.kafka.answers import Answers
from fomostream.keyed import Streams
from fomostream.report.scored import read_scored
from fomostream.report.unpacking import unpacked
from fomostream.state.dialect import Dialect
from fomostream.stream.results import Results
from tests.helpers import as_json

BAND = [1e9 + 0.5, 1e9 + 0.25, 1e9 + 0.875]
FIELDS = ["heat_expected", "heat_low", "heat_high"]


@pytest.fixture(autouse=True)
def by_hand(monkeypatch):
    process = Streams.process

    def with_bands(streams, *arguments, **options):
        results = process(streams, *arguments, **options)
        for band in results.bands.values():
            band[:] = np.where(np.isnan(results.scores)[:, None], np.nan, BAND)
        return results

    monkeypatch.setattr(Streams, "process", with_bands)


@pytest.fixture
def frame(rng):
    return pd.DataFrame({"heat": rng.normal(20, 1, 300).round(2), "load": rng.normal(5, 1, 300).round(2)})


def saved(frame, kind):
    if kind == "jsonl":
        return as_json(frame.to_dict("records"))
    return frame.to_csv(index=False) if kind == "csv" else frame.to_parquet()


def loaded(path):
    if path.suffix == ".jsonl":
        return pd.DataFrame(map(json.loads, path.read_text().splitlines()))
    return pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)


WAYS = [("csv", "csv"), ("csv", "parquet"), ("jsonl", "jsonl"), ("jsonl", "parquet")]
WAYS += [("parquet", kind) for kind in ("csv", "jsonl", "parquet")]


@pytest.mark.parametrize(("given", "written"), WAYS)
@pytest.mark.parametrize(("other", "prefix"), [("load", ""), ("heat_low", "fomo_"), ("score", "fomo_")])
def test_bands_follow_the_usual_fields_and_share_their_prefix(run, frame, tmp_path, given, written, other, prefix):
    frame, path = frame.rename(columns={"load": other}), tmp_path / f"out.{written}"
    assert run(saved(frame, given), "--bands", "heat", "--output", path).code == 0
    out = loaded(path)
    assert list(out) == [*frame, *(prefix + name for name in [*ADDED, *FIELDS])]
    assert out[other].tolist() == frame[other].tolist()
    assert out.iloc[:256, -3:].isna().all(axis=None)
    assert out.iloc[256:, -3:].to_numpy().tolist() == [BAND] * 44


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("other", ["load_high", "heat_low"])
def test_a_report_and_a_backtest_read_past_bands(run, frame, tmp_path, kind, other):
    frame, path = frame.rename(columns={"load": other}), tmp_path / f"out.{kind}"
    run(saved(frame, kind), "--bands", "heat", "--output", path)
    with unpacked(path) as text:
        (chunk,) = read_scored(text)
    assert (list(chunk.columns), chunk.fields.score.count()) == (list(frame), 44)
    for command in ["report", path], ["backtest", tmp_path / "input", "--bands", "heat"]:
        arguments = [*map(str, command), "-o", str(tmp_path / "page.html")]
        assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0


def test_a_rejected_record_has_empty_bands(run):
    assert run("heat,b\n1,2\n1,2\n3\n1,2\n", "--bands", "heat").out.splitlines()[3].endswith(b'2",,,')
    last = json.loads(run('{"heat": 1}\n[1]\n', "--bands", "heat").out.splitlines()[1])
    assert list(last.items())[-3:] == [(name, None) for name in FIELDS]


def test_bands_come_from_the_environment_or_a_config_file_and_each_counts_once(run, frame, tmp_path):
    (tmp_path / "run.toml").write_text('bands = ["load", "heat", "load"]')
    content, both = saved(frame, "csv"), ["load_expected", "load_low", "load_high", *FIELDS]
    assert list(run(content, env={"FOMOSTREAM_BANDS": "heat"}).rows()[0])[7:] == FIELDS
    assert list(run(content, "--config", tmp_path / "run.toml").rows()[0])[7:] == both


@pytest.mark.parametrize("content", ["motor.heat,b\n1,2\n", '{"motor": {"heat": 1}}\n'])
def test_a_name_that_is_no_column_is_an_error(run, content):
    assert run(content, "--bands", "motor.heat").code == 0
    assert "--bands names 'motor', which is not a column" in run(content, "--bands", "motor").err


def test_a_resumed_run_may_change_its_bands_and_they_are_checked(run, frame, tmp_path):
    content, state = saved(frame, "csv"), ("--state", tmp_path / "state")
    run(content, *state)
    assert run(content, *state, "--bands", "haet").code == 1
    assert float(run(content, *state, "--bands", "heat").rows()[0]["heat_low"]) == BAND[1]


@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl"])
def test_a_user_s_name_is_quoted_and_cannot_start_a_formula(run, frame, kind):
    name = '=a;"%s"'
    ran = run(saved(frame.rename(columns={"heat": name}), kind), "--bands", name)
    last = json.loads(ran.out.splitlines()[-1]) if kind == "jsonl" else ran.rows()[-1]
    assert float(last["'" * (kind != "jsonl") + name + "_high"]) == BAND[2]


def test_a_kafka_answer_has_its_bands_before_its_source_even_if_it_is_too_large():
    texts = [b'{"heat": 1}', b'{"heat": 2, "note": "%s"}' % (b"x" * 2000)]
    messages = [SimpleNamespace(value=text, key=None, headers=[], timestamp=0, partition=0, offset=7) for text in texts]
    (parsed,) = JsonFormat(None, Dialect(), ("heat",), ADDED + SOURCE).parse_objects(texts, range(2))
    limits = SimpleNamespace(message_bytes=1000, behind_ms=np.inf, ahead_ms=np.inf, needs_key=False)
    results = Results.blank(2, ("heat",))
    results.scores[:], results.p_values[:], results.bands["heat"][:] = 1, 0.5, BAND
    answers = [json.loads(each.value) for each in Answers(messages, parsed, "t", 0, limits, ("heat",)).render(results)]
    assert [list(answer)[1:] for answer in answers] == [[*ADDED, *FIELDS, *SOURCE]] * 2
    assert [[answer[name] for name in FIELDS] for answer in answers] == [BAND, [None] * 3]
    assert np.isnan(results.bands["heat"][1]).all()


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_frame_gets_bands_that_are_null_in_warm_up(frame, kind):
    scored = fomostream.score(given := kind(frame), bands=["heat"])
    assert type(scored) is type(given)
    rows = pa.table(scored).to_pylist()
    assert list(rows[0]) == [*frame, *ADDED, *FIELDS]
    assert [[rows[row][name] for name in FIELDS] for row in (0, -1)] == [[None] * 3, BAND]
    assert "fomo_heat_low" in fomostream.score(frame.assign(heat_low=0), bands="heat")
    with pytest.raises(ValueError, match="'haet', which is not a column"):
        fomostream.score(given, bands=["haet"])


@pytest.mark.parametrize("kind", [pd.Series, pl.Series])
@pytest.mark.parametrize(("name", "column"), [("heat", "heat"), (None, "value")])
def test_a_series_is_scored_as_a_frame_of_one_column(frame, kind, name, column):
    series = pd.Series(frame.heat.to_numpy(), name=name) if kind is pd.Series else pl.Series(name, frame.heat.tolist())
    scored = fomostream.score(series, bands=[column])
    assert list(scored.columns) == [column, *ADDED, *(each.replace("heat", column) for each in FIELDS)]
    np.testing.assert_array_equal(scored["score"].to_numpy(), fomostream.score(frame[["heat"]])["score"])
    assert len(fomostream.incidents(series)) == 0


@pytest.mark.parametrize(
    ("band", "texts"),
    [
        ([20.123456789, 17.0000001, 23.25], ["20.1235", "17", "23.25"]),
        ([1e12 + 0.12345, 1e12, 1e12 + 0.5], ["1000000000000.1234", "1000000000000", "1000000000000.5"]),
        ([1234567.1] * 3, ["1234567.1"] * 3),
        ([0, 0, 0], ["0"] * 3),
        ([1e-300, -np.inf, np.nan], ["1e-300", "", ""]),
    ],
)
@pytest.mark.parametrize("rows", [1, 100])
def test_a_band_has_the_digits_that_its_width_needs(band, texts, rows):
    assert spell_bands({"a": np.tile(np.array(band, float), (rows, 1))}) == [[text] * rows for text in texts]


def test_numbers_in_bulk_are_spelt_as_python_spells_each(rng):
    tens = 10.0 ** np.arange(-320, 309)
    edges = [tens, np.nextafter(tens, 0), tens * 0.99995, tens * 0.9999995, np.arange(-2000, 2000) / 16, [-0.0]]
    ties = (rng.integers(1000, 10**6, 5000) + 0.5) / 10.0 ** rng.integers(0, 12, 5000)
    anything = rng.integers(0, 2**64, 5000, np.uint64).view(float)
    values = np.concatenate([*edges, ties, anything, rng.lognormal(0, 8, 20_000) * rng.choice([-1, 1], 20_000)])
    for digits in 4, 6, rng.integers(4, 18, len(values)):
        pairs = zip(values.tolist(), np.broadcast_to(digits, len(values)).tolist(), strict=True)
        assert spell(values, digits, "null") == [f"{x:.{count}g}" if np.isfinite(x) else "null" for x, count in pairs]
