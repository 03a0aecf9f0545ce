import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score, silhouette_score
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch.nn.functional import normalize

from fomostream import FoMoDetector
from fomostream.errors import InputError
from fomostream.hscl import losses, saving
from fomostream.hscl.detector import HSCLDetector
from fomostream.hscl.network import resnet18
from fomostream.hscl.recipe import DEPARTURES, Recipe
from fomostream.hscl.training import batch_plan, objective
from fomostream.state.container import pack
from tests.helpers import FIXTURES

CONFIGS = Path(__file__).parent.parent / "configs"
# In one process, the detectors that these share are trained once.
pytestmark = pytest.mark.xdist_group("hscl")


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def quick(steps=3, **parameters):
    return HSCLDetector(steps=steps, **{"verbose": False, "device": "cpu"} | parameters)


def unit_vectors(rng, count):
    return normalize(torch.from_numpy(rng.normal(size=(count, 5))))


def pixels(rng, *shape):
    return rng.integers(0, 256, shape, np.uint8)


def shapes(rng, outlier):
    """A T at some place and brightness, in noise. An outlier has its stem at one end."""
    images = rng.uniform(0, 0.3, (len(outlier), 16, 16))
    for image, odd in zip(images, outlier, strict=True):
        (top, left), ink = rng.integers(1, 7, 2), rng.uniform(0.5, 1)
        stem = left + (rng.choice([0, 6]) if odd else 3)
        image[top : top + 2, left : left + 8] = image[top : top + 8, stem : stem + 2] = ink
    return images


def history(count):
    """The truth and the labels: 5% labelled outliers, 5% unlabelled ones and 5% labelled normal."""
    sizes = np.array([1, 1, 1, 17]) * count // 20
    return np.repeat([True, True, False, False], sizes), np.repeat([1, -1, 0, -1], sizes)


@pytest.fixture(scope="module")
def toy():
    outlier, labels = history(400)
    return quick(200, batch_size=16).fit(shapes(np.random.default_rng(0), outlier), labels=labels)


@parametrize_with_checks([quick()])
def test_scikit_learn_s_estimator_checks(estimator, check):
    check(estimator)


def test_a_toy_image_task_is_learned_from_a_contaminated_history(rng, toy):
    outlier = np.arange(400) < 200
    test = shapes(rng, outlier)
    untrained = quick(1).fit(shapes(rng, np.zeros(50, bool)))
    assert roc_auc_score(outlier, -untrained.score_samples(test)) < 0.8
    assert roc_auc_score(outlier, -toy.score_samples(test)) > 0.97


def test_embeddings_stream_through_fomodetector(rng, toy):
    outlier = (np.arange(700) >= 600) & (np.arange(700) % 5 == 0)
    stream, scores = FoMoDetector(), []
    for embedding in toy.transform(shapes(rng, outlier)):
        record = dict(zip(toy.get_feature_names_out(), embedding, strict=True))
        scores.append(stream.score_one(record))
        stream.learn_one(record)
    assert roc_auc_score(outlier[600:], scores[600:]) > 0.9


def test_images_need_no_labels(rng):
    detector = quick(60, batch_size=16).fit(shapes(rng, np.zeros(200, bool)))
    upright = shapes(rng, np.zeros(100, bool))
    scores = detector.score_samples(np.r_[upright, upright[:, ::-1]])
    assert roc_auc_score(np.arange(200) < 100, scores) > 0.95


@pytest.mark.parametrize("kept", [(0, 1), (1,)])
def test_labels_find_outliers_that_lie_amid_unscaled_rows_with_gaps(rng, kept):
    def rows(outlier):
        X = rng.normal(size=(len(outlier), 4))
        X[outlier, :2] = rng.normal(0.7, 0.1, (outlier.sum(), 2))
        X[rng.random(len(X)) < 0.2, 3] = np.nan
        return X * [1e-6, 1e9, 1, 1] + [0, 1e12, 0, 0]

    (outlier, labels), truth = history(600), np.arange(400) < 200
    X, test = rows(outlier), rows(truth)
    labelled = quick(150).fit(X, labels=np.where(np.isin(labels, kept), labels, -1))
    assert roc_auc_score(truth, -labelled.score_samples(test)) > 0.9
    assert roc_auc_score(truth, -quick(150).fit(X).score_samples(test)) < 0.7


