"""Any records, in any batches, and a restart anywhere."""

import json
import re
import tempfile
import time
import tracemalloc
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import fomostream
from fomostream.cli import main
from fomostream.io import lines as line_reader
from fomostream.io.csv_layout import SAMPLE_LINES, CsvOptions
from fomostream.io.lines import MAX_RECORD_BYTES
from fomostream.io.source import open_source
from fomostream.state.dialect import Dialect
from tests.helpers import as_csv, as_json

ROWS, HUGE = 400, "9" * (MAX_RECORD_BYTES + 1)
ODD_JSON = [
    *('{"a": 1,', "[1]", "null", "\0\udcff", "a word", "{}", '{"pump": 1}', '{"pump": null, "a": 1}'),
    *('{"pump": 1.0, "a": 1e300, "b": "ERR"}', '{"pump": 1, "a": 0, "status": "ok"}', f'{{"pump": {2**70}, "a": 1}}'),
    json.dumps({"pump": 1, "wide": [0] * 4000}),
    json.dumps({"pump": 0, "wider": [0] * 5000}),
    json.dumps({"pump": 0, "n" * 2000: 1}),
    json.dumps({"pump": "k" * 2000, "a": 1}),
    json.dumps({"pump": 0, "a": HUGE}),
]
ODD_CSV = ["1;2", "1;2;3;4", ";;", ";1;2", "1,0;1e300;ERR", "0;;", "0;1.500;2.5", "\0\udcff", f"0;{HUGE};1"]


def test_what_is_parsed_ahead_is_not_in_the_dialect_until_it_is_handed_on(tmp_path):
    (path := tmp_path / "in.csv").write_text("a;b\n" + "1;2\n" * 300 + "1,5;2\n" * 300)
    with path.open("rb") as file, patch.object(line_reader, "READ_BYTES", 400):
        rows = 0
        for item in open_source(file, CsvOptions()).batches(None, dialect := Dialect(), set()):
            time.sleep(0.02)
            rows += len(item[1].line_numbers) if item else 0
            assert dialect.decimal == ("," if rows > 300 else None)
    assert rows == 600


def run_in_parts(parts, read_bytes):
    """The records and the incidents that come out, less the line numbers, which are each part's own."""
    with tempfile.TemporaryDirectory() as name, patch.object(line_reader, "READ_BYTES", read_bytes):
        file, incidents, outputs = Path(name, "input"), Path(name, "incidents"), []
        options = ["--key", "pump", "--warmup", "20", "--context-size", "100", "--adapt-after", "60"]
        for part in parts:
            file.write_text("\n".join(part) + "\n", errors="surrogateescape")
            arguments = ["run", str(file), "--state", name, "--incidents", str(incidents), *options]
            ran = CliRunner().invoke(main, arguments, catch_exceptions=False)
            assert ran.exit_code == 0, ran.stderr
            outputs += [re.sub(rb"line \d+: ", b"", line) for line in ran.stdout_bytes.splitlines()]
        return [line for line in outputs if not line.startswith(b"pump;")], incidents.read_text()


@pytest.mark.slow
@settings(max_examples=16)
@given(st.data(), st.booleans(), st.lists(st.integers(2, ROWS - 1), max_size=4, unique=True), st.integers(500, 20_000))
def test_each_record_gets_one_output_and_the_same_results_through_any_restarts(data, is_json, cuts, read_bytes):
    values = np.random.default_rng(0).normal(1500, 30, (ROWS, 2)).round()
    values[300:330, 0] += 500
    if is_json:
        header, lines = (
            [],
            as_json({"pump": row % 2, "a": a, "b": b} for row, (a, b) in enumerate(values.tolist())).splitlines(),
        )
    else:
        # Only the first row shows that the points group thousands.
        header, lines = (
            ["pump;a;b"],
            [f"{row % 2};{a:,.0f};{b:,.0f}".replace(",", ".") for row, (a, b) in enumerate(values)],
        )
        lines[0] += ",5"
    odd = st.tuples(st.sampled_from(ODD_JSON if is_json else ODD_CSV), st.sampled_from([1, 1, 1, 50]))
    for row, (line, times) in data.draw(
        st.dictionaries(st.integers(2, ROWS - 51) | st.sampled_from([*cuts, 2]), odd, max_size=8)
    ).items():
        # Most of a file's first lines must have the header's shape, or its layout is in doubt, which is an error.
        floods = len(line) < 100 and (is_json or row >= SAMPLE_LINES or line.count(";") == 2)
        count = min(times if floods else 1, ROWS - row)
        lines[row : row + count] = [line] * count
    whole = run_in_parts([header + lines], 2**20)
    assert len(whole[0]) == ROWS
    assert (
        run_in_parts([header + lines[start:stop] for start, stop in pairwise([0, *sorted(cuts), ROWS])], read_bytes)
        == whole
    )


