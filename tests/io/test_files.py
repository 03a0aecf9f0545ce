import gzip
import io
import json
import subprocess
import sys
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from click.testing import CliRunner

import fomostream
from fomostream.cli import main
from fomostream.io import parquet_source
from tests.helpers import FOMOSTREAM, as_json, times

ROWS = 1400


@pytest.fixture
def frame(rng):
    index = np.arange(ROWS)
    frame = pd.DataFrame(
        {
            "time": times(index // 2 * 60).tz_localize("UTC").tz_convert("Asia/Kolkata"),
            "pump": np.array([7, 8])[index % 2],
            "heat": rng.normal(55, 2, ROWS).round(2),
            "starts": pd.array(rng.poisson(20, ROWS), "Int64"),
            "open": rng.random(ROWS) < 0.5,
            "mode": pd.Categorical(rng.choice(["run", "idle"], ROWS)),
        }
    )
    frame.loc[100:900:90, ["heat", "starts"]] = None
    frame.loc[1201:1260:2, "heat"] += 20
    return frame


def as_parquet(table):
    pq.write_table(table, file := io.BytesIO(), row_group_size=500)
    return file.getvalue()


def json_lines(frame):
    return frame.assign(time=frame.time.astype(str)).to_json(orient="records", lines=True)


FILES = {
    "CSV": lambda frame: frame.to_csv(index=False),
    "gzip": lambda frame: gzip.compress(frame.to_csv(index=False).encode()),
    "JSON Lines": json_lines,
    "zstd": lambda frame: zstandard.compress(json_lines(frame).encode()),
    "Parquet": lambda frame: as_parquet(pa.table(frame)),
}


@pytest.mark.parametrize("save", FILES.values(), ids=FILES)
def test_every_kind_of_file_gives_the_results_of_a_frame(run, frame, tmp_path, save):
    path = tmp_path / "out.parquet"
    assert run(save(frame), "--key", "pump", "--output", path)[:2] == (0, b"")
    scored, expected = pd.read_parquet(path), fomostream.score(frame, key="pump")
    assert expected.is_outlier[1201:1260:2].all()
    assert list(scored) == list(expected)
    np.testing.assert_allclose(scored.score, expected.score, rtol=1e-4)
    assert (scored.reason.tolist(), scored.status.tolist()) == (expected.reason.tolist(), expected.status.tolist())


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, lambda frame: frame.set_index(["pump", "time"])])
def test_every_kind_of_frame_gives_the_same_results_and_keeps_its_kind(frame, convert):
    scored, expected = fomostream.score(own := convert(frame), key="pump"), fomostream.score(frame, key="pump")
    assert type(scored) is type(own)
    np.testing.assert_allclose(scored["score"].to_numpy(), expected.score, rtol=1e-4)
    assert list(fomostream.incidents(own, key="pump")["id"].to_numpy()) == list(fomostream.incidents(frame, "pump").id)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.csv", pd.read_csv),
        ("out.csv.gz", pd.read_csv),
        ("out.csv.zst", pd.read_csv),
        ("out.jsonl", lambda path: pd.read_json(path, lines=True)),
        ("out.parquet", pd.read_parquet),
    ],
)
def test_parquet_comes_out_as_the_output_s_name_says_and_a_report_reads_it(run, frame, tmp_path, name, read):
    path = tmp_path / name
    assert run(FILES["Parquet"](frame), "--key", "pump", "--output", path).code == 0
    np.testing.assert_allclose(read(path).score, fomostream.score(frame, key="pump").score, rtol=1e-4)
    result = CliRunner().invoke(main, ["report", str(path), "-o", str(page := tmp_path / "page.html")])
    assert result.exit_code == 0, result.output
    assert "8: heat" in page.read_text()


