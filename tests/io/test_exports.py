"""Files as dashboards, databases, loggers and spreadsheets export them."""

import io
import re
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fomostream
from fomostream.cli import main
from fomostream.io.csv_layout import CsvOptions
from fomostream.io.recognition import recognise
from fomostream.report.scored import read_scored
from fomostream.state.dialect import Dialect
from tests.helpers import as_json

COUNT, WARMUP = 90, ("--warmup", 60)
_rng = np.random.default_rng(0)
TIMES = [f"2025-02-03 {minute // 60:02}:{minute % 60:02}:00" for minute in range(COUNT)]
A, B = _rng.normal(950, 60, COUNT).round().astype(int).tolist(), _rng.normal(50, 3, COUNT).round(1).tolist()
A[80] = 1900
SUMS = {"a": sum(A), "b": round(sum(B), 1), "mean_a": round(np.mean(A), 1), "mean_b": round(np.mean(B), 2)}


def body(form="{t},{a},{b}", rows=slice(None)):
    lines = [form.format(t=t, a=a, b=b, n=n) + "\n" for n, (t, a, b) in enumerate(zip(TIMES, A, B, strict=True), 1)]
    return "".join(lines[rows])


def repeated(form, count):
    return "".join(form.format(n=n, commas=", so" * (n % 5)) + "\n" for n in range(count))


def parse(content, size=None, dialect=None, **options):
    """The records' names and cells, and the other rows' causes, when the lines come so many at a time."""
    lines = content.encode().splitlines(keepends=True)
    form, lines = recognise(lines, CsvOptions(**options), None, dialect or Dialect(), set(), ended=True)
    size = size or len(lines)
    parts = [part.batch for at in range(0, len(lines), size) for part in form.parse(lines[at : at + size])]
    cells = np.concatenate([np.delete(part.records.values, list(part.rejected), 0) for part in parts])
    return form.names, cells, [cause for part in parts for _, cause in sorted(part.rejected.items())]


