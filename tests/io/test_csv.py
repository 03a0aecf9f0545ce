import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fomostream.io.csv_format import CsvFormat
from fomostream.io.csv_layout import Layout
from fomostream.state.dialect import Dialect
from fomostream.stream.results import Results
from tests.helpers import as_csv

HEADER = ["heat", "load", "mode"]
_rng = np.random.default_rng(0)
ROWS = [
    [f"{_rng.normal(20, 2):.2f}", f"{_rng.normal(1000, 90):.1f}", str(_rng.choice(["on", "off"]))] for _ in range(320)
]
ROWS[100][1] = ROWS[300][0] = ""


def table(rows=ROWS, header=HEADER, cell=lambda text: text, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(
        [*[header] * bool(header), *([cell(c) for c in row] for row in rows)]
    )
    return text.getvalue()


def grouped(cell):
    return f"{float(cell):,}" if cell[:1].isdigit() else cell


CLEAN = table()
FORMS = {
    "semicolons": (table(delimiter=";"), ";"),
    "tabs": (table(delimiter="\t"), "\t"),
    "pipes": (table(delimiter="|"), "|"),
    "decimal commas": (table(cell=lambda cell: cell.replace(".", ","), delimiter=";"), ";"),
    "quoted decimal commas": (table(cell=lambda cell: cell.replace(".", ",")), ","),
    "thousands": (table(cell=grouped), ","),
    "European thousands": (
        table(cell=lambda cell: grouped(cell).translate(str.maketrans(".,", ",.")), delimiter=";"),
        ";",
    ),
    "byte-order mark": ("\ufeff" + CLEAN, ","),
    "CRLF": (table(lineterminator="\r\n"), ","),
    "CR": (table(lineterminator="\r"), ","),
    "mixed line endings": (CLEAN.replace("on\n", "on\r\n"), ","),
    "no last newline": (CLEAN.rstrip(), ","),
    "all quoted": (table(quoting=csv.QUOTE_ALL), ","),
    "quoted line breaks": (table(cell=lambda cell: cell.replace("off", 'o\n"f,f')), ","),
    "blank rows": ("\n" + CLEAN.replace("on\n", "on\n\n  \n"), ","),
    "rows of empty cells": (CLEAN.replace("on\n", "on\n,,\n"), ","),
    "spaces": (CLEAN.replace(",", " , "), ","),
    **{word: (table(cell=lambda cell, word=word: cell or word), ",") for word in ["NA", "null", "#N/A", "NaN", "None"]},
    "title": ("Pump 7, north site\nExported 2024-01-01\n\n" + CLEAN, ","),
    "padded title": ("Pump 7,,\n,,\n" + CLEAN, ","),
    "separator hint": ("sep=;\n" + table(delimiter=";"), ";"),
    "units": (table([["C", "kg", ""], *ROWS]), ","),
    "no header": (table(header=None), ","),
    "numbered columns": (table(header=["0", "1", "2"]), ","),
    "unnamed index": (table([[str(index), *row] for index, row in enumerate(ROWS)], ["", *HEADER]), ","),
    "two columns of one name": (table(header=["a", "a", "mode"]), ","),
    "trailing delimiter": (CLEAN.replace("\n", ",\n"), ","),
    "trailing delimiter on rows only": (table([[*row, ""] for row in ROWS]), ","),
    "files joined by cat": (table(ROWS[:200]) + "\ufeff" + table(ROWS[200:]), ","),
    "Latin-1": (CLEAN.replace("heat", "heat °C").encode("latin-1"), ","),
}


@pytest.mark.parametrize(("content", "delimiter"), FORMS.values(), ids=FORMS)
def test_each_way_of_saving_a_table_gives_the_clean_file_s_scores(run, content, delimiter):
    assert run(content).scores(delimiter) == run(CLEAN).scores()


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ('a,b\n"1,234",2\n"1,250",3\n', ["--decimal", "."], "line 2: '1,234' could have a decimal comma"),
        ("level\n1,5\n2,5\n3,5\n", ["--delimiter", ";"], "if the commas are decimal"),
        ("Pump 7\n1,5\n2,5\n3,5\n", ["--no-header"], "line 1 has 1 cell"),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(run, content, flags, cause):
    refused = run(content)
    assert refused.code == 1
    assert cause in refused.err
    assert flags[0] in refused.err
    assert run(content, *flags).out.count(b"warmup") >= 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "load,heat,mode\n", "line 322 repeats the header in another order"),
        (as_csv(np.ones((2, 5000))), "5,000 columns are more than the limit of 4,096"),
        ("x" * 3_000_000, "over the limit"),
        ("note\n" + "".join(f"remark number {index}\n" for index in range(300)), "no column can be scored"),
    ],
    ids=["UTF-16", "reordered header", "too wide", "one endless line", "only prose"],
)
def test_what_cannot_be_read_is_refused_with_its_cause(run, content, cause):
    refused = run(content)
    assert refused.code == 1
    assert cause in refused.err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1,2", "it has 2 cells, and the header has 3"),
        ("1,2,on,extra", "it has 4 cells"),
        ('1,"2,on', "a quote is never closed"),
        ("9" * 3_000_000, "over the limit"),
    ],
    ids=["short", "long", "stray quote", "huge"],
)
@pytest.mark.parametrize("place", [1, 50, 315])
def test_a_malformed_row_is_rejected_with_its_line_and_the_rest_go_on(run, line, cause, place):
    lines = CLEAN.splitlines()
    ran = run("\n".join([*lines[:place], line, *lines[place:]]))
    rejected = ran.rows()[place - 1]
    assert rejected["reason"].startswith(f"line {place + 1}: ")
    assert cause in rejected["reason"]
    assert ",".join(rejected[name] for name in HEADER).startswith(line[:1000])
    assert ran.scores() == run(CLEAN).scores()


