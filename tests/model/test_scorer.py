import multiprocessing

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors

from fomostream.errors import InputError
from fomostream.evidence import Row
from fomostream.model.geometry import fit_geometry
from fomostream.model.kernels.table_evidence import describe, neighbours, place
from fomostream.model.scorer import Scorer, has_cuda, load_model


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_cuda_without_a_gpu_is_an_error():
    with pytest.raises(InputError, match="no GPU"):
        load_model(device="cuda")


def test_the_search_finds_the_neighbours_that_scikit_learn_does(rng):
    geometry, new = fit_geometry(rng.normal(size=(1234, 7))), np.full(100, -1)
    points, _ = place(geometry.marginals, rng.normal(size=(100, 7)), new, False)
    found = neighbours(geometry.neighbourhood, points, new)
    points = points[..., :7]
    for metric, context in enumerate(geometry.neighbourhood.points):
        expected, _ = NearestNeighbors(n_neighbors=16).fit(context).kneighbors(points[metric])
        np.testing.assert_allclose(
            np.linalg.norm(points[metric][:, None] - context[found[metric]], axis=2), expected, atol=2e-3
        )


def test_a_context_row_is_described_about_as_if_it_were_new(rng):
    context = rng.normal(size=(400, 20))
    member = describe(fit_geometry(context), context[:1], np.arange(1))
    stranger = describe(fit_geometry(context[1:]), context[:1], np.full(1, -1))
    near, far = slice(Row.SAMPLE_NEIGHBOUR_2), [Row.RANK_MAHALANOBIS, Row.RANGE_MAHALANOBIS]
    np.testing.assert_allclose(member.rows[0, near], stranger.rows[0, near], rtol=0.08)
    np.testing.assert_allclose(member.rows[0, far], stranger.rows[0, far], rtol=0.03)


def test_batching_changes_no_bit(rng):
    scorer, queries = Scorer(load_model(device="cpu"), rng.normal(size=(500, 5))), rng.normal(size=(203, 5))
    assert scorer.logits(queries).tolist() == [scorer.logits(row[None])[0] for row in queries]


def test_units_offsets_and_column_order_do_not_matter(rng):
    table, model = rng.normal(size=(700, 4)), load_model(device="cpu")
    other = (table * [1e-12, 1e9, 1, 0.01] + [0, 0, 1e9, -5])[:, ::-1]
    first, second = (Scorer(model, each[:500]).logits(each[500:]) for each in (table, other))
    np.testing.assert_allclose(first, second, atol=1e-3)


def test_scores_have_no_ceiling(rng):
    queries = np.c_[10.0 ** np.arange(1, 90, 4), np.zeros(23)]
    assert np.all(np.diff(Scorer(load_model(device="cpu"), rng.normal(size=(500, 2))).logits(queries)) > 0)


def total_score(seed):
    table = np.random.default_rng(seed).normal(size=(500, 3))
    return Scorer(load_model(device="cpu"), table).logits(table).sum()


def test_a_forked_child_can_score():
    expected = total_score(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(total_score, [0]).get(60) == expected


def test_the_driver_is_found_where_libraries_cannot_be_searched_for(monkeypatch):
    monkeypatch.setattr("ctypes.util.find_library", lambda name: None)
    monkeypatch.setattr("ctypes.CDLL", lambda name: name)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert has_cuda.__wrapped__()
