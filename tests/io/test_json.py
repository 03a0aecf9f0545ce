import json

import numpy as np
import pytest

from tests.helpers import as_csv

VALUES = np.random.default_rng(0).normal(size=(300, 2)).round(3)
RECORDS = [{"c0": a, "c1": b} for a, b in VALUES.tolist()]


def lines(records=RECORDS, **style):
    return "".join(json.dumps(record, **style) + "\n" for record in records)


def outputs(ran):
    assert ran.code == 0, ran.err
    return [json.loads(line) for line in ran.out.splitlines()]


def scores(ran):
    return [output["score"] for output in outputs(ran) if output["status"] == "scored"]


FORMS = {
    "plain": lines(),
    "compact": lines(separators=(",", ":")),
    "byte-order mark and CRLF": "\ufeff" + lines().replace("\n", "\r\n"),
    "blank lines and spaces": "\n" + lines().replace("\n", " \n\n  "),
    "changing order": lines([dict(reversed(r.items())) if index % 3 else r for index, r in enumerate(RECORDS)]),
    "numbers as text": lines([{name: str(value) for name, value in record.items()} for record in RECORDS]),
    "nested": lines([{"motor": {"a": a, "b": {"c": b}}} for a, b in VALUES.tolist()]),
    "arrays": lines([{"axes": row} for row in VALUES.tolist()]),
    "nulls and NaN": lines([record | {"x": None, "y": float("nan"), "z": {}} for record in RECORDS]),
    "a log line first": "starting up\n" + lines(),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_each_way_of_writing_json_lines_gives_the_scores_of_csv(run, content):
    assert scores(run(content)) == run(as_csv(VALUES)).scores()


def test_a_record_keeps_its_own_bytes_and_gains_typed_fields(run):
    own = '{"c0": 1.10, "c1": 99e0, "note": "caf\\u00e9 \\ud83d", "big": 123456789012345678901234567890'
    ran = run(lines() + own + "}")
    assert ran.out.splitlines()[-1].startswith(own.encode())
    first, *_, last = outputs(ran)
    assert first == RECORDS[0] | {"status": "warmup", "score": None, "p_value": None, "is_outlier": None, "reason": ""}
    assert last["is_outlier"] is True
    assert last["reason"].startswith("c1=99 (expected ")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"c0": 1,', "it is not JSON"),
        ("[1, 2]", "it is an array, not a JSON object"),
        ("42", "it is a number"),
        ('{"a":' * 50 + "1" + "}" * 50, "nested more than 32"),
        ("[" * 100_000, "nested more than 32"),
        (json.dumps({"wide": list(range(5000))}), "limit of 4,096 columns"),
        (json.dumps({"long": "x" * 2_000_000}), "over the limit"),
    ],
    ids=["cut short", "array", "number", "deep", "very deep", "wide", "huge"],
)
def test_a_bad_line_is_rejected_with_its_number_and_the_rest_go_on(run, line, cause):
    ran = run(lines(RECORDS[:100]) + line + "\n" + lines(RECORDS[100:]))
    rejected = outputs(ran)[100]
    assert rejected["reason"].startswith("line 101: ")
    assert cause in rejected["reason"]
    assert rejected["raw"][:500] == line[:500] if "raw" in rejected else json.loads(line).items() <= rejected.items()
    assert scores(ran) == scores(run(lines()))


@pytest.mark.parametrize(
    "content",
    [json.dumps(RECORDS), json.dumps(RECORDS, indent=2), lines(indent=2)],
    ids=["array", "pretty array", "pretty objects"],
)
def test_a_json_document_is_refused_with_a_remedy(run, content):
    assert "jq -c" in run(content).err


def test_our_fields_take_a_prefix_where_the_record_has_their_names(run):
    last = outputs(run(lines([record | {"status": "ok"} for record in RECORDS])))[-1]
    assert (last["status"], last["fomo_status"], "score" in last) == ("ok", "scored", False)


def test_a_nested_field_is_blamed_and_can_be_ignored_by_its_dotted_name(run):
    content = lines([{"motor": {"heat": a}, "load": b} for a, b in [*VALUES.tolist(), (50, 0)]])
    assert outputs(run(content))[-1]["reason"].startswith("motor.heat=50")
    assert outputs(run(content, "--ignore", "motor"))[-1]["is_outlier"] is False
