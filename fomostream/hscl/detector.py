"""HSCL's scikit-learn face."""

import tomllib
from dataclasses import fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, OutlierMixin, TransformerMixin
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from fomostream.errors import InputError
from fomostream.hscl.images import Images, channels_first
from fomostream.hscl.losses import RELATIONS
from fomostream.hscl.model import Model
from fomostream.hscl.recipe import DEPARTURES, Recipe
from fomostream.hscl.saving import dump_model, load_model
from fomostream.hscl.vectors import Vectors
from fomostream.settings import Settings
from fomostream.stream.verdicts import NORMAL, OUTLIER, UNKNOWN

# How a detector was trained if it was saved before these were parameters.
_UNSAVED: dict[str, Any] = {"departures": DEPARTURES}


class HSCLDetector(ClassNamePrefixFeaturesOutMixin, TransformerMixin, OutlierMixin, BaseEstimator):
    """Outlier detection for images or vectors, trained on a contaminated history with a few labels.

    `X` is a table, whose columns need no scaling and may hold NaN, or images as (N, H, W), (N, H, W, C) or
    (N, C, H, W). Training on images needs the `images` extra.

    Parameters
    ----------
    encoder : {"small", "resnet18"}, default="small"
        "small" is an MLP for vectors, and three convolutions for images. "resnet18" is the paper's, for images only.
    embedding_size : int, default=32
        The columns that `transform` gives.
    n_prototypes : int, default=1
    relations : tuple of str, default=("sample-sample", "sample-prototype", "normal-abnormal")
        The relations that train the encoder. The prototypes are always trained.
    steps : int, default=800
        The batches to train on.
    epochs : int, default=None
        Replaces `steps` by as many batches as would pass over `X` this often.
    batch_size : int, default=64
        The samples in a batch, before their views and rotations.
    learning_rate : float, default=0.003
    temperature : float, default=0.2
    weight_threshold : float, default=0.4
        An unlabelled sample with no more weight than this is left out of the normal-to-abnormal relation.
    image_size : int, default=32
        Images are made square, with at most this many pixels to a side.
    min_crop : float, default=0.8
        The least share of an image's area that a random crop keeps.
    rotations : bool, default=True
        Whether quarter turns of an image count as other images. Turn it off if images have no upright.
    departures : tuple of str, default=("hinge", "unmixed", "label-shares")
        Where training differs from the authors' code. docs/hscl.md describes these, and "no-rotation-classifier".
    alpha : float, default=0.01
        The share of normal training samples that `predict` flags.
    device : {"auto", "cpu", "cuda"}, default="auto"
    seed : int, default=0
    verbose : bool, default=True
        Whether `fit` shows a progress bar on standard error.

    Attributes
    ----------
    offset_ : float
        `decision_function` is `score_samples` less this.
    prototypes_ : ndarray of shape (n_prototypes, embedding_size)

    Examples
    --------
    >>> import numpy as np
    >>> from fomostream.sklearn import HSCLDetector
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> X[:20, 1] += 6
    >>> labels = np.r_[[1] * 5, [-1] * 495]
    >>> detector = HSCLDetector(steps=100, verbose=False).fit(X, labels=labels)
    >>> detector.predict([[0.1, -0.2, 0.3], [0.1, 6.0, 0.3]])
    array([ 1, -1])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "encoder": [StrOptions({"small", "resnet18"})],
        "embedding_size": [Interval(Integral, 2, None, closed="left")],
        "n_prototypes": [Interval(Integral, 1, None, closed="left")],
        "relations": [tuple, list],
        "steps": [Interval(Integral, 1, None, closed="left")],
        "epochs": [Interval(Integral, 1, None, closed="left"), None],
        "batch_size": [Interval(Integral, 4, None, closed="left")],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        "temperature": [Interval(Real, 0, None, closed="neither")],
        "weight_threshold": [Interval(Real, 0, 1, closed="left")],
        "image_size": [Interval(Integral, 8, None, closed="left")],
        "min_crop": [Interval(Real, 0, 1, closed="right")],
        "rotations": ["boolean"],
        "departures": [tuple, list],
        "alpha": [Interval(Real, 0, 1, closed="neither")],
        "device": [StrOptions({"auto", "cpu", "cuda"})],
        "seed": [Interval(Integral, 0, 2**32, closed="left")],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        *,
        encoder: str = Recipe.encoder,
        embedding_size: int = Recipe.embedding_size,
        n_prototypes: int = Recipe.n_prototypes,
        relations: tuple[str, ...] = Recipe.relations,
        steps: int = Recipe.steps,
        epochs: int | None = Recipe.epochs,
        batch_size: int = Recipe.batch_size,
        learning_rate: float = Recipe.learning_rate,
        temperature: float = Recipe.temperature,
        weight_threshold: float = Recipe.weight_threshold,
        image_size: int = Recipe.image_size,
        min_crop: float = Recipe.min_crop,
        rotations: bool = Recipe.rotations,
        departures: tuple[str, ...] = Recipe.departures,
        alpha: float = Settings.alpha,
        device: str = Settings.device,
        seed: int = Settings.seed,
        verbose: bool = True,
    ) -> None:
        self.encoder = encoder
        self.embedding_size = embedding_size
        self.n_prototypes = n_prototypes
        self.relations = relations
        self.steps = steps
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.temperature = temperature
        self.weight_threshold = weight_threshold
        self.image_size = image_size
        self.min_crop = min_crop
        self.rotations = rotations
        self.departures = departures
        self.alpha = alpha
        self.device = device
        self.seed = seed
        self.verbose = verbose

    @classmethod
    def from_recipe(cls, path: str | Path, **overrides: Any) -> Self:
        """A detector with the parameters of a TOML file, such as `configs/hscl-paper.toml`."""
        try:
            given = tomllib.loads(Path(path).read_text("utf-8-sig"))
            detector = cls().set_params(**_with_tuples(given))
            detector._recipe()
        except (OSError, ValueError) as error:
            raise InputError(f"cannot use the recipe {path}: {error}") from None
        return detector.set_params(**overrides)

    def fit(self, X: Any, y: Any = None, labels: Any = None) -> Self:
        """`y` is ignored. `labels` has a verdict for each sample: 1 outlier, 0 normal or -1 unknown."""
        recipe, device = self._recipe(), _torch_device(self.device)
        self.__dict__.pop("_model", None)
        X = self._samples(X, reset=True, ensure_min_samples=2)
        if X.ndim == 2 and self.encoder != "small":
            raise InputError(f"the encoder {self.encoder!r} is for images, but X is a table")
        labels = np.full(len(X), UNKNOWN) if labels is None else np.asarray(labels)
        if labels.shape != (len(X),) or not np.isin(labels, [OUTLIER, NORMAL, UNKNOWN]).all():
            raise InputError(f"labels must hold 1, 0 or -1 for each of the {len(X)} samples")
        if np.count_nonzero(labels != OUTLIER) < 2:
            raise InputError("at least 2 samples must not be labelled as outliers")
        inputs = Vectors.fit(X[labels != OUTLIER]) if X.ndim == 2 else Images.fit(X)
        self._model = Model.fit(inputs, recipe, X, labels.astype(int), device, int(self.seed), bool(self.verbose))
        self.offset_ = _threshold(self._model.scores(X, device), labels, self.alpha)
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """The cosine to the nearest prototype, averaged over an image's rotations: lower is more abnormal."""
        check_is_fitted(self)
        return self._model.scores(self._samples(X, reset=False), _torch_device(self.device))

    def decision_function(self, X: Any) -> np.ndarray:
        """Negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """-1 for outliers, and 1 for inliers."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def transform(self, X: Any) -> np.ndarray:
        """The embeddings, which are unit vectors."""
        check_is_fitted(self)
        return self._model.embeddings(self._samples(X, reset=False), _torch_device(self.device))

    def save(self, path: str | Path) -> None:
        """Writes a safetensors file for `load`."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        notes = {"parameters": self.get_params(), "offset": self.offset_, "names": names}
        # By way of another file, so that a full disk does not cost the model that was there.
        draft = Path(f"{path}.partial")
        draft.write_bytes(dump_model(self._model, notes))
        draft.replace(path)

    @classmethod
    def load(cls, path: str | Path, device: str = "auto") -> Self:
        """The detector that `save` wrote. Nothing in the file is unpickled."""
        try:
            model, notes = load_model(Path(path).read_bytes())
        except (OSError, InputError) as error:
            raise InputError(f"cannot load the HSCL model {path}: {error}") from None
        detector = cls(**_UNSAVED | _with_tuples(notes["parameters"])).set_params(device=device)
        detector._model, detector.offset_ = model, notes["offset"]
        if isinstance(model.inputs, Vectors):
            detector.n_features_in_ = len(model.inputs.spreads)
        if notes["names"] is not None:
            detector.feature_names_in_ = np.array(notes["names"], object)
        return detector

    @property
    def prototypes_(self) -> np.ndarray:
        return self._model.network.prototypes.numpy(force=True)

    @property
    def _n_features_out(self) -> int:
        return self._model.recipe.embedding_size

    def _recipe(self) -> Recipe:
        self._validate_params()
        if not self.relations or any(relation not in RELATIONS for relation in self.relations):
            raise InputError(f"relations must be some of {RELATIONS}, not {self.relations}")
        if any(departure not in DEPARTURES for departure in self.departures):
            raise InputError(f"departures must be among {DEPARTURES}, not {self.departures}")
        return Recipe(**{field.name: getattr(self, field.name) for field in fields(Recipe)})

    def _samples(self, X: Any, reset: bool, **checks: Any) -> np.ndarray:
        X = X if hasattr(X, "shape") else np.asarray(X)
        images = len(X.shape) > 2
        if not reset and images != isinstance(self._model.inputs, Images):
            seen = "a table" if images else "images (a single one goes in a list)"
            raise InputError(f"X has the shape {tuple(X.shape)}, but fit saw {seen}")
        if not images:
            return validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite=False, **checks)
        if reset:
            for stale in ("n_features_in_", "feature_names_in_"):
                self.__dict__.pop(stale, None)
        return channels_first(check_array(np.asarray(X), allow_nd=True, input_name="images", **checks))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """With the versioned file for the model, so that a pickle needs neither our private classes nor a GPU."""
        pickled = dict(super().__getstate__())
        return pickled | {"_model": dump_model(self._model, {})} if "_model" in pickled else pickled

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        super().__setstate__(_UNSAVED | pickled)
        if "_model" in pickled:
            self._model = load_model(pickled["_model"])[0]


def _with_tuples(parameters: dict[str, Any]) -> dict[str, Any]:
    """TOML and JSON have only lists."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in parameters.items()}


def _threshold(scores: np.ndarray, labels: np.ndarray, alpha: float) -> float:
    """Flags `alpha` of the normal samples. Unlabelled ones that score below the median outlier do not count."""
    normal = labels != OUTLIER
    if not normal.all() and (outlying := np.median(scores[~normal])) < np.median(scores[normal]):
        normal &= (labels == NORMAL) | (scores > outlying)
    return float(np.quantile(scores[normal], alpha))


def _torch_device(device: str) -> torch.device:
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("the device is 'cuda', but torch finds no GPU here: use 'auto' or 'cpu'")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")