@pytest.mark.parametrize("label", [-1, 0])
def test_without_labelled_outliers_far_rows_are_flagged_and_normal_ones_at_alpha(rng, label):
    detector = quick(150, alpha=0.05).fit(rng.normal(size=(2000, 3)), labels=np.full(2000, label))
    assert np.mean(detector.predict(rng.normal(size=(4000, 3))) == -1) == pytest.approx(0.05, rel=0.4)
    assert (detector.predict([[0, 9, 0], [-9, 0, 0], [0, 0, 1e300], [-np.inf, 0, 0]]) == -1).all()


def test_degenerate_columns_score_finitely(rng):
    X = np.c_[np.ones(50), np.full(50, np.nan), np.r_[1, np.zeros(49)], np.r_[np.inf, 1e308, -1e308, rng.random(47)]]
    assert np.isfinite(quick().fit(X).score_samples(np.r_[X, [[5, 5, np.nan, -np.inf]]])).all()


def test_sample_to_sample_is_infonce(rng):
    views = unit_vectors(rng, 6)
    logits = (views @ views.T).numpy() / 0.5
    expected = np.mean([logsumexp(np.delete(logits[i], i)) - logits[i, (i + 3) % 6] for i in range(6)])
    assert losses.sample_to_sample(views, 0.5).item() == pytest.approx(expected)


def test_a_doubtful_sample_is_drawn_to_the_prototypes_less_than_a_labelled_one():
    similarities = torch.tensor([-0.8, -0.8], requires_grad=True)
    weights = losses.soft_weights(similarities, torch.tensor([True, False]))
    loss = losses.sample_to_prototype(similarities[:, None], weights, torch.tensor([[0.5], [-0.5]]), hinge=True)
    loss.backward()
    assert loss.item() == pytest.approx((1.8**2 + 0.18**2) / 2 + 0.5**2 / 2)
    assert similarities.grad.tolist() == pytest.approx([-1.8, -0.018])


def test_normal_to_abnormal_draws_no_sample_under_the_threshold(rng):
    normal, abnormal = unit_vectors(rng, 20), unit_vectors(rng, 3)
    weights = torch.tensor([0.9] + [0.39] * 19)
    expected = logsumexp(np.r_[1, abnormal @ normal[0]] / 0.5) - 1 / 0.5
    assert losses.normal_to_abnormal(normal, weights, abnormal, 0.4, 0.5, unmixed=True).item() == pytest.approx(
        expected
    )
    assert losses.normal_to_abnormal(normal, weights, abnormal, 0.95, 0.5, unmixed=True).item() == 0


def test_an_outlier_is_sent_opposite_every_prototype():
    loss = losses.sample_to_prototype(torch.ones(1, 2), torch.ones(1), torch.tensor([[0.5, -0.5]]), hinge=False)
    assert loss.item() == pytest.approx((1.5**2 + 0.5**2) / 2)


def test_mixtures_of_two_meet_one_negative(rng):
    # The anchor is always the first axis. A negative lies between that and the second, in shares drawn evenly.
    normal, weights, abnormal = torch.eye(3)[[0] + [2] * 4999], torch.tensor([0.9] + [0.39] * 4999), torch.eye(3)[:2]
    shares = rng.random((2, 10**5))
    cosines = np.r_[np.ones(50_000), np.zeros(50_000), shares[0] / np.hypot(*shares)]
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        loss = losses.normal_to_abnormal(normal, weights, abnormal, 0.4, 0.5, unmixed=False)
    assert loss.item() == pytest.approx(np.logaddexp(0, (cosines - 1) / 0.5).mean(), abs=0.007)


def test_without_their_relation_the_prototypes_do_not_pull_on_the_embeddings(rng):
    views, prototypes = unit_vectors(rng, 8).requires_grad_(), unit_vectors(rng, 2).requires_grad_()
    objective(views, torch.full((8,), -1), prototypes, Recipe(relations=("sample-sample",))).backward()
    torch.testing.assert_close(views.grad, torch.autograd.grad(losses.sample_to_sample(views, 0.2), views)[0])
    assert prototypes.grad.any()


def test_a_rotation_classifier_makes_the_encoder_tell_turns_apart(rng):
    X = shapes(rng, np.zeros(100, bool))

    def separation(*departures):
        # With no sample heavy enough for the relation that is left, only the classifier can train the encoder.
        detector = quick(25, batch_size=16, relations=("normal-abnormal",), weight_threshold=0.9999)
        network = detector.set_params(departures=departures).fit(X, labels=[1] + [-1] * 99)._model.network
        with torch.no_grad():
            turned = [network.encoder(torch.tensor(X).float()[:, None].rot90(turns, (2, 3))) for turns in range(4)]
        return silhouette_score(torch.cat(turned), np.repeat(range(4), 100))

    assert separation() > separation("no-rotation-classifier") + 0.1


