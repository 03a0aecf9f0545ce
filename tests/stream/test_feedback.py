import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fomostream import FoMoDetector
from fomostream.settings import Settings
from fomostream.sklearn import FoMoOutlierDetector
from fomostream.stream.verdicts import CAPACITY
from tests.helpers import Stream, as_csv, records, stream


def cluster(rng, columns, offset, count=100):
    return [dict(enumerate(row)) for row in rng.normal(size=(count, columns)) + offset * np.eye(columns)[0]]


def warmed(rng, columns):
    detector = FoMoDetector()
    detector.learn_many(rng.normal(size=(2000, columns)))
    return detector


@pytest.mark.parametrize("columns", [1, 4, 12])
def test_one_dismissed_alarm_quiets_its_like_and_no_others(rng, columns):
    detector, alarms = warmed(rng, columns), cluster(rng, columns, 10)
    assert all(map(detector.predict_one, alarms))
    detector.feedback_one(alarms[0], is_outlier=False)
    assert np.mean([detector.predict_one(x) for x in alarms]) < 0.1
    assert all(map(detector.predict_one, cluster(rng, columns, -10) + cluster(rng, columns, 40)))


def test_one_confirmed_fault_flags_its_like_that_the_context_had_learned(rng):
    context, faults = rng.normal(size=(2000, 4)), rng.normal(size=(100, 4)) + np.array([7, 0, 0, 0])
    context[:160, 0] += 7
    unaided, told = (FoMoOutlierDetector().fit(context, labels=[first] + [-1] * 1999) for first in (-1, 1))
    assert np.mean(unaided.predict(faults) == -1) < 0.3
    assert np.mean(told.predict(faults) == -1) > 0.9


def test_a_confirmed_fault_never_becomes_the_new_normal_but_another_change_does(rng):
    detector = warmed(rng, 4)
    detector.feedback_one(cluster(rng, 4, 8)[0], is_outlier=True)
    for offset, flagged in ((8, True), (-8, False)):
        detector.learn_many(rng.normal(size=(3000, 4)) + np.array([offset, 0, 0, 0]))
        assert np.mean([detector.predict_one(x) for x in cluster(rng, 4, offset)]) == pytest.approx(
            int(flagged), abs=0.05
        )
    assert np.mean([detector.predict_one(x) for x in cluster(rng, 4, 8)]) > 0.95


def test_the_later_of_two_verdicts_stands(rng):
    detector, x = warmed(rng, 3), {0: 0.1, 1: 0.2, 2: 0.3}
    for verdict in (True, False, True):
        detector.feedback_one(x, verdict)
        assert detector.predict_one(x) == verdict


def test_p_values_stay_calibrated_with_faults_that_overlap_the_normal(rng):
    values, verdicts = rng.normal(size=(20_000, 5)), np.full(20_000, -1)
    values[300:3000:50] += 1.5
    verdicts[300:3000:50], verdicts[301:3000:50] = 1, 0
    assert 0.004 < np.mean(Stream(Settings()).process(records(values), verdicts).p_values[3000:] <= 0.01) < 0.02


def test_the_store_of_verdicts_is_bounded(rng):
    engine = Stream(Settings(context_size=300))
    engine.process(records(rng.normal(size=(3000, 2))), np.zeros(3000))
    assert CAPACITY <= len(engine.key.verdicts.rows) <= 1.25 * CAPACITY + 1


def test_the_feedback_column_is_no_feature_and_counts_after_its_record(rng, run):
    values = rng.normal(size=(600, 2))
    values[[400, 401], 0] = 12
    header, *lines = as_csv(values).splitlines()
    verdicts = {400: "normal", 500: "maybe"}
    text = "\n".join([f"{header},verdict", *(f"{line},{verdicts.get(row, '')}" for row, line in enumerate(lines))])
    rows = run(text, "--feedback-column", "verdict").rows()
    np.testing.assert_allclose(
        [float(row["score"]) for row in rows[256:401]], stream(values).scores[256:401], rtol=1e-5
    )
    assert (rows[400]["is_outlier"], rows[401]["is_outlier"]) == ("1", "0")
    assert rows[500]["reason"] == "line 502: verdict is 'maybe', not 1, 0 or empty"


def test_labels_help_on_a_contaminated_table_and_unknown_ones_change_nothing(rng):
    is_outlier = rng.random(4000) < 0.08
    table = rng.normal(size=(4000, 8)) + 1.2 * is_outlier[:, None] * (np.arange(8) < 4)

    def scores(labels):
        return -FoMoOutlierDetector().fit(table[:2000], labels=labels).score_samples(table[2000:])

    labels = np.where(np.arange(2000) < 150, is_outlier[:2000], -1)
    assert roc_auc_score(is_outlier[2000:], scores(labels)) > roc_auc_score(is_outlier[2000:], scores(None)) + 0.08
    np.testing.assert_array_equal(scores(np.full(2000, -1)), scores(None))
