import numpy as np
import pytest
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


@pytest.mark.parametrize("labels", [[1, 0], [2] * 10, [1] * 10])
def test_bad_labels_are_refused(rng, labels):
    with pytest.raises(ValueError, match="label"):
        FoMoOutlierDetector().fit(rng.normal(size=(10, 2)), labels=labels)