CLEAN = "time,a,b\n" + body()
INFLUX = (
    "#group,false,false,false,false,false\n#datatype,string,long,dateTime:RFC3339,double,double\n"
    "#default,_result,,,,\n,result,table,time,a,b\n"
)
TOA5 = '"TOA5","North","CR1000","4711","CR1000.Std.32","CPU:met.CR1","5123","Min"\n"time","RECORD","a","b"\n'
TOA5 += '"TS","RN","ms","Deg C"\n"","","Avg","Smp"\n'
LABVIEW = (
    "LabVIEW Measurement\t\nWriter_Version\t2\nSeparator\tTab\nDate\t2025/02/03\n***End_of_Header***\t\n\t\n"
    "Channels\t2\t\t\nSamples\t90\t90\t\nY_Unit_Label\tVolts\tVolts\t\nDelta_X\t1.0\t1.0\t\n***End_of_Header***\t\t\t\n"
)
UNITS, COMMENT, TOTALS = "it reads as units or a second header", "it is a comment", "it reads as a totals row"
FOOTER, FIRST, REST = "it reads as a footer", slice(40), slice(40, None)
# Each holds the clean file's columns under their own names. After it come the causes for its other rows.
EXPORTS = {
    "InfluxDB": (INFLUX + body(",,0,{t},{a},{b}"), []),
    "InfluxDB, two tables": (
        INFLUX + body(",,0,{t},{a},{b}", FIRST) + "\n" + INFLUX + body(",,1,{t},{a},{b}", REST),
        [COMMENT] * 3,
    ),
    **{f"300 lines of {m}": (repeated(m + " note {n}{commas}", 300) + CLEAN, []) for m in ("#", "//", ";")},
    **{f"{m} with no space": (repeated(m + "note{n},x,{n}", 100) + CLEAN, []) for m in ("#", "//", ";")},
    "comments as wide as the table": (repeated("# station,{n},north", 100) + CLEAN, []),
    "a quote in a comment": ('# a 5" pipe,"north\n' + CLEAN, []),
    "comments saved by a spreadsheet": ('"# NOAA, GML",,\n# station 7,,\n#,,\n' + CLEAN, []),
    "prose": (repeated("Remark number {n}{commas}", 300) + CLEAN, []),
    "settings": ("Model,MSO44\nRecord Length,90\nSample Interval,1e-6\n" + CLEAN, []),
    "more settings than rows": ("Model,MSO44\n" + repeated("Setting {n},{n}", 200) + "\n" + CLEAN, []),
    "padded settings": ("Model,MSO44,\n" + repeated("Setting {n},{n},", 70) + ",,\n" + CLEAN, []),
    "settings for each channel": ("Source,CH1,CH2\nProbe,10,10\nCoupling,DC,AC\n" + CLEAN, []),
    "a table about the site": ("latitude,longitude,elevation,zone\n52.5,13.4,38,GMT\n\n" + CLEAN, []),
    "LabVIEW": (LABVIEW + "time\ta\tb\tComment\n" + body("{t}\t{a}\t{b}"), []),
    "USGS": (
        repeated("# note {n}{commas}\n#", 40) + "agency\ttime\ta\tb\n5s\t20d\t14n\t14n\n" + body("USGS\t{t}\t{a}\t{b}"),
        [UNITS],
    ),
    "TOA5": (TOA5 + body('"{t}",{n},{a},{b}'), [UNITS] * 2),
    "TOA5 as wide as its first line": (
        TOA5.replace(',"CR1000.Std.32","CPU:met.CR1","5123","Min"', "") + body('"{t}",{n},{a},{b}'),
        [UNITS] * 2,
    ),
    "TOA5 joined by cat": (
        TOA5 + body('"{t}",{n},{a},{b}', FIRST) + TOA5 + body('"{t}",{n},{a},{b}', REST),
        [UNITS, UNITS, "it has 8 cells, and the header has 4", UNITS, UNITS],
    ),
    "HOBO": ('"Plot Title: 4711"\n"#","time","a","b","Stopped (LGR S/N: 4711)"\n' + body("{n},{t},{a},{b},"), []),
    "HOBO with short rows": (
        '"#","time","a","b","Stopped (LGR S/N: 4711)"\n'
        + body("{n},{t},{a},{b},Logged", slice(1))
        + body("{n},{t},{a},{b}", slice(1, None)),
        [],
    ),
    "pandas, named index": (",a,b\n,mean,max\ntime,,\n" + body(), [UNITS] * 2),
    "write.table": ('"time" "a" "b"\n' + body('"{n}" "{t}" {a} {b}'), []),
    "write.table with commas": ('"time","a","b"\n' + body('"{n}","{t}",{a},{b}'), []),
    "write.table with no quotes": ("time\ta\tb\n" + body("{n}\t{t}\t{a}\t{b}"), []),
    "write.table with names": ("time\ta\tb\n" + body("gene{n}\t{t}\t{a}\t{b}"), []),
    "write.csv": ('"","time","a","b"\n' + body('"{n}",{t},{a},{b}'), []),
    "write.csv2": ('"";"time";"a";"b"\n' + body('"{n}";{t};{a};{b}').replace(".", ","), []),
    "comments among the rows": (
        "time,a,b\n" + body(rows=FIRST) + '# a 5" pipe\n// set to,1,2\n#2025-02-03 00:40:00,1,2\n' + body(rows=REST),
        [COMMENT] * 3,
    ),
    "footers": (CLEAN + "\nExported by Ann,,\nRows,90,\n# end\n", [FOOTER, FOOTER, COMMENT]),
    "mostly damaged at first": (
        "time,a,b\n" + "1,2\n" * 200 + body(),
        ["it has 2 cells, and the header has 3"] * 200,
    ),
    **{
        f"{label or 'unlabelled'} row": (CLEAN + "{},{a},{b}\n".format(label, **SUMS), [TOTALS])
        for label in ("Total", "Grand Total", "Summe", "Jumlah", "")
    },
    "means in any language": (CLEAN + "Keskiarvo,{mean_a},{mean_b}\n".format(**SUMS), [TOTALS]),
    "statistics": (CLEAN + "Average,950,50\nMax,1900,57\n", [TOTALS] * 2),
}