def test_each_relation_adds_its_own_gradient_to_the_encoder(rng):
    views, prototypes = unit_vectors(rng, 8).requires_grad_(), unit_vectors(rng, 2)

    def gradient(*relations):
        with torch.random.fork_rng([]):
            loss = objective(views, torch.tensor([1, 0, -1, -1] * 2), prototypes, Recipe(relations=relations))
        return torch.autograd.grad(loss, views)[0]

    parts = [gradient(relation) for relation in losses.RELATIONS]
    assert all(part.any() for part in parts)
    torch.testing.assert_close(sum(parts), gradient(*losses.RELATIONS))


@pytest.mark.parametrize(
    ("counts", "sizes"), [((2, 3, 9000), [2, 3, 59]), ((500, 500, 9000), [8, 8, 48]), ((50, 900, 0), [8, 56, 0])]
)
def test_every_batch_has_each_kind_of_label(counts, sizes):
    assert [size for _, size in batch_plan(np.repeat([1, 0, -1], counts), 64, by_label=True)] == sizes


@pytest.mark.parametrize("shape", [(20, 4), (20, 8, 8, 3)])
def test_the_seed_alone_decides_the_result_and_torch_s_generator_is_left_alone(rng, tmp_path, shape):
    X, before = rng.random(shape), torch.get_rng_state()
    first = quick().fit(X)
    first.save(tmp_path / "model")
    HSCLDetector.load(tmp_path / "model")
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(3)
    with torch.no_grad():
        assert np.array_equal(quick().fit(X).score_samples(X), first.score_samples(X))
    assert not np.allclose(quick(seed=1).fit(X).score_samples(X), first.score_samples(X))


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_an_image_scores_the_same_in_any_layout_and_pixel_type(rng, channels):
    X = pixels(rng, 6, 40, 60, channels)
    forms = [X, X / 255, list(X), X.astype(float), X.transpose(0, 3, 1, 2), torch.tensor(X).permute(0, 3, 1, 2) / 255]
    detector = quick().fit(X)
    expected = detector.score_samples(X)
    for form in forms + [X[..., 0]] * (channels == 1):
        np.testing.assert_allclose(detector.score_samples(form), expected, atol=1e-5)
    np.testing.assert_allclose(detector.score_samples(X[:1]), expected[:1], atol=1e-5)
    detector.fit(X / 255)
    np.testing.assert_allclose(detector.score_samples(X), detector.score_samples(X / 255), atol=1e-5)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros((2, 20, 20)), r"fit saw \(1, 16, 16\)"),
        (np.zeros((16, 16)), "goes in a list"),
        (np.zeros((16, 16, 3)), "goes in a list"),
        (np.zeros((2, 16, 16, 7)), "at most 4 channels"),
        (np.full((2, 16, 16), np.nan), "NaN"),
    ],
)
def test_images_that_do_not_fit_are_refused(toy, X, message):
    with pytest.raises(ValueError, match=message):
        toy.score_samples(X)


@pytest.mark.parametrize("labels", [[1, 0], [2] * 10, [1] * 10])
def test_bad_labels_are_refused(rng, labels):
    with pytest.raises(InputError, match="label"):
        quick().fit(rng.normal(size=(10, 2)), labels=labels)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"relations": ("sample",)}, "relations must"),
        ({"departures": ("hinged",)}, "departures must"),
        ({"encoder": "resnet18"}, "for images"),
        ({"batch_size": 0}, "batch_size"),
        ({"device": "cuda"}, "no GPU"),
        ({"learning_rate": 1e30}, "diverged"),
    ],
)
def test_bad_parameters_are_refused(rng, monkeypatch, parameters, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match=message):
        quick(**parameters).fit(rng.normal(size=(10, 2)))


def test_only_training_on_images_needs_the_extra(rng, monkeypatch, tmp_path, toy):
    monkeypatch.setitem(sys.modules, "kornia", None)
    assert quick().fit_transform(rng.normal(size=(10, 2))).shape == (10, 32)
    toy.save(tmp_path / "model")
    assert HSCLDetector.load(tmp_path / "model").predict(pixels(rng, 2, 16, 16)).shape == (2,)
    with pytest.raises(ImportError, match=r"\[images\]"):
        quick().fit(pixels(rng, 4, 8, 8))


