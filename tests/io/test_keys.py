import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fomostream
from fomostream.schema.keys import key_parts, spell_labels
from tests.helpers import as_json, times


@pytest.fixture
def long(rng):
    index = np.arange(2000)
    frame = pd.DataFrame(
        {
            "time": times(index // 4 * 60).astype(str),
            # Joined by a comma, the first two keys would be one.
            "host name": np.array(["a,b", "a", "a", '"'])[index % 4],
            "metric": np.array(["c", "b,c", "c", "c"])[index % 4],
            "value": rng.normal(50 * (index % 4), 1).round(2),
        }
    )
    frame.loc[1601:1700:4, "value"] += 30
    return frame


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        (["--key", "host name,metric"], {}),
        (["--key", "metric", "--key", "host name"], {}),
        ([], {"FOMOSTREAM_KEY": "host name, metric"}),
    ],
)
@pytest.mark.parametrize("is_json", [False, True])
def test_several_columns_make_one_key_which_an_incident_names(run, long, tmp_path, flags, env, is_json):
    text = as_json(long.to_dict("records")) if is_json else long.to_csv(index=False)
    ran = run(text, *flags, "--incidents", path := tmp_path / "incidents", env=env)
    assert ran.out.count(b"warmup") == 4 * 256
    assert "using time (the time), value\n" in ran.err
    opened = json.loads(path.read_text().splitlines()[0])
    assert opened["key"] == {"host name": "a", "metric": "b,c"}
    assert fomostream.incidents(long, key=["host name", "metric"]).id.tolist() == [opened["id"]]


@pytest.mark.parametrize(("flags", "keys"), [(["--key", "site, hall"], 3), (["--key", "site, hall,metric"], 4)])
def test_a_column_whose_name_holds_a_comma_is_one_column(run, long, flags, keys):
    frame = long.rename(columns={"host name": "site, hall"})
    for text in frame.to_csv(index=False), as_json(frame.to_dict("records")):
        assert run(text, *flags).out.count(b"warmup") == keys * 256


def test_a_record_that_lacks_a_part_of_its_key_is_rejected_and_a_wrong_name_is_an_error(run):
    for text in "a,b,x\n1,2,3\n1,,3\n", '{"a":1,"b":2,"x":3}\n{"a":1,"x":3}\n':
        assert b"it has no key b" in run(text, "--key", "a,b").out.splitlines()[-1]
        assert "--key names 'c', which is not a column" in run(text, "--key", "a,c").err


def test_a_config_file_may_list_the_key_s_columns(run, long, tmp_path):
    (config := tmp_path / "run.toml").write_text('key = ["host name", "metric"]')
    assert run(long.to_csv(index=False), "--config", config).out.count(b"warmup") == 4 * 256


@given(st.dictionaries(st.text(), st.text()))
def test_any_labels_can_be_read_back_from_their_key(labels):
    assert key_parts("a,b", spell_labels(labels)) == labels
