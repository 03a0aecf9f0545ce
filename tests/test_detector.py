import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from river import anomaly, base, checks, datasets, preprocessing

import fomostream
from fomostream import FoMoDetector
from fomostream.stream.single import Single
from tests.helpers import as_csv, autoregressive


def dicts(values):
    return [{f"c{index}": value for index, value in enumerate(row)} for row in values.tolist()]


def prequential(model, records):
    scores = []
    for x in records:
        scores.append(model.score_one(x))
        model.learn_one(x)
    return scores


@pytest.mark.slow
def test_river_s_estimator_checks(monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)
    assert isinstance(FoMoDetector(), base.AnomalyDetector)
    checks.check_estimator(FoMoDetector())


def test_python_and_the_command_line_give_the_same_scores_and_flags(rng, run):
    values = autoregressive(rng, 2500, 3)
    values[1200:] += 8
    detector, scores, flags = FoMoDetector(), [], []
    for x in dicts(values):
        scores.append(detector.score_one(x))
        flags.append(detector.predict_one(x))
        detector.learn_one(x)
    rows = run(as_csv(values)).rows()
    np.testing.assert_allclose(scores, [float(row["score"] or 0) for row in rows], rtol=1e-5)
    assert flags == [row["is_outlier"] == "1" for row in rows]


def test_many_at_once_is_one_at_a_time(rng):
    values = autoregressive(rng, 1030, 3)
    frame, one, many = pd.DataFrame(dicts(values)), FoMoDetector(), FoMoDetector()
    expected = prequential(one, dicts(values))[1000:]
    many.learn_many(frame[:1000])
    pd.testing.assert_series_equal(many.score_many(frame[1000:]), pd.Series(expected, frame.index[1000:]))


def test_scoring_and_explaining_do_not_learn(rng):
    records, plain, asked = dicts(autoregressive(rng, 700, 2)), FoMoDetector(), FoMoDetector()
    for x in records:
        plain.learn_one(x)
        asked.score_one(x)
        asked.score_one({"c0": 99, "other": "text"})
        asked.explain_one(x)
        asked.learn_one(x)
    assert pickle.dumps(plain) == pickle.dumps(asked)


def test_score_then_learn_costs_one_inference_unless_the_record_changed(rng, monkeypatch):
    detector, calls, assess = FoMoDetector(), [], Single.score
    detector.learn_many(rng.normal(size=(300, 2)))
    monkeypatch.setattr(Single, "score", lambda *given: calls.append(given) or assess(*given))
    x = {0: 0.1, 1: float("nan")}
    detector.score_one(x)
    detector.learn_one(x)
    assert len(calls) == 1
    detector.score_one(x)
    x[0] = 5.0
    detector.learn_one(x)
    assert len(calls) == 3


def test_a_larger_change_to_a_constant_scores_higher():
    detector = FoMoDetector()
    detector.learn_many(np.tile([5, 10, 2], (1000, 1)))
    usual, near, far = (detector.score_one({0: 5, 1: 10, 2: value}) for value in (2, 3, 300))
    assert 0 <= usual < near < far


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda detector: pickle.loads(pickle.dumps(detector))])
def test_a_copy_carries_on_as_the_original_does(rng, duplicate):
    records, detector = dicts(autoregressive(rng, 1000, 2)), FoMoDetector(alpha=0.05)
    prequential(detector, records[:500])
    twin = duplicate(detector)
    assert prequential(twin, records[500:]) == prequential(detector, records[500:])
    assert (detector.clone().alpha, detector.clone().score_one(records[0])) == (0.05, 0.0)


def test_it_works_in_a_pipeline_under_a_quantile_filter(rng):
    model = preprocessing.StandardScaler() | anomaly.QuantileFilter(
        FoMoDetector(), q=0.99, protect_anomaly_detector=False
    )
    prequential(model, dicts(rng.normal(size=(1000, 2))))
    usual, fault = (model["QuantileFilter"].classify(model.score_one({"c0": value, "c1": 0})) for value in (0, 15))
    assert (usual, fault) == (False, True)


def test_a_feature_that_appears_comes_to_count_and_one_that_vanishes_is_let_go(rng):
    detector = FoMoDetector(context_size=500, adapt_after=100)
    prequential(detector, [{"kept": a, "old": b} for a, b in rng.normal(size=(600, 2))])
    assert detector.predict_one({"kept": 0})
    prequential(detector, [{"kept": a, "new": b} for a, b in rng.normal(size=(1500, 2))])
    assert not detector.predict_one({"kept": 0, "new": 0})
    assert detector.predict_one({"kept": 0, "new": 12})


def test_blame_is_in_shares_under_the_user_s_own_names(rng):
    detector = FoMoDetector()
    assert detector.explain_one({7: 1}) == {}
    prequential(detector, [{7: a, "motor": {"heat": b}} for a, b in rng.normal(size=(400, 2))])
    shares = detector.explain_one({7: 0, "motor": {"heat": 9}})
    assert list(shares) == ["motor.heat", 7]
    assert sum(shares.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    "bad", [{"alpha": 0}, {"context_size": 5001}, {"warmup": 1.5}, {"temporal": "on"}, {"device": "tpu"}]
)
def test_a_bad_parameter_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        FoMoDetector(**bad)


def test_a_record_alone_scores_as_in_a_batch_through_reviews_and_questions(rng):
    frame = pd.DataFrame(rng.normal(size=(8000, 3)), columns=list("abc")).assign(time=1.7e9 + np.arange(8000))
    frame["mode"] = rng.choice(["idle", "busy"], 8000)
    frame.loc[3000, "a"], frame.loc[3500, "b"], frame.loc[7700, "mode"] = np.nan, -1e200, "new"
    detector, scores = FoMoDetector(), []
    for index, x in enumerate(frame.to_dict("records")):
        if index % 97 == 0:
            detector.score_one(x | {"a": 50})
            detector.score_many(frame[:3000]) if index == 4850 else detector.explain_one(x)
        scores.append(detector.score_one(x))
        detector.learn_one(x)
    assert scores == fomostream.score(frame)["score"].fillna(0).tolist()


def test_threads_may_share_a_detector(rng):
    detector, asked = FoMoDetector(), [dict(enumerate(row)) for row in rng.normal(size=(2000, 2))]
    detector.learn_many(rng.normal(size=(300, 2)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(detector.score_one, asked)) == list(map(detector.score_one, asked))


def test_a_detector_is_whole_after_an_interrupt(rng, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    (first, second), detectors = rng.normal(size=(2, 300, 2)), [FoMoDetector(), FoMoDetector()]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("fomostream.stream.review._schedule", interrupt)
        detectors[0].learn_many(first)
    detectors[1].learn_many(first[:256])
    np.testing.assert_array_equal(*(detector.score_many(second) for detector in detectors))