@pytest.mark.parametrize("size", [None, 1, 7])
@pytest.mark.parametrize(("content", "causes"), EXPORTS.values(), ids=EXPORTS)
def test_an_export_gives_the_clean_file_s_records_in_batches_of_any_size(content, causes, size):
    names, cells, rejected = parse(content, size)
    np.testing.assert_array_equal(cells[:, [names.index(name) for name in ("time", "a", "b")]], parse(CLEAN)[1])
    assert rejected == causes


def duration(milliseconds):
    return f"{milliseconds / 1000} s" if milliseconds >= 1000 else f"{milliseconds} ms"


DASHBOARD = pd.DataFrame({"time": TIMES, "a": list(map(duration, A)), "b": [f"{b}%" for b in B]})
IN_SECONDS = DASHBOARD.assign(a=np.divide(A, 1000), b=B)


@pytest.mark.parametrize(
    "content",
    [
        "sep=,\n" + DASHBOARD.to_csv(index=False),
        DASHBOARD.to_csv(index=False).replace(" ms", "ms").replace(" s", "s"),
        DASHBOARD.to_csv(index=False, sep=";").replace(".", ",").replace("%", "\xa0%"),
        DASHBOARD.assign(a=[f"{a * 1000:,} µs" for a in A], b=[f"${b}" for b in B]).to_csv(index=False),
        DASHBOARD.assign(
            a=[f"{a * 1000:,} µs".replace(",", ".") for a in A], b=[f"{b} €".replace(".", ",") for b in B]
        ).to_csv(index=False, sep=";"),
    ],
    ids=["Grafana", "no spaces", "decimal commas", "thousands", "European thousands"],
)
@pytest.mark.parametrize("size", [None, 1])
def test_cells_with_units_are_the_clean_file_s_numbers(content, size):
    np.testing.assert_array_equal(parse(content, size)[1], parse(IN_SECONDS.to_csv(index=False))[1])


def test_cells_with_units_score_the_same_by_every_way_in(run):
    clean, ran = run(IN_SECONDS.to_csv(index=False), *WARMUP), run(DASHBOARD.to_csv(index=False), *WARMUP)
    assert ran.scores() == clean.scores()
    assert (ran.rows()[80]["a"], ran.rows()[80]["reason"][:19]) == ("1.9 s", "a=1.9 (expected 0.9")
    lines = run(as_json(DASHBOARD.to_dict("records")), *WARMUP).out
    for scored in (pd.read_json(io.BytesIO(lines), lines=True), fomostream.score(DASHBOARD, warmup=60)):
        np.testing.assert_allclose(scored["score"].dropna(), clean.scores(), rtol=1e-4)


def test_units_that_a_spreadsheet_saved_for_windows_are_read_by_a_run_and_by_the_report(run, tmp_path):
    ran = run(("time,a,b\n" + body("{t},{a},{b} °C")).encode("cp1252"), *WARMUP)
    (path := tmp_path / "scored.csv").write_bytes(ran.out)
    assert (ran.scores(), next(read_scored(path)).cells(["b"])[:, 0].tolist()) == (run(CLEAN, *WARMUP).scores(), B)


def test_a_doubtful_number_with_a_unit_asks_for_the_decimal_mark(run):
    assert "'1,234 ms' could have a decimal comma" in run('a,b\n"1,234 ms",2\n').err
    assert parse('a,b\n"1,234 ms",2\n', decimal=",")[1].tolist() == [[0.001234, 2]]
    assert parse('a,b\n"$1,234",2\n')[1].tolist() == [[1234, 2]]


