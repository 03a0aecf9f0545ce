import json
import pickle
import tomllib
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save

from fomostream.errors import InputError
from fomostream.model.checkpoint import DEFAULT_CHECKPOINT, HEADER_KEY, load_checkpoint
from fomostream.model.scorer import Scorer, load_model

ROOT = Path(__file__).parents[2]


def test_the_shipped_checkpoint_is_small_and_comes_from_the_default_recipe():
    with safe_open(DEFAULT_CHECKPOINT, "numpy") as file:
        recipe = json.loads(file.metadata()[HEADER_KEY])["recipe"]
    assert recipe == tomllib.loads((ROOT / "configs" / "default.toml").read_text())
    assert DEFAULT_CHECKPOINT.stat().st_size < 10e6


def test_a_checkpoint_of_format_1_scores_as_it_did():
    table = np.sin(np.arange(900.0) ** 2).reshape(300, 3)
    scores = Scorer(load_model(ROOT / "tests" / "fixtures" / "checkpoint-1.safetensors"), table[5:]).logits(
        2 * table[:5]
    )
    np.testing.assert_allclose(
        np.logaddexp(0, scores), json.loads((ROOT / "tests" / "fixtures" / "checkpoint-1.json").read_text()), atol=1e-3
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps({"weights": 1}), "cannot read"),
        (DEFAULT_CHECKPOINT.read_bytes()[:-10], "cannot read"),
        (save({"w": np.ones(1)}), "not a fomostream checkpoint"),
        (save({"w": np.ones(1)}, {HEADER_KEY: '{"format": 99}'}), "upgrade"),
    ],
    ids=["pickle", "cut short", "foreign", "newer"],
)
def test_a_bad_checkpoint_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load_checkpoint(tmp_path / "model")