def test_parquet_keeps_its_types_and_values(run, rng, tmp_path):
    table = pa.table(
        {
            "at": pa.array(10**18 + 10**9 * np.arange(300) + 1, pa.timestamp("ns", "Europe/Berlin")),
            "small": pa.array(rng.integers(0, 99, 300), pa.uint8()),
            "single": rng.normal(size=300).astype(np.float32),
            "price": [Decimal(int(each)) / 100 for each in rng.integers(100, 999, 300)],
            "day": [date(2025, 1, 1)] * 300,
            "took": [timedelta(milliseconds=int(each)) for each in rng.integers(100, 999, 300)],
            "motor": [{"axes": [each, None]} for each in [*rng.normal(size=299), 50]],
            "tags": pa.array([[("site", "north")]] * 300, pa.map_(pa.string(), pa.string())),
            "blob": [b"\xff"] * 300,
            "score": pa.nulls(300),
        }
    )
    path = tmp_path / "out.parquet"
    assert run(as_parquet(table), "--output", path).code == 0
    scored = pq.read_table(path)
    assert scored.select(table.column_names).equals(table)
    assert scored["fomo_reason"][-1].as_py().startswith("motor.axes.0=50 ")
    last = json.loads(run(as_parquet(table)).out.splitlines()[-1])
    assert (last["motor"], last["tags"], last["fomo_is_outlier"]) == ({"axes": [50, None]}, {"site": "north"}, True)


@pytest.mark.slow
def test_a_csv_column_gets_the_type_that_holds_all_of_its_cells(run, tmp_path):
    text = "n;late;code;broken;at;on;size\n" + "1;2;007;1,5;2025-01-01T00:00:00Z;true;1.234,5\n" * 40_000
    text += "NA;2,5;12;ERR;;false;\n1;2\n"
    path = tmp_path / "out.parquet"
    assert run(text, "--warmup", 10**6, "--output", path).code == 0
    table = pq.read_table(path)
    types = ["int64", "double", "string", "string", "timestamp[us, tz=UTC]", "bool", "double"]
    assert list(map(str, table.schema.types[:7])) == types
    first, late, short = table.take([0, 40_000, 40_001]).to_pylist()
    assert (first["code"], first["size"], late["n"], late["late"], late["broken"]) == ("007", 1234.5, None, 2.5, "ERR")
    assert short["status"] == "rejected"


@pytest.mark.slow
def test_a_json_field_gets_the_type_that_holds_all_of_its_values(run, tmp_path):
    records = [{"n": 1, "mixed": 1, "id": 2**60, "motor": {"rpm": 1}, "blank": {}}] * 30_000
    records.append({"n": 1.5, "mixed": "one", "id": 0.5, "motor": {"heat": 2.5}, "new": [1]})
    text = as_json(records) + "oops\n"
    path = tmp_path / "out.parquet"
    assert run(text, "--warmup", 10**6, "--output", path).code == 0
    first, last, bad = pq.read_table(path).take([0, 30_000, 30_001]).to_pylist()
    assert (first["n"], first["mixed"], first["id"], first["blank"], first["new"]) == (1, "1", str(2**60), "{}", None)
    assert (last["n"], last["mixed"], last["motor"], last["new"]) == (1.5, "one", {"rpm": None, "heat": 2.5}, [1])
    assert (bad["raw"], bad["status"]) == ("oops", "rejected")


@pytest.mark.parametrize("content", ["", "a,b\n", as_parquet(pa.table({"a": pa.array([], pa.float64())}))])
def test_no_records_make_an_empty_parquet_file(run, tmp_path, content):
    path = tmp_path / "out.parquet"
    assert run(content, "--output", path).code == 0
    assert pq.read_table(path).to_pydict()["score"] == []


@pytest.mark.parametrize("kind", ["gzip", "zstd", "Parquet"])
def test_a_file_that_is_cut_short_is_an_error(run, frame, kind):
    refused = run(FILES[kind](frame)[:-30])
    assert refused.code == 1
    assert "cannot read the input" in refused.err


def test_a_pipe_may_be_compressed_but_cannot_be_parquet(run, frame):
    piped = subprocess.run([*FOMOSTREAM, "run"], input=FILES["gzip"](frame), capture_output=True)
    assert piped.stdout == run(FILES["CSV"](frame)).out
    assert "give the file's name" in run(gzip.compress(FILES["Parquet"](frame))).err


def test_a_resumed_run_appends_to_its_output_and_never_replaces_parquet(run, frame, tmp_path):
    def resume(part, state, name):
        return run(part.to_csv(index=False), "--state", tmp_path / state, "--output", tmp_path / name)

    for part, name in (frame[:600], "first.parquet"), (frame[600:], "second.parquet"):
        assert resume(part, "one", "out.csv.gz").code == resume(part, "other", name).code == 0
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()) == run(frame.to_csv(index=False)).out
    assert "give a new name" in resume(frame, "other", "second.parquet").err
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "second.parquet").score, fomostream.score(frame).score[600:])