def test_names_that_look_like_quantities_stay_a_category(run):
    names = ["2A", "2B", "5G", "12h"]
    ran = run("a,shift\n" + "".join(f"{a},{names[n % 4]}\n" for n, a in enumerate(A)) + "950,8h\n", *WARMUP)
    assert "shift (category)" in ran.err
    assert ran.rows()[-1]["reason"].startswith("shift=8h")


@pytest.mark.parametrize(
    ("name", "delimiter"),
    [("InfluxDB", ","), ("write.table with commas", ","), ("write.table", " "), ("LabVIEW", "\t"), ("footers", ",")],
)
def test_the_output_has_the_clean_file_s_scores_and_pandas_and_the_report_read_it(run, tmp_path, name, delimiter):
    content, causes = EXPORTS[name]
    content += "# the end\n"
    (path := tmp_path / "scored.csv").write_bytes(run(content, *WARMUP, "--columns", "a,b").out)
    frame = pd.read_csv(path, sep=delimiter)
    assert frame["score"].dropna().tolist() == pytest.approx(run(CLEAN, *WARMUP).scores())
    assert frame["b"][:COUNT].astype(float).tolist() == B
    assert (frame["status"] == "rejected").sum() == len(causes) + 1
    assert next(read_scored(path)).cells(["a"])[:COUNT, 0].tolist() == A
    assert CliRunner().invoke(main, ["report", str(path), "-o", str(tmp_path / "page.html")]).exit_code == 0


@pytest.mark.parametrize("index_name", [None, "time"])
def test_columns_of_several_levels_are_named_by_all_of_them(index_name):
    frame = pd.DataFrame({("a", "min"): A, ("a", "max"): A, ("b", "min"): B}, pd.Index(TIMES, name=index_name))
    names, cells, _ = parse(frame.to_csv())
    assert (names, len(cells)) == ([index_name or "", "a.min", "a.max", "b"], COUNT)


@pytest.mark.parametrize(
    ("head", "form", "names"),
    [
        ("# made by savetxt\n# a,b\n", "{a},{b}", ["# a", "b"]),
        ("#time,a\n#s,V\n", "{n},{a}", ["#time", "a"]),
        ("25%,75%\n", "{a},{b}", ["25%", "75%"]),
        ("time,10,20\n", "{t},{a},{b}", ["time", "10", "20"]),
        ("host,2024,load\n", "pump,{a},{b}", ["host", "2024", "load"]),
        ("Model,MSO44\nPoints,90\nUnits,V\nLabel,\nTIME,CH1\n", "{n},{a}", ["TIME", "CH1"]),
        ("Site,North\nHeight,120\n\nhost,load\n", "pump,{a}", ["host", "load"]),
        ("Site,North,\nHeight,120,\nhost,a,b\n", "pump,{a},{b}", ["host", "a", "b"]),
        ("Logger,X1,v2\nPlace,52.1,4.3\nhost,a,b\n", "pump,{a},{b}", ["host", "a", "b"]),
        ("Site,North\nOperator,Ann\ndepth,load\n", "{a},{b}", ["depth", "load"]),
        ("Calibration\n0.5,1.5,2.5\nx,a,b\n", "{n},{a},{b}", ["x", "a", "b"]),
        ("x-axis,1,2\nsecond,Volt,Volt\n", "{n},{a},{b}", ["x-axis", "1", "2"]),
        (",a,a\n,1,2\n", "{t},{a},{b}", ["", "a.1", "a.2"]),
        ("Pump 7, north\nSaved, by Ann\nn;a\n", "{n};{a},5", ["n", "a"]),
        ('"x"\n', '"{n}",{a}', ["", "x"]),
        ('"x"\n', '"{n}" {a}', ["", "x"]),
        ('"note" "a"\n', '"{n}" "x, y" {a}', ["", "note", "a"]),
        ('"t","a"\n', '"{t}",{a},', ["t", "a"]),
        ("a b\n", "{a}   {b}", ["a", "b"]),
        ("heat\n", "{b} °C", ["heat"]),
        ("ticket,a\n", "#{n},{a}", ["ticket", "a"]),
        ("share,a\n", "//server/disk{n},{a}", ["share", "a"]),
        ("b,a\n", "#N/A,{a}", ["b", "a"]),
        (";a;b\n", ";{a};{b}", ["", "a", "b"]),
    ],
)
def test_the_header_is_found_and_every_row_under_it_is_a_record(head, form, names):
    found, cells, _ = parse(head + body(form))
    assert (found, len(cells)) == (names, COUNT)


