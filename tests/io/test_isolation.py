"""Whatever one record raises, it is rejected with a reason, counted, and the rest go on."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fomostream import isolation
from fomostream.errors import InputError
from fomostream.io import csv_format, incident_lines
from fomostream.stream import review
from tests.failures import STAGES, fail, inject
from tests.helpers import HOUR, MONDAY, as_json, noisy, office

ROWS, BAD = 1200, [700, 701, 1000]


def records(rng, cell):
    made = [{"pump": "ab"[row % 2], "x": x, "y": y} for row, (x, y) in enumerate(rng.normal(size=(ROWS, 2)).tolist())]
    return [record | {"x": cell} if row in BAD else record for row, record in enumerate(made)]


def as_csv(records):
    return pd.DataFrame(records).to_csv(index=False)


def as_parquet(records):
    return pd.DataFrame(records).astype({"x": str}).to_parquet()


def output(ran):
    assert ran.code == 0, ran.err
    return pd.read_json(io.BytesIO(ran.out), lines=True) if ran.out[:1] == b"{" else pd.read_csv(io.BytesIO(ran.out))


def rejected(table):
    return np.flatnonzero(table.status == "rejected").tolist()


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("written", [as_csv, as_json, as_parquet])
def test_a_failure_costs_only_its_record(rng, run, monkeypatch, written, stage):
    given = records(rng, STAGES[stage])
    # One that fails before it is learned leaves no trace.
    kept = [each for row, each in enumerate(given) if row not in BAD or stage not in ("parse", "process")]
    expected = output(run(written(kept), "--key", "pump"))
    inject(monkeypatch)
    table = output(ran := run(written(given), "--key", "pump"))
    assert rejected(table) == BAD
    assert table.reason[BAD].str.endswith(f"ZeroDivisionError: {stage}").all()
    assert table.score[BAD].isna().all()
    assert table.x[BAD].tolist() == [STAGES[stage]] * 3
    assert "512 in warm-up, 3 rejected" in ran.err
    np.testing.assert_array_equal(table.score.drop(BAD), expected.score.drop(BAD if len(kept) == ROWS else []))


@pytest.mark.parametrize("written", [as_csv, as_parquet])
def test_a_failure_to_render_is_survived_in_parquet_too(rng, run, monkeypatch, tmp_path, written):
    inject(monkeypatch)
    assert "3 rejected" in run(written(records(rng, STAGES["render"])), "--output", tmp_path / "o.parquet").err
    assert rejected(pd.read_parquet(tmp_path / "o.parquet")) == BAD


def test_failures_do_not_depend_on_batches_and_are_logged_once(rng, run, monkeypatch):
    given = records(rng, STAGES["process"])
    given[800]["x"], given[801]["x"], given[802]["x"] = STAGES["blame"], STAGES["page"], STAGES["parse"]
    inject(monkeypatch)
    isolation._report.cache_clear()
    whole = run(as_csv(given), "--key", "pump")
    assert whole.err.count("ZeroDivisionError at failures.py") == 1
    monkeypatch.setattr(csv_format, "MOST_ROWS", 7)
    assert run(as_csv(given), "--key", "pump").out == whole.out


def test_a_key_that_cannot_be_reviewed_starts_afresh_and_the_others_go_on(rng, run, monkeypatch):
    given = records(rng, 0.0)
    given[100]["x"] = 1.25
    expected = output(run(as_csv(given), "--key", "pump"))
    fail(monkeypatch, review, "infer_schema", "review", lambda _, rows, *rest: (rows == 1.25).any())
    table = output(run(as_csv(given), "--key", "pump"))
    assert table.status[::2].tolist() == ["warmup"] * 255 + ["rejected"] + ["warmup"] * 256 + ["scored"] * 88
    assert "starts afresh" in table.reason[510]
    np.testing.assert_array_equal(table.score[1::2], expected.score[1::2])


def test_an_incident_whose_details_cannot_be_written_is_still_announced(rng, run, monkeypatch, tmp_path):
    given = records(rng, 0.0)
    given[900:920] = [{"pump": "a", "x": 50.0, "y": 0.0}] * 20
    fail(monkeypatch, incident_lines, "rounded", "line", lambda *_: True)
    assert run(as_csv(given), "--incidents", tmp_path / "lines").code == 0
    line = json.loads((tmp_path / "lines").read_text().splitlines()[0])
    assert (line["event"], line["first_record"], line["columns"]) == ("opened", 900, [])


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_parquet_cell_that_is_not_utf8_is_rejected(rng, run, monkeypatch, tmp_path, suffix):
    notes = pa.array([b"\xff" if row in BAD else b"ok" for row in range(ROWS)]).view(pa.string())
    pq.write_table(pa.table({"x": rng.normal(size=ROWS), "note": notes}), file := io.BytesIO())
    monkeypatch.setattr(isolation, "FATAL", (InputError,))
    assert "3 rejected" in run(file.getvalue(), "--output", path := tmp_path / f"o.{suffix}").err
    assert path.read_bytes().count(b"UnicodeDecodeError") == 3


@pytest.mark.parametrize("error", [InputError("ours"), OSError("the disk"), MemoryError()])
def test_what_is_no_record_s_fault_is_raised(monkeypatch, error):
    def work(_):
        raise error

    monkeypatch.undo()
    with pytest.raises(type(error)):
        isolation.isolated(work, 4, lambda *_: pytest.fail("a record was blamed"))


@pytest.mark.parametrize("stamp", [-62135596800, -62135596800000, -9 * 10**10, -6795364578871345152])
def test_a_time_that_was_never_set_is_rejected_and_moves_no_clock(rng, run, tmp_path, stamp):
    seconds = np.arange(ROWS) * HOUR
    frame = pd.DataFrame({"time": int(MONDAY.timestamp()) + seconds, "x": noisy(rng, office(seconds))})
    frame.loc[[10, 11], "time"], frame.loc[BAD] = stamp, [stamp, 0]
    options = ["--timezone", "America/New_York", "--incidents", tmp_path / "lines"]
    table = output(run(frame.to_csv(index=False), *options))
    assert rejected(table) == BAD
    assert "never set" in table.reason[700]
    assert "silent" not in (tmp_path / "lines").read_text()
    np.testing.assert_array_equal(
        table.score.drop(BAD), output(run(frame.drop(BAD).to_csv(index=False), *options)).score
    )
