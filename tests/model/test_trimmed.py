import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from fomostream.model.kernels.table_evidence import to_points
from fomostream.model.scorer import Scorer, load_model
from fomostream.model.trimmed import TrimmedSample


def trimmed_sample(context):
    return TrimmedSample(Scorer(load_model(device="cpu"), context))


@pytest.mark.parametrize(("size", "k"), [(20, 2), (100, 7), (1000, 16)])
def test_the_k_distance_is_scikit_learn_s_and_no_row_is_its_own_neighbour(rng, size, k):
    context, queries = rng.lognormal(size=(size, 5)), rng.lognormal(size=(50, 5))
    sample = trimmed_sample(context)
    weights, references, _, places, _ = sample.references
    points = np.hstack(list(to_points(sample.marginals, queries)[..., :5] * weights[:, None, None]))
    search = NearestNeighbors(n_neighbors=k).fit(references)
    np.testing.assert_allclose(sample.distances(queries), search.kneighbors(points)[0][:, -1], rtol=1e-4)
    # A member's ranks leave itself out too, which moves it a little.
    own, expected = sample.distances(context[places >= 0]), search.kneighbors()[0][places[places >= 0], -1]
    assert np.median(own / expected) == pytest.approx(1, abs=0.05)


def test_a_group_of_more_than_k_outliers_is_trimmed_to_far_fewer(rng):
    # So few rows are all in the sample.
    references = trimmed_sample(np.r_[rng.normal(3, 0.05, (20, 4)), rng.normal(size=(236, 4))]).references
    assert np.count_nonzero(references.places[:20] >= 0) < references.k / 2 < 10


def test_batching_changes_no_bit(rng):
    sample, queries = trimmed_sample(rng.normal(size=(500, 5))), rng.normal(size=(203, 5))
    assert sample.logits(queries).tolist() == [sample.logits(row[None])[0] for row in queries]


@pytest.mark.parametrize("context", [[[1, 2]], [[1, 2], [3, 2]], [[1, 2]] * 300, [[1, 2]] * 299 + [[5, 2]]])
def test_a_degenerate_context_lowers_its_own_rows_and_raises_none(context):
    usual, far = trimmed_sample(np.array(context, float)).logits(np.array([[1, 2], [1e90, -1e90]]))
    assert usual < far - 1
    assert far <= 0
