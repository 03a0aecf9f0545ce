import pytest

from fomostream.io.key_labels import RESERVED, key_labels
from fomostream.schema.keys import spell_labels


def test_a_key_of_one_column_is_one_label_and_no_key_is_none():
    assert key_labels("service", "cart") == {"service": "cart"}
    assert key_labels("Pump no.", "x" * 300) == {"Pump_no_": "x" * 200}
    assert key_labels(None, "") == key_labels("series", "{}") == {}


@pytest.mark.parametrize(
    "names",
    [
        {"job": "exported_job", "instance": "exported_instance", "alertname": "exported_alertname"},
        {"__name__": "exported___name__", "2nd": "exported_2nd", "": "exported_"},
        {"a b": "exported_a_b", "a-b": "exported_exported_a_b", "a_b": "a_b"},
        {"job": "exported_exported_job", "exported_job": "exported_job"},
        {"größe": "gr__e", "цех": "exported____", "ряд": "exported_exported____"},
    ],
)
def test_names_are_made_valid_and_stay_apart(names):
    labels = key_labels("series", spell_labels({given: f"of {given}" for given in names}))
    assert {text: name for name, text in labels.items()}.keys() == {f"of {given}" for given in names}
    assert labels.keys() == set(names.values())
    assert all(labels[name] == f"of {name}" for name in labels.keys() & names.keys())


def test_no_name_of_ours_can_be_taken():
    assert not key_labels("series", spell_labels(dict.fromkeys(RESERVED, "x"))).keys() & RESERVED