@pytest.mark.parametrize("flag", ["--output", "--incidents"])
def test_the_input_is_never_overwritten(run, tmp_path, flag):
    assert "would overwrite" in run("a\n1\n", flag, tmp_path / "input").err
    with (tmp_path / "input").open() as stdin:
        assert subprocess.run([*FOMOSTREAM, "run", flag, stdin.name], stdin=stdin, capture_output=True).returncode == 2
    assert (tmp_path / "input").read_text() == "a\n1\n"


def test_a_plain_run_imports_nothing_that_other_inputs_need():
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import fomostream.__main__"
    done = subprocess.run([sys.executable, "-c", code, "run"], input="a,b\n1,x\n", capture_output=True, text=True)
    assert "1,x,warmup" in done.stdout
    assert {"pyarrow", "pandas", "narwhals", "requests", "fastavro", "pint"}.isdisjoint(done.stdout.split())


@pytest.mark.parametrize(
    "shape",
    [lambda notes: notes, pa.StringArray.dictionary_encode, lambda notes: pa.StructArray.from_arrays([notes], ["in"])],
    ids=["plain", "categories", "nested"],
)
def test_parquet_batches_are_bounded_in_bytes_however_well_the_file_packs_them(shape):
    notes = shape(pa.array(["short"] * 1000 + ["y" * 50_000] * 1000))
    file = parquet_source.open_parquet(io.BytesIO(as_parquet(pa.table({"note": notes}))))
    sizes = [[len(str(cell)) for cell in table["note"].to_pylist()] for table in parquet_source.tables_of(file)]
    assert sum(map(len, sizes)) == 2000
    assert max(map(sum, sizes)) < 1.5 * parquet_source.MOST_BYTES


def test_a_cell_that_a_number_would_change_stays_text_in_parquet(run, tmp_path):
    path, texts = tmp_path / "out.parquet", ["12345678901234567.89", "1e999", "1e-999", "1e" + "9" * 30]
    floats = ["0.10000000000000001", "1.000000000000000056e-01", "0.30000000000000004", "2.50E3"]
    for cells, words in (["+4917", "NA", *texts], ["+1.5"]), (texts, []):
        row = {f"c{index}": cell for index, cell in enumerate(cells + floats + words)}
        as_object = "{" + ",".join(f'"{name}":{cell}' for name, cell in row.items()) + "}\n"
        content = pd.DataFrame([row]).to_csv(index=False) if words else as_object
        assert run(content, "--state", tmp_path / str(len(row)), "--output", path).code == 0
        (out,) = pq.read_table(path, columns=list(row)).to_pylist()
        assert list(out.values()) == [*cells, *map(float, floats + words)]


FAR = {
    "9999-12-31T23:59:59.000Z": pa.array([253402300799_000, 0], pa.timestamp("ms", "Europe/Berlin")),
    "0001-01-01T00:00:00.000Z": pa.array([-62135596800_000, 0], pa.timestamp("ms", "America/New_York")),
    "294247-01-10T04:00:54.775807": pa.array([2**63 - 1, 0], pa.timestamp("us")),
    "5881580-07-11": pa.array([2**31 - 1, 0], pa.date32()),
    2**62 / 1000: pa.array([2**62, 0], pa.duration("ms")),
}


@pytest.mark.parametrize("written", FAR)
def test_a_time_beyond_python_s_range_is_read_from_every_table_and_kept(run, rng, tmp_path, written):
    far = FAR[written].take([0, 1, None] * 100)
    table = pa.table({"x": rng.normal(size=300), "until": far, "in": pa.ListArray.from_arrays(range(301), far)})
    expected = fomostream.score(table)["score"].to_numpy()
    if pa.types.is_timestamp(far.type):
        flat = table.drop_columns("in")
        np.testing.assert_array_equal(expected, fomostream.score(flat.to_pandas()).score)
    for frame in pl.from_arrow(table), table.to_pandas(types_mapper=pd.ArrowDtype):
        np.testing.assert_array_equal(expected, fomostream.score(frame)["score"].to_numpy())
    first = json.loads(run(as_parquet(table)).out.splitlines()[0])
    assert (first["until"], first["in"]) == (written, [written])