@pytest.mark.parametrize(("first", "options"), [("c0,c1", []), (None, []), ("10,20", ["--header"])])
@pytest.mark.parametrize("repeated", [False, True])
def test_a_resumed_input_needs_neither_the_header_nor_the_flags_again(run, rng, tmp_path, first, options, repeated):
    header, (_, *rows), state = (
        [first] * bool(first),
        as_csv(rng.normal(size=(400, 2))).splitlines(),
        tmp_path / "state",
    )
    rows[300] = "error," + rows[300].split(",")[1]
    run("\n".join(header + rows[:300]), "--state", state, *options)
    resumed = run("\n".join(header * repeated + rows[300:]), "--state", state)
    assert resumed.rows() == run("\n".join(header + rows), *options).rows()[300:]


def test_a_resumed_input_may_begin_with_a_damaged_row(run, tmp_path):
    run("a,b\n" + "1,2\n" * 10, "--state", tmp_path)
    assert [row["status"] for row in run("a,b\n\0\0\0\n1,2\n", "--state", tmp_path).rows()] == ["rejected", "warmup"]


def test_a_cell_in_doubt_does_not_stop_a_stream(run):
    rows = run("a,b\n" + "1,2\n" * 100 + '"1,234",2\n1,2\n').rows()
    assert [row["status"] for row in rows[-2:]] == ["rejected", "warmup"]
    assert "Pass --decimal" in rows[-2]["reason"]


@pytest.mark.parametrize(
    ("spellings", "keys"),
    [([7, 7.0, "7", "7.00"], 1), ([2**64, 2**64 + 1, -(2**70), 1 - 2**70], 4), ([7, "07", "1.1", "1.10", "7.000"], 5)],
)
def test_keys_are_the_same_on_every_way_in(run, rng, tmp_path, spellings, keys):
    frame = pd.DataFrame(
        {"id": pd.Series(spellings * 400, dtype=object), "heat": rng.normal(size=400 * len(spellings))}
    )
    frame.loc[len(frame) - 60 :, "heat"] += 50
    found = []
    for content in (frame.to_csv(index=False), as_json(frame.to_dict("records"))):
        ran = run(content, "--key", "id", "--incidents", file := tmp_path / f"{len(found)}.jsonl")
        assert ran.out.count(b"warmup") == 256 * keys
        found.append([json.loads(line)["key"] for line in file.read_text().splitlines() if "opened" in line])
    assert found[0] == found[1] == fomostream.incidents(frame, key="id")["key"].tolist()
    assert len({key["id"] for key in found[0]}) == keys


@pytest.mark.parametrize("options", [[], ["--columns", "a,b"]])
@pytest.mark.parametrize("place", [0, 5, 5000])
def test_a_wide_record_costs_little_memory_and_changes_no_other_column(run, rng, place, options):
    records = [{"a": a, "b": b} for a, b in rng.normal(size=(7000, 2)).tolist()]
    plain, odd = as_json(records), {"wide": [0] * 4000}
    content = as_json([*records[:place], records[place] | odd, *records[place + 1 :], {"n" * 50_000: [0] * 50_000}])
    expected = run(plain, *options).out.splitlines()[-1]
    tracemalloc.start()
    *_, last, refused = run(content, *options).out.splitlines()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (last, b"over the limit of 1,000 characters" in refused, peak < 100e6) == (expected, True, True)


def test_many_columns_that_come_late_and_stay_are_scored(run, rng):
    records = [
        {"a": row[0]} if index < 400 else {"a": row[0], "new": row[1:]}
        for index, row in enumerate(rng.normal(size=(1300, 101)).tolist())
    ]
    records[-1]["new"][77] = 40
    assert json.loads(run(as_json(records)).out.splitlines()[-1])["reason"].startswith("new.77=40")
