"""Clean CSV is read by Arrow, and any other a row at a time. Nothing may show which it was."""

import os
import random
import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import pytest

from fomostream.errors import InputError
from fomostream.io import csv_clean, csv_format
from fomostream.io.csv_format import CsvFormat
from fomostream.io.csv_layout import CsvOptions, Layout
from fomostream.io.lines import CutShort, LineReader, Oversized
from fomostream.io.source import TextSource
from fomostream.schema.cells import Records
from fomostream.state.dialect import Dialect
from fomostream.stream.batch import Batch
from fomostream.stream.results import Results

ODD_CELLS = [
    *("", " ", "\t", "NA", "N/A", "NaN", "nan", "-nan", "nan(1)", "null", "NULL", "None", "-", "?", "true", "ERR"),
    *("inf", "-Infinity", "1e999", "1e-999", "1e101", "-1e200", "1e100", "5e-324", "-0", "+1", "+-1", "1.", ".5", "."),
    *("1e", "1E+2", "1d2", "0x10", "1_000", "007", "9007199254740993", "1" * 400, " 1.5", "1.5 ", "1\t", "\xa01"),
    *(
        "1,5",
        "1,234",
        "1.234",
        "1.234.567",
        "1 234",
        "12 ms",
        "5%",
        "$3",
        "\u0661\u0662",
        "\u22121",
        "é",
        "\udcff",
        "\0",
    ),
    *("Total", "sum", "# note", " #note", "#17", "//a", "; a", "\ufeff1", '"', '"a b"', "a\x0bb", "a\x85", "k" * 1001),
    *("2025-02-03", "2025-02-30 10:00:00", " 2025-02-03T10:00:00", "2025-02-03T10:00:00+01:00", "03/04/2025", "10:00"),
]
STAMPS = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%dT%H:%M:%S+05:30", "%d/%m/%Y %H:%M"]
KINDS = [
    lambda draw, _: f"{draw.gauss(0, 50):.4f}",
    lambda draw, _: f"{draw.uniform(1, 99):.3f}",
    lambda draw, _: f"{draw.gauss(0, 50):.2f}".replace(".", ","),
    lambda draw, _: repr(draw.gauss(0, 1) * 10.0 ** draw.randint(-320, 99)),
    lambda draw, _: str(draw.randrange(10 ** draw.randint(1, 25))),
    lambda draw, _: draw.choice(["a", "b", "b ", "pump.7", "7", "7.0", ""]),
    lambda draw, _: draw.choice(["", "NA", "1", "2.5"]),
    *(lambda _, row, form=form: f"{datetime(2025, 2, 3) + timedelta(hours=row):{form}}" for form in STAMPS),
]


def drawn_table(draw):
    """A layout, a key and batches of lines, in which little is odd, so that each oddity is met alone."""
    delimiter, newline = draw.choice(",,,;;\t| "), draw.choice(["\n", "\n", "\r\n"])
    header = draw.sample(["a", "b", "pump", "time", "0", "1"], draw.randint(1, 4))
    kinds, batches = draw.choices(KINDS, k=len(header)), []
    for start in range(0, 240, 40):
        rows = [[kind(draw, row).replace(delimiter, "") for kind in kinds] for row in range(start, start + 40)]
        for _ in range(draw.choice([0, 1, 1, 2])):
            draw.choice([rows[0], *rows[::8]])[draw.randrange(len(header))] = draw.choice(ODD_CELLS)
        lines = [(delimiter.join(row) + newline).encode(errors="surrogateescape") for row in rows]
        if draw.random() < 0.3:
            odd = [header, header[::-1], [], [""] * len(header), [" "] * len(header), [*rows[0], ""], rows[0][1:]]
            whole = [(delimiter.join(row) + newline).encode(errors="surrogateescape") for row in odd]
            bare = lines[1].rstrip(b"\r\n")
            others = [bare + b"\r", bare + b"\n", bare + b"\r\n", Oversized(bare), CutShort(bare)]
            lines[draw.choice([0, 20, 39])] = draw.choice([line for line in whole + others if line])
        batches.append(lines)
    key = ",".join(draw.sample(header, draw.randint(0, min(len(header), 3)))) or None
    return Layout(delimiter, header, range(1)), (delimiter.join(header) + newline).encode(), key, batches


def outcomes(layout, head, key, batches):
    form, found = CsvFormat(layout, [head], dialect := Dialect(), key), []
    try:
        for lines in batches:
            for parsed in form.parse(lines):
                (names, values, labels), keys, rejected, *_ = parsed.batch
                assert values.flags.c_contiguous
                found += [names, values.shape, values.tobytes(), labels, keys, rejected, list(parsed.line_numbers)]
                found += [form.render(parsed, Results.blank(len(values))), vars(dialect).copy()]
    except InputError as error:
        found.append(str(error))
    return found


@pytest.mark.slow
def test_arrow_gives_the_same_bits_as_the_general_path(monkeypatch):
    parse_clean, taken = CsvFormat._parse_clean, []

    def counted(form, lines):
        taken.append((parsed := parse_clean(form, lines)) is not None)
        return parsed

    monkeypatch.setattr(csv_format, "MANY_LINES", 1)
    monkeypatch.setattr(csv_clean, "MEMO_CHARACTERS", 3000)
    for seed in range(600):
        table = drawn_table(random.Random(seed))
        monkeypatch.setattr(CsvFormat, "_parse_clean", lambda *_: None)
        expected = outcomes(*table)
        monkeypatch.setattr(CsvFormat, "_parse_clean", counted)
        assert outcomes(*table) == expected, seed
    assert 0.4 < np.mean(taken) < 0.9


def test_a_file_comes_in_large_batches(tmp_path):
    (tmp_path / "in.csv").write_text("a,b\n" + "".join(f"{row % 97}.25,{row % 89}.5\n" for row in range(200_000)))
    with (tmp_path / "in.csv").open("rb") as file:
        batches = TextSource(file, CsvOptions()).batches(None, Dialect(), set())
        sizes = [len(item[1].originals) for item in batches if item]
    assert sum(sizes) == 200_000
    assert 16_000 <= max(sizes) <= 2**15


def test_a_lone_line_does_not_wait_for_a_batch():
    reading, writing = os.pipe()
    batches = iter(LineReader(reading))
    os.write(writing, b"1.5,2.5,3.5\n")
    assert next(filter(None, batches)) == [b"1.5,2.5,3.5\n"]
    os.close(writing)
    assert not any(batches)
    os.close(reading)


def test_help_does_not_import_arrow():
    command = [sys.executable, "-X", "importtime", "-m", "fomostream", "run", "--help"]
    assert "pyarrow" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize(("size", "keys"), [(0, 1), (1, 1), (3, 2), (2000, 300), (140_000, 10**6)])
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_groups_hold_each_key_s_rows_in_order_of_arrival(rng, size, keys, share):
    keys = [f"k{key}" for key in rng.integers(keys, size=size).tolist()]
    rejected, expected = dict.fromkeys(np.flatnonzero(rng.random(size) < share).tolist(), ""), {}
    for row, key in enumerate(keys):
        if row not in rejected:
            expected.setdefault(key, []).append(row)
    groups = Batch(Records((), np.empty((size, 0)), {}), keys, rejected).groups()
    assert [(key, rows.tolist()) for key, rows in groups.items()] == list(expected.items())
