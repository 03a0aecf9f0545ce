"""The scikit-learn face."""

from typing import TYPE_CHECKING, Any, Self

import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fomostream.errors import InputError
from fomostream.frames import as_frame, from_table
from fomostream.schema.cells import Records, encode_numbers
from fomostream.settings import NONE, Settings
from fomostream.state import streams as state
from fomostream.stream.engine import Engine
from fomostream.stream.step import logit_at
from fomostream.stream.verdicts import NORMAL, OUTLIER, UNKNOWN

if TYPE_CHECKING:
    from fomostream.hscl.detector import HSCLDetector

__all__ = ["FoMoOutlierDetector", "HSCLDetector"]


def __getattr__(name: str) -> Any:
    # It needs torch, which takes seconds to import.
    if name == "HSCLDetector":
        from fomostream.hscl.detector import HSCLDetector

        return HSCLDetector
    raise AttributeError(f"module 'fomostream.sklearn' has no attribute {name!r}")


class FoMoOutlierDetector(OutlierMixin, BaseEstimator):
    """Zero-shot outlier detection for tables whose rows have no order.

    `fit` trains nothing: it takes `X` as the context that a frozen, pretrained network scores new rows against. Columns
    need no scaling, and NaN is a missing value. In a pandas or polars frame they may be text or categories.

    Parameters
    ----------
    context_size : int, default=5000
        The most rows of `X` to use. If it has more, a random sample is taken.
    alpha : float, default=0.01
        The share of new, normal rows that `predict` flags.
    model : str, default=None
        A checkpoint file to use instead of the shipped one.
    device : {"auto", "cpu", "cuda"}, default="auto"
    seed : int, default=0

    Attributes
    ----------
    offset_ : float
        `decision_function` is `score_samples` less this.

    Examples
    --------
    >>> import numpy as np
    >>> from fomostream.sklearn import FoMoOutlierDetector
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> FoMoOutlierDetector().fit(X).predict([[0.1, -0.2, 0.3], [0.1, 9.0, 0.3]])
    array([ 1, -1])
    """

    def __init__(
        self,
        context_size: int = Settings.context_size,
        alpha: float = Settings.alpha,
        model: str | None = None,
        device: str = Settings.device,
        seed: int = Settings.seed,
    ) -> None:
        self.context_size = context_size
        self.alpha = alpha
        self.model = model
        self.device = device
        self.seed = seed

    def fit(self, X: Any, y: Any = None, labels: Any = None) -> Self:
        """`y` is ignored. `labels` has a verdict for each row: 1 outlier, 0 normal or -1 unknown."""
        records = self._records(X, reset=True, ensure_min_samples=2)
        labels = np.full(len(records.values), UNKNOWN) if labels is None else np.asarray(labels)
        if labels.shape != (len(records.values),) or not np.isin(labels, [OUTLIER, NORMAL, UNKNOWN]).all():
            raise InputError(f"labels must hold 1, 0 or -1 for each of the {len(records.values)} rows")
        if np.count_nonzero(labels != OUTLIER) < 2:
            raise InputError("at least 2 rows must not be labelled as outliers")
        self._engine = engine = Engine(self._settings())
        self._key = key = engine.new_key()
        # Shuffled, since the engine keeps and calibrates on the latest rows.
        order = np.random.default_rng(self.seed).permutation(len(labels))
        judged = order[labels[order] != UNKNOWN]
        engine.take_verdicts(key, records.take(judged), labels[judged] == OUTLIER)
        engine.start_from(key, records.take(order[labels[order] != OUTLIER][-self.context_size :]))
        self._set_offset()
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """The negated outlier score: lower is more abnormal. A row of the context is not its own neighbour."""
        check_is_fitted(self)
        return -self._engine.scores(self._key, self._records(X, reset=False))

    def decision_function(self, X: Any) -> np.ndarray:
        """Negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """-1 for outliers, and 1 for inliers."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _set_offset(self) -> None:
        # With no value in any column, every row scores 0, and none is an outlier.
        key = self._engine.ready(self._key)
        self.offset_ = -float(np.logaddexp(0, logit_at(key.block.address, float(self.alpha)) if key.schema.used else 0))

    def _records(self, X: Any, reset: bool, **checks: Any) -> Records:
        if nw.dependencies.is_into_dataframe(X):
            frame = as_frame(X)[:, : X.shape[1]]
            if not all(kind.is_numeric() for kind in frame.schema.dtypes()):
                validate_data(self, X, reset=reset, skip_check_array=True)
                return from_table(frame.rename(dict(zip(frame.columns, self._names(), strict=True))))
        X = validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite=False, **checks)
        return encode_numbers(self._names(), X)

    def _names(self) -> tuple[str, ...]:
        return tuple(f"{index:04}" for index in range(self.n_features_in_))

    def _settings(self) -> Settings:
        parameters = {name: getattr(self, name) for name in ("context_size", "alpha", "model", "device", "seed")}
        return Settings(temporal="off", time=NONE, columns=self._names(), **parameters)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """With the versioned state for the engine, so that a pickle does not depend on our private classes."""
        pickled = dict(super().__getstate__())
        if "_engine" in pickled:
            pickled["_engine"] = state.dump_part({"": pickled.pop("_key")}, self._engine)
        return pickled

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        super().__setstate__(pickled)
        if "_engine" in pickled:
            self._engine = Engine(self._settings())
            self._key = state.load_part(pickled["_engine"], self._engine)[""]
            # The scores of a newer model need an offset of their own.
            self._set_offset()