@pytest.mark.parametrize(
    "rows",
    [
        body("x{n},{a}", FIRST) + "\nx0,ERR\n" + body("x{n},{a}", slice(41, None)),
        body("x{n},y{n}", FIRST) + body("x{n},{a}", REST),
        body("{a},x|{n}"),
    ],
    ids=["an outage under a gap", "numbers that come late", "pipes in a cell"],
)
def test_records_are_not_taken_for_a_preamble(rows):
    names, cells, _ = parse("p,q\n" + rows)
    assert (names, len(cells)) == (["p", "q"], COUNT)


def test_a_header_that_is_one_short_for_no_clear_reason_is_refused(run):
    assert "if the first column has no name, begin the header with ','" in run("a,b\n" + body()).err


def test_a_file_of_comments_alone_is_refused(run):
    assert "the first 1,000 lines hold only comments" in run(repeated("# note {n}", 1100) + CLEAN).err


@pytest.mark.parametrize(("names", "form"), [("a,c", "{a},{b}"), ("a,b,c", "{a},{b},7")])
def test_a_table_with_other_columns_is_rejected_until_the_first_one_goes_on(names, form):
    other = "\n" + INFLUX.replace("a,b", names) + body(",,1,{t}," + form)
    content = INFLUX + body(",,0,{t},{a},{b}", slice(5)) + other + "\n" + INFLUX + body(",,2,{t},{a},{b}", slice(5))
    _, cells, causes = parse(content, 3)
    assert cells[:, 2].tolist() == [0] * 5 + [2] * 5
    assert sum("a table with other columns" in cause for cause in causes) == COUNT + 1


@pytest.mark.parametrize(
    ("head", "form", "last"),
    [
        ("host,a,b", "pump,{a},{b}", "Total,{a},{b}"),
        ("host,a,b", "pump,{a},{b}", "Jumlah,{a},{b}"),
        ("host,a,b", "pump,{a},{b}", ",{a},"),
        ("host,a,b", "pump,{a},{b}", "Average,{mean_a},{mean_b}"),
        ("host,a,b", "pump,{a} ms,{b}%", "Total,{a} ms,{mean_b}%"),
        ("n,a,b", "{n},{a},{b}", "Sum:,{a},{b}"),
        ("a,b", "{a},{b}", "{a},{b}"),
        ("epoch,host,a", "17385{n:05},pump,{a}", ",TOTAL,{a}"),
    ],
)
def test_a_totals_row_needs_no_column_of_times(head, form, last):
    _, cells, causes = parse(f"{head}\n{body(form)}{last.format(**SUMS)}\n")
    assert (len(cells), causes) == (COUNT, [TOTALS])


def test_text_under_a_gap_or_a_comment_s_mark_is_no_record_where_every_record_has_a_number():
    _, cells, causes = parse("n,a\n" + body("{n},{a}") + "#gain,5\n91,950\n\nRecords,91\nSaved,2025-02-03\n", 7)
    assert (len(cells), causes) == (COUNT + 1, [COMMENT, FOOTER, FOOTER])


def test_subtotals_are_left_out_of_the_grand_total():
    parts = [body("pump,{a}", rows) + f"Subtotal,{sum(A[rows])}\n" for rows in (FIRST, REST)]
    _, cells, causes = parse("host,a\n" + "".join(parts) + f",{sum(A)}\n")
    assert (len(cells), causes) == (COUNT, [TOTALS] * 3)