def test_our_text_cannot_start_a_formula_and_the_user_s_is_unchanged(run):
    rows = run(table([*ROWS, ["999", "1000", "on"]], ["=cmd()", "load", "mode"])).rows()
    assert rows[-1]["reason"].startswith("'=cmd()=999 (expected ")
    assert "=cmd()" in rows[-1]


def test_an_input_field_with_one_of_our_names_is_kept_and_used(run):
    row = run(table([*ROWS, ["999", "1000", "on"]], ["score", "load", "status"])).rows()[-1]
    assert list(row) == [
        "score",
        "load",
        "status",
        "fomo_status",
        "fomo_score",
        "fomo_p_value",
        "fomo_is_outlier",
        "fomo_reason",
    ]
    assert (row["score"], row["status"], row["fomo_reason"][:9]) == ("999", "on", "score=999")


def test_two_thousand_columns_are_scored(run, rng):
    values = rng.normal(size=(70, 2000)).round(2)
    values[-1, 1234] = 500
    assert run(as_csv(values), "--warmup", 60).rows()[-1]["reason"].startswith("c1234=500")


@pytest.mark.parametrize("content", ["", "\n\n", "a,b\n"])
def test_no_records_is_no_error(run, content):
    assert run(content).rows() == []


cells = st.text(st.sampled_from(list('a1 ,;"\n\r=é')), max_size=6).map(lambda text: f"x{text}")


@given(st.lists(st.lists(cells, min_size=2, max_size=2), min_size=1, max_size=8), st.integers(1, 5))
def test_cells_pass_through_unchanged_however_the_lines_arrive(rows, batch):
    head, *lines = table(rows, ["p", "q"], lineterminator="\r\n").encode().splitlines(keepends=True)
    form, out = CsvFormat(Layout(",", ["p", "q"], range(1)), [head], Dialect(), None), b""
    for start in range(0, len(lines), batch):
        (parsed,) = form.parse(lines[start : start + batch])
        out += form.render(parsed, Results.blank(len(parsed.originals)))
    assert [row[:2] for row in csv.reader(io.StringIO(out.decode(), newline=""))] == rows
