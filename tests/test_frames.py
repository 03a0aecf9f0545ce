import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import preprocessing

import fomostream
from fomostream import FoMoDetector
from fomostream.sklearn import FoMoOutlierDetector
from tests.helpers import times


@pytest.fixture
def frame(rng):
    return pd.DataFrame({"time": times(np.arange(600) * 60), "heat": rng.normal(size=600), "mode": ["on", "off"] * 300})


def test_score_gives_what_the_command_line_gives_and_keeps_the_frame(run, frame):
    frame.index, frame.loc[3, "heat"] = np.arange(600)[::-1] // 2, 30
    frame["pump"] = ["p1"] * 599 + [None]
    before, scored = frame.copy(), fomostream.score(frame, key="pump", time="time", alpha=0.05)
    piped = run(frame.to_csv(index=False), "--key", "pump", "--alpha", 0.05)
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(scored[list(frame)], before)
    assert scored.score.dropna().tolist() == pytest.approx(piped.scores(), rel=1e-4)
    assert scored.status.tolist() == [row["status"] for row in piped.rows()]
    assert scored[scored.is_outlier].reason.tolist() == [r["reason"] for r in piped.rows() if r["is_outlier"] == "1"]


def test_score_s_fields_never_replace_the_user_s(frame):
    scored = fomostream.score(frame.rename(columns={"heat": "score"}))
    assert scored.score.tolist() == frame.heat.tolist()
    assert scored.fomo_score.notna().sum() == 600 - 256


def test_a_short_frame_warns_and_a_context_stands_in_for_the_warm_up(frame):
    with pytest.warns(UserWarning, match="within the warm-up"):
        fomostream.score(frame[500:])
    assert set(fomostream.score(frame[500:], context=frame[:500]).status) == {"scored"}


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_an_empty_frame_gets_the_fields_and_no_incidents(frame, convert):
    assert fomostream.score(convert(frame[:0])).shape == (0, 8)
    assert fomostream.incidents(convert(frame[:0])).shape == (0, 14)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda frame: fomostream.score(frame, key="pmp"), "'pmp', which is not a column"),
        (lambda frame: fomostream.score(frame, aplha=0.1), "'aplha' is not one of the options"),
        (lambda frame: fomostream.score(frame, bands=True), "names of columns, .* not True"),
        (lambda frame: fomostream.score(pl.from_pandas(frame).lazy()), "collect it first"),
        (lambda frame: fomostream.score(frame.heat.to_numpy()), "not 1-D"),
    ],
)
def test_a_wrong_call_names_its_cause(frame, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(frame)


def test_the_river_face_reads_polars_by_its_names(frame):
    by_pandas, by_polars = FoMoDetector(), FoMoDetector()
    by_pandas.learn_many(frame=frame[:500])
    by_polars.learn_many(pl.from_pandas(frame[:500]))
    scores = by_polars.score_many(pl.from_pandas(frame[500:]).select("mode", "heat", "time"))
    assert isinstance(scores, pl.Series)
    assert scores.to_list() == by_pandas.score_many(frame=frame[500:]).tolist()
    assert next(iter(by_polars.explain_one({"heat": 40, "mode": "on"}))) == "heat"


def test_score_many_in_warm_up_gives_zeros_and_points_to_score(frame):
    with pytest.warns(UserWarning, match=r"fomostream\.score"):
        assert not FoMoDetector().score_many(frame).any()


def test_a_river_pipeline_learns_in_batches(rng):
    model = preprocessing.StandardScaler() | FoMoDetector()
    model.learn_many(pd.DataFrame(rng.normal(size=(600, 2)), columns=["a", "b"]))
    assert model.score_one({"a": 9, "b": 0}) > model.score_one({"a": 0, "b": 0}) > 0


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, lambda frame: frame.astype({"mode": "category"})])
def test_the_scikit_learn_face_takes_text_and_categories(rng, convert):
    modes = rng.choice(["run", "idle"], 600)
    known = pd.DataFrame({"mode": modes, "rpm": rng.normal(np.where(modes == "run", 1500, 400), 10)})
    new = pd.DataFrame({"mode": ["idle", "idle", "wash"], "rpm": [400.0, 1500, 400]})
    detector = FoMoOutlierDetector().fit(convert(known))
    assert detector.predict(convert(new)).tolist() == [1, -1, -1]
    with pytest.raises(ValueError, match="feature names"):
        detector.predict(convert(new[["rpm", "mode"]]))


def test_columns_that_arrow_cannot_hold_are_scored(frame):
    odd = frame.assign(heat=pd.arrays.SparseArray(frame.heat), month=frame.time.dt.to_period("M"), root=1j)
    assert fomostream.score(odd).score.notna().sum() == 600 - 256
