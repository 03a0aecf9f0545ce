import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chi2

import pretrain.train
from fomostream.errors import InputError
from fomostream.model.checkpoint import Architecture, load_checkpoint
from fomostream.model.network import RouterPFN
from fomostream.model.quantiles import QuantileInput
from pretrain.__main__ import main
from pretrain.priors.mixed import MixedPrior
from pretrain.priors.paper import draw_dataset, draw_map
from pretrain.priors.streams import SHARES, StreamPrior
from pretrain.recipe import load_recipe, parse_recipe
from pretrain.train import epoch_batches, train
from tests.helpers import as_csv

CONFIGS = Path(__file__).parent.parent / "configs"
CPU = torch.device("cpu")
seeds = st.integers(0, 2**32 - 1)


def tiny(name, architecture=(), prior=(), **training):
    tables = tomllib.loads((CONFIGS / f"{name}.toml").read_text())
    sizes = {"epochs": 2, "steps_per_epoch": 4, "draws_per_epoch": 2, "tasks_per_step": 2, "validation_steps": 1}
    changes = {"architecture": dict(architecture), "prior": dict(prior), "training": sizes | training}
    if "streams" in tables:
        changes["streams"] = {"training": tables["streams"]["training"] | sizes}
    return parse_recipe({table: tables.get(table, {}) | change for table, change in changes.items()})


def tiny_paper(**training):
    return tiny(
        "paper", {"width": 16, "hidden": 16, "routers": 4, "max_columns": 4}, {"rows": [20, 40], "size": 60}, **training
    )


def test_the_smoke_recipe_learns_and_its_checkpoint_runs(tmp_path, run, rng):
    result = CliRunner().invoke(main, [str(CONFIGS / "smoke.toml"), "--folder", str(tmp_path)], catch_exceptions=False)
    assert float(result.stdout.split("validation AUROC ")[1][:6]) > 0.7
    values = rng.normal(size=(400, 3))
    values[350] = 4, -4, 4
    assert np.argmax(run(as_csv(values), "--model", tmp_path / "model.safetensors").scores()) == 350 - 256


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))],
)
def test_a_checkpoint_of_the_paper_s_kind_runs_with_more_columns_than_it_has_room_for(tmp_path, run, rng, device):
    train(tiny_paper(), tmp_path, torch.device(device))
    scores = run(as_csv(rng.normal(size=(300, 6))), "--model", tmp_path / "model.safetensors").scores()
    assert len(set(scores)) > 40
    assert np.isfinite(scores).all()


@pytest.mark.slow
@pytest.mark.parametrize("stage", [MixedPrior, StreamPrior])
def test_a_resumed_run_is_the_same_run(tmp_path, monkeypatch, stage):
    recipe = tiny("smoke")
    train(recipe, tmp_path / "whole", CPU)

    def interrupted(prior, training, epoch):
        if epoch and isinstance(prior, stage):
            raise KeyboardInterrupt
        return epoch_batches(prior, training, epoch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pretrain.train, "epoch_batches", interrupted)
        train(recipe, tmp_path / "resumed", CPU)
    train(recipe, tmp_path / "resumed", CPU)
    assert (tmp_path / "whole" / "model.safetensors").read_bytes() == (
        tmp_path / "resumed" / "model.safetensors"
    ).read_bytes()
    with pytest.raises(InputError, match="another recipe"):
        train(tiny("smoke", seed=1), tmp_path / "whole", CPU)


def test_a_time_layer_can_be_added_to_trained_table_layers_and_leaves_them_alone(tmp_path):
    train(tiny("smoke"), tmp_path / "whole", CPU)
    tables, whole = tmp_path / "whole" / "tables" / "model.safetensors", tmp_path / "whole" / "model.safetensors"
    train(tiny("smoke"), tmp_path / "added", CPU, tables)
    assert (tmp_path / "added" / "model.safetensors").read_bytes() == whole.read_bytes()
    trained = load_checkpoint(whole).weights
    assert all(np.array_equal(weights, trained[name]) for name, weights in load_checkpoint(tables).weights.items())
    with pytest.raises(InputError, match="another recipe"):
        train(tiny("smoke", seed=1), tmp_path / "other", CPU, tables)


