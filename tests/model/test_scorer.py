import multiprocessing

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors

from fomostream.errors import InputError
from fomostream.evidence import Row
from fomostream.model.geometry import fit_geometry
from fomostream.model.kernels.copies import copied
from fomostream.model.kernels.table_evidence import describe, neighbours, place
from fomostream.model.scorer import Model, Scorer, has_cuda, load_model
from fomostream.model.torch_scorer import TorchScorer

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def awkward_table(rng, rows, columns):
    table = rng.normal(size=(rows, columns)) @ rng.normal(size=(columns, columns))
    table[:, ::3] = table[:, ::3].round()
    table[:, 1::4] = np.exp(table[:, 1::4] / columns**0.5)
    return table


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize(("rows", "columns", "gap"), [(2, 2, 0), (9, 1, 0), (300, 3, 20), (5000, 16, 0), (400, 150, 0)])
def test_the_kernel_equals_the_torch_definition(rng, device, rows, columns, gap):
    context, queries = np.split(awkward_table(rng, rows + 300, columns), [rows])
    queries[:50] *= 3
    queries[0, 0] = 1e90
    scorer, members = Scorer(load_model(device="cpu"), context, gap), np.arange(rows)[:300]
    definition = TorchScorer(scorer.model.checkpoint, device, context, scorer.geometry, 0)
    for compiled, defined in [
        (scorer.logits(queries), definition(queries, copied(scorer.originals, queries.copy()))),
        (scorer.member_logits(members), definition(context[members], members)),
    ]:
        # Rounding may swap two neighbours that are all but equally far.
        assert np.mean(np.isclose(compiled, defined, rtol=2e-3, atol=2e-3)) >= 0.99
        np.testing.assert_allclose(compiled, defined, atol=0.1)


@needs_gpu
@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_the_gpu_scores_as_the_cpu_does(rng, device):
    context, queries = rng.normal(size=(5000, 16)), rng.normal(size=(50_000, 16))
    on_cpu, on_gpu = (Scorer(load_model(device=each), context).logits(queries) for each in ("cpu", device))
    assert np.mean(np.isclose(on_cpu, on_gpu, rtol=2e-3, atol=2e-3)) > 0.99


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


@pytest.mark.parametrize(
    "failure", [torch.OutOfMemoryError("CUDA out of memory.\nTry less"), RuntimeError("CUDA error")]
)
def test_a_gpu_that_fails_is_left_for_the_cpu_unless_it_was_asked_for(rng, monkeypatch, failure):
    def fail(*arguments):
        raise failure

    context, rows, checkpoint = rng.normal(size=(300, 3)), rng.normal(size=(50, 3)), load_model().checkpoint
    monkeypatch.setattr("fomostream.model.scorer.has_cuda", lambda: True)
    monkeypatch.setattr("fomostream.model.scorer.GPU_WORK_PER_THREAD", 1)
    monkeypatch.setattr("fomostream.model.torch_scorer.load_network", fail)
    auto, cpu = Model(checkpoint, "auto"), Model(checkpoint, "cpu")
    assert auto.torch_device == "cuda"
    np.testing.assert_array_equal(Scorer(auto, context).logits(rows), Scorer(cpu, context).logits(rows))
    assert auto.torch_device == "cpu"
    with pytest.raises(InputError, match=r"the GPU has failed \(CUDA [\w .]+\): use"):
        Scorer(Model(checkpoint, "cuda"), context).logits(rows)


def test_the_driver_is_found_where_libraries_cannot_be_searched_for(monkeypatch):
    monkeypatch.setattr("ctypes.util.find_library", lambda name: None)
    monkeypatch.setattr("ctypes.CDLL", lambda name: name)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert has_cuda.__wrapped__()