def test_progress_is_shown_in_steps_which_epochs_set(rng, capsys):
    quick(epochs=2, batch_size=4, verbose=True).fit(rng.normal(size=(10, 2)))
    assert "6/6" in capsys.readouterr().err


def test_progress_does_not_flood_a_log(rng, capsys):
    quick(300, verbose=True).fit(rng.normal(size=(100, 2)))
    assert capsys.readouterr().err.count("HSCL") == 2


@pytest.mark.parametrize("kind", ["frame", "images", "labelled images"])
def test_a_saved_or_pickled_detector_is_the_same_detector(rng, tmp_path, kind):
    X = pd.DataFrame(rng.normal(size=(20, 2)), columns=["a", "b"]) if kind == "frame" else pixels(rng, 20, 8, 9, 3)
    detector = quick(n_prototypes=np.int64(2)).fit(X, labels=history(20)[1] if "labelled" in kind else None)
    detector.save(path := tmp_path / "model.safetensors")
    with safe_open(path, "numpy") as file:
        assert file.get_tensor("network.directions").shape == detector.prototypes_.shape == (2, 32)
    for copy in HSCLDetector.load(path, device="cpu"), pickle.loads(pickle.dumps(detector)):
        assert copy.get_params() == detector.get_params()
        assert np.array_equal(copy.decision_function(X), detector.decision_function(X))
        if kind == "frame":
            with pytest.raises(ValueError, match="same order"):
                copy.predict(X[["b", "a"]])


def test_a_released_model_file_gives_the_scores_that_it_gave():
    detector = HSCLDetector.load(FIXTURES / "hscl-1.safetensors", device="cpu")
    X = [[0.1, -0.2, 0.3], [0.1, 6.0, 0.3], [np.nan, 1, -2]]
    assert detector.score_samples(X) == pytest.approx([0.689080, -0.158064, 0.488098], abs=1e-5)
    assert detector.offset_ == pytest.approx(-0.045403, abs=1e-6)
    assert detector.predict(X).tolist() == [1, -1, 1]
    assert (detector.relations, detector.departures) == (losses.RELATIONS, DEPARTURES)


def test_a_released_pickle_has_every_parameter():
    pickled = quick().__getstate__()
    del pickled["departures"]
    (detector := HSCLDetector.__new__(HSCLDetector)).__setstate__(pickled)
    assert detector.get_params()["departures"] == DEPARTURES


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda blob: blob[:-100], "damaged"),
        (lambda blob: blob[:-9000] + bytes([blob[-9000] ^ 1]) + blob[-8999:], "checksum"),
        (lambda _: pickle.dumps({}), "damaged"),
        (lambda _: pack({}, {}), "another kind"),
        (lambda _: pack({"hscl": saving.FORMAT + 1}, {}), "newer"),
    ],
)
def test_a_file_that_is_no_model_is_refused_by_name(tmp_path, toy, spoil, message):
    toy.save(path := tmp_path / "model.safetensors")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=rf"model\.safetensors: .*{message}"):
        HSCLDetector.load(path)


def test_the_small_recipe_is_the_default():
    assert HSCLDetector.from_recipe(CONFIGS / "hscl-small.toml").get_params() == HSCLDetector().get_params()


def test_the_paper_s_recipe_trains_a_resnet_18(rng):
    # torchvision's has 11,176,512 without its classifier, and a 7 x 7 stem.
    assert sum(weights.numel() for weights in resnet18(3)[0].parameters()) == 11_176_512 - 3 * 64 * (49 - 9)
    detector = HSCLDetector.from_recipe(CONFIGS / "hscl-paper.toml", epochs=1, verbose=False)
    assert (detector.batch_size, detector.departures, "sample-prototype" in detector.relations) == (256, (), False)
    assert detector.fit_transform(pixels(rng, 2, 8, 8, 3)).shape == (2, 128)


@pytest.mark.parametrize("text", ["step = 5", "steps = 'many'", "steps ="])
def test_a_bad_recipe_is_refused_by_name(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=r"mine\.toml"):
        HSCLDetector.from_recipe(tmp_path / "mine.toml")


def test_the_streaming_core_does_not_import_hscl():
    code = "import sys, fomostream.cli.run, fomostream.detector; sys.exit('fomostream.hscl' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