@pytest.mark.parametrize(
    "content",
    [
        *(
            "when,host,a\n"
            + body(
                "\n".join(f"{when},{host},{a}" for host, a in zip("wxyz", "1234", strict=True)) + f"\n{when},Total,10"
            )
            for when in ("{t}", "17385{n:05}", "{n}")
        ),
        "host,a\n" + body("pump,{a}\nfan,{b}\nvalve,{a}\nTotal,{a}"),
        "host,a\n" + body("pump,{a}") + "Total,960\n",
        CLEAN + ",960,51\n",
        CLEAN + "garbled,1200,40\n",
        CLEAN + "ERR,ERR,ERR\n",
        CLEAN + "2025-02-03 02:00:00,{a},{b}\n".format(**SUMS),
        "a\n" + "".join(f"{2**power}\n" for power in [0, *range(40)]),
        "a\n" + "".join(f"{step}\n" for step in _rng.choice([-1, 0, 0, 0, 1], 2000)),
        "errors\n" + "0\n" * 50 + "5\n" + "0\n" * 50 + "5\n",
    ],
    ids=range(12),
)
def test_a_device_called_total_and_an_ordinary_last_row_are_records(content):
    assert parse(content)[2] == []


@pytest.mark.parametrize("name", ["InfluxDB", "write.table", "write.table with commas", "LabVIEW", "300 lines of #"])
def test_a_live_stream_s_first_record_is_not_held_back(name):
    lines = EXPORTS[name][0].encode().splitlines(keepends=True)[: 1 - COUNT]
    form, rest = recognise(lines, CsvOptions(), None, Dialect(), set(), ended=False)
    (parsed,) = form.parse(rest)
    assert parsed.batch.records.values[:, form.names.index("a")].tolist() == A[:1]


@pytest.mark.parametrize("name", [name for name in EXPORTS if name != "a table about the site"])
def test_a_patient_reader_finds_the_same_columns_however_few_lines_have_come(name):
    lines = EXPORTS[name][0].encode().splitlines(keepends=True)
    counts = [*range(1, 16), *range(16, len(lines), 60), len(lines)]
    forms = (
        recognise(lines[:n], CsvOptions(), None, Dialect(), set(), n == len(lines), patient=True)[0] for n in counts
    )
    assert next(filter(None, forms)).names == parse(EXPORTS[name][0])[0]


@pytest.mark.parametrize("again", [False, True], ids=["rows alone", "with the header"])
@pytest.mark.parametrize(
    ("head", "form", "last"),
    [
        (INFLUX, ",,0,{t},{a} ms,{b}%", "# the end"),
        ('"host","a"\n', '"{n}","pump",{a}', '"91","",{a}'),
        (LABVIEW + "time\ta\tb\tComment\n", "{t}\t{a}\t{b}", "\t{a}\t{b}"),
        (",a,a\n,min,max\n", "{t},{a},{b}", ",{a},{b}"),
        ("Site,North\nHeight,120\n\nhost,a\n", "pump,{a}", "Total,{a}"),
    ],
    ids=["InfluxDB", "R", "LabVIEW", "pandas", "settings"],
)
def test_restarts_change_no_result(run, tmp_path, head, form, last, again):
    def records(content, *options):
        rows = run(content, *WARMUP, *options).rows("\t" if "\t" in form else ",")
        return [
            row | {"reason": re.sub(r"line \d+: ", "", row["reason"])} for row in rows if UNITS not in row["reason"]
        ]

    lines = (body(form) + last.format(**SUMS) + "\n").splitlines(keepends=True)
    parts = [head * (again or not start) + "".join(lines[start:stop]) for start, stop in pairwise([0, 30, 70, 91])]
    whole = records(head + "".join(lines))
    assert [row for part in parts for row in records(part, "--state", tmp_path / "state")] == whole
    assert [row["status"] for row in whole[-2:]] == ["scored", "rejected"]