@settings(max_examples=15)
@given(seeds)
def test_the_prior_of_streams_gives_finite_evidence_that_is_higher_for_faults(seed):
    prior = replace(load_recipe(CONFIGS / "default.toml").streams.prior, rows=(150, 600), columns=(2, 6))
    batch = prior.draw(np.random.default_rng(seed), 6).to(CPU)
    assert all(part.isfinite().all() for part in batch)
    worst = batch.evidence.mean(3).amax(2)
    assert worst[:, len(SHARES) :].mean() > (worst[:, : len(SHARES)] @ torch.tensor(SHARES).float()).mean()


@given(seeds, st.sampled_from(sorted(load_recipe(CONFIGS / "default.toml").prior.families)), st.integers(1, 20))
def test_every_family_gives_finite_evidence_at_any_width(seed, family, columns):
    prior = load_recipe(CONFIGS / "default.toml").prior
    prior = replace(
        prior,
        families={family: 1},
        columns=(columns, columns),
        rows=(30, 200),
        roughness=dict.fromkeys(prior.roughness, 0.5),
    )
    batch = prior.draw(np.random.default_rng(seed), 2)
    assert batch.queries.columns.shape[:3] == (2, prior.queries, columns)
    assert all(part.isfinite().all() for part in (*batch.context, *batch.queries))


@given(seeds, st.integers(1, 30), st.integers(1, 5))
def test_linear_maps_keep_mahalanobis_distances_and_labels(seed, columns, clusters):
    rng = np.random.default_rng(seed)
    mixture, subspace, inliers, outliers = draw_dataset(rng, columns, clusters, 50)
    rows, transform = np.r_[inliers, outliers].astype(float), draw_map(rng, columns, subspace)
    distances = []
    for mean, variance in zip(mixture.means, mixture.variances, strict=True):
        deviations, covariance = transform(rows) - transform(mean), transform.weights * variance @ transform.weights.T
        distances.append(np.sum(deviations * np.linalg.solve(covariance, deviations.T).T, axis=1))
        np.testing.assert_allclose(distances[-1], np.sum((rows - mean) ** 2 / variance, axis=1), rtol=1e-6)
    assert (np.min(distances, axis=0) > chi2.ppf(0.9, columns)).tolist() == [False] * 50 + [True] * 50
    assert not np.allclose(transform(rows), rows)


@pytest.mark.parametrize(("period", "same"), [(2, True), (0, False)])
def test_data_sets_come_round_again_after_the_period(period, same):
    recipe = tiny_paper(epochs=4, period=period)
    drawn = []

    class Recording:
        def draw(self, rng, tasks):
            drawn.append(recipe.prior.draw(rng, tasks))
            return drawn[-1]

        vary = recipe.prior.vary

    for epoch in (0, 2):
        next(epoch_batches(Recording(), recipe.training, epoch))
    assert np.array_equal(drawn[0][0].inliers, drawn[2][0].inliers) == same


def test_the_paper_s_network_has_its_size():
    network = RouterPFN(load_recipe(CONFIGS / "paper.toml").architecture)
    assert sum(weights.numel() for weights in network.parameters()) == pytest.approx(4.89e6, rel=0.005)


def test_the_paper_s_input_is_gaussianised_rescaled_and_padded(rng):
    context = rng.exponential(size=(2000, 4))
    prepared = QuantileInput(context, 100)(context)
    np.testing.assert_allclose(prepared[:, :4].std(axis=0), 100 / 4, rtol=0.01)
    assert prepared.shape == (2000, 100)
    assert not prepared[:, 4:].any()


@pytest.mark.parametrize("queries_read", ["routers", "context"])
def test_queries_read_the_context_and_never_each_other(queries_read):
    torch.manual_seed(0)
    network = RouterPFN(Architecture("linear", max_columns=3, queries_read=queries_read))
    for weights in network.parameters():
        torch.nn.init.normal_(weights, std=0.3)
    context, queries = torch.randn(1, 50, 3), torch.randn(1, 6, 3)
    together = network(queries, network.encode(context))
    torch.testing.assert_close(together[:, :1], network(queries[:, :1], network.encode(context)), atol=1e-3, rtol=1e-3)
    assert not torch.allclose(together, network(queries, network.encode(context + 1)), atol=1e-3)
