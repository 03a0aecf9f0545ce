import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from fomostream.sklearn import FoMoOutlierDetector


@parametrize_with_checks([FoMoOutlierDetector()])
def test_scikit_learn_s_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("alpha", [0.01, 0.1])
def test_new_normal_rows_are_flagged_at_alpha_even_if_the_context_came_sorted(rng, alpha):
    context = rng.normal(size=(8000, 4))
    detector = FoMoOutlierDetector(alpha=alpha).fit(context[np.argsort(context[:, 0])])
    assert np.mean(detector.predict(rng.normal(size=(10_000, 4))) == -1) == pytest.approx(alpha, rel=0.5)


def auroc(context, normal, outliers):
    scores = -FoMoOutlierDetector().fit(context).score_samples(np.r_[normal, outliers])
    return roc_auc_score(np.arange(len(scores)) >= len(normal), scores)


@pytest.mark.parametrize("spread", [0.05, 0.3])
def test_outliers_in_the_context_do_not_vouch_for_more_of_their_kind(rng, spread):
    normal, outliers = rng.normal(size=(2400, 3)), rng.normal(2.5, spread, (300, 3))
    assert auroc(np.r_[normal[:1900], outliers[:100]], normal[1900:], outliers[100:]) > 0.93


def test_a_rare_mode_of_the_context_still_scores_below_a_new_one(rng):
    rare, new = rng.normal([5, 5, 0], 0.5, (300, 3)), rng.normal([5, -5, 0], 0.5, (200, 3))
    assert auroc(np.r_[rng.normal(size=(1900, 3)), rare[:100]], rare[100:], new) > 0.99


@pytest.mark.parametrize("labels", [[1, 0], [2] * 10, [1] * 10])
def test_bad_labels_are_refused(rng, labels):
    with pytest.raises(ValueError, match="label"):
        FoMoOutlierDetector().fit(rng.normal(size=(10, 2)), labels=labels)


def test_a_dismissed_alarm_leaves_the_context_s_outliers_discounted(rng):
    normal, outliers = rng.normal(size=(2400, 3)), rng.normal(2.5, 0.3, (300, 3))
    labels = np.r_[0, np.full(1999, -1)]
    detector = FoMoOutlierDetector().fit(np.r_[normal[:1900], outliers[:100]], labels=labels)
    assert np.median(detector.score_samples(outliers[100:])) < np.quantile(detector.score_samples(normal[1900:]), 0.1)
