"""The River face."""

import math
import threading
import warnings
from collections.abc import Hashable, Mapping, Sequence
from datetime import timedelta
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from river import base

from fomostream.frames import flat, from_flat, from_table, names_of
from fomostream.schema.cells import Records
from fomostream.settings import Settings, read_span
from fomostream.state import streams as state
from fomostream.stream.batches import process
from fomostream.stream.causes import Blame
from fomostream.stream.engine import Engine
from fomostream.stream.exchange import rules_of
from fomostream.stream.passes import Pass
from fomostream.stream.single import Single

Record = Mapping[Any, Any]


class FoMoDetector(base.AnomalyDetector):
    """Zero-shot outlier detection: a frozen, pretrained network scores each record against recent inliers.

    Scores are at least 0, higher when more abnormal, and have no ceiling. They are 0 during the warm-up. Features need
    no scaling, and may be numbers, booleans, text or missing. Call `learn_one` on every record, outliers too: the
    detector decides for itself what joins its context.

    Parameters
    ----------
    context_size
        The most recent inliers to score against, up to 5,000.
    warmup
        Records to learn from before scoring starts, or a duration: a `timedelta`, or text such as "2h".
    alpha
        The share of normal records that `predict_one` flags.
    adapt_after
        A run of outliers this long, in records or as a duration, becomes the new normal. With "never", nothing is
        learned after the warm-up.
    temporal
        With "auto", what the past says of each record is evidence too. With "off", the order of records is not used.
    model
        A checkpoint file to use instead of the shipped one.
    device
        "auto", "cpu" or "cuda".
    seed
        Seeds every random choice.
    time
        The feature that holds each record's own time, or "none". By default it is found where one plainly does.
    timezone
        The IANA zone whose days and weeks the stream follows. By default, each stamp's own wall clock.
    counters
        The running totals, which are scored by their rate, or "none". By default they are found.
    date_order
        "dmy" or "mdy" settles a date such as 03/04/2025.
    inputs
        Features that explain the others, such as load or weather. They are never blamed.

    Examples
    --------
    >>> import random
    >>> from fomostream import FoMoDetector

    >>> noise = random.Random(0)
    >>> detector = FoMoDetector()
    >>> for _ in range(500):
    ...     detector.learn_one({"temperature": noise.gauss(20, 1), "pressure": noise.gauss(1000, 5)})

    >>> detector.predict_one({"temperature": 20.5, "pressure": 998})
    False
    >>> fault = {"temperature": 35, "pressure": 998}
    >>> detector.predict_one(fault)
    True
    >>> next(iter(detector.explain_one(fault)))
    'temperature'

    """

    def __init__(
        self,
        context_size: int = Settings.context_size,
        warmup: int | str | timedelta = Settings.warmup,
        alpha: float = Settings.alpha,
        adapt_after: int | str | timedelta = Settings.adapt_after,
        temporal: str = Settings.temporal,
        model: str | None = None,
        device: str = Settings.device,
        seed: int | None = Settings.seed,
        time: str | None = None,
        timezone: str | None = None,
        counters: str | Sequence[str] | None = None,
        date_order: str = Settings.date_order,
        inputs: str | Sequence[str] | None = None,
    ) -> None:
        self.context_size = context_size
        self.warmup = warmup
        self.alpha = alpha
        self.adapt_after = adapt_after
        self.temporal = temporal
        self.model = model
        self.device = device
        self.seed = seed
        self.time = time
        self.timezone = timezone
        self.counters = counters
        self.date_order = date_order
        self.inputs = inputs
        self._engine = Engine(
            Settings(
                context_size,
                read_span(warmup),
                alpha,
                read_span(adapt_after),
                temporal,
                model,
                device,
                seed or 0,
                time=None if time is None else str(time),
                timezone=None if timezone is None else str(timezone),
                date_order=date_order,
                counters=names_of(counters),
                inputs=names_of(inputs),
            )
        )
        self._key = self._engine.new_key()
        # Threads take turns at it. It holds the last record scored, so learning that costs no second inference.
        self._turn, self._single = threading.RLock(), Single(self._engine, self._key)
        self._last: tuple[Record, Pass] | None = None
        # The stream's time is checked once for each review.
        self._checked = 0

    def score_one(self, x: Record) -> float:
        """Score `x` as the next record of the stream. The detector does not change."""
        return self._outcome(x, "score", 0.0)

    def learn_one(self, x: Record) -> None:
        with self._turn:
            self._scored(x)
            self._last = None
            self._single.commit()
            self._learned()

    def p_value_one(self, x: Record) -> float:
        """The share of normal records expected to score as high as `x`. It is 1 during the warm-up."""
        return self._outcome(x, "p_value", 1.0)

    def predict_one(self, x: Record) -> bool:
        """Whether `x` is flagged, which it is when its p-value is at most `alpha`."""
        return self.p_value_one(x) <= self.alpha

    def explain_one(self, x: Record) -> dict[Hashable, float]:
        """Each feature's share of the blame, largest first. It is empty during the warm-up."""
        with self._turn:
            scored = self._reported(x)
            return _by_feature(x, Blame(scored, np.arange(1)).shares(0) if scored else {})

    def expected_one(self, x: Record) -> dict[Hashable, tuple[float, float, float]]:
        """For each numeric feature but the inputs: what is expected of it in `x`, and the two ends of its band.

        The band holds about `1 - alpha` of its normal values. It is empty during the warm-up.
        """
        with self._turn:
            if not (scored := self._reported(x)):
                return {}
        bands = scored.reports[0][["expected", "low", "high"]].tolist()
        named = zip(scored.schema.numeric, bands, strict=True)
        return _by_feature(x, {name: band for name, band in named if name not in scored.schema.inputs})

    def feedback_one(self, x: Record, is_outlier: bool) -> None:
        """Take an operator's verdict on `x`. It counts from the next record on."""
        if is_outlier not in (0, 1):
            raise ValueError(f"is_outlier must be True or False, not {is_outlier!r}")
        with self._turn:
            self._last = None
            names, cells, labels = from_flat(flat(x))
            record = Records(names, np.array([cells]), labels)
            self._engine.take_verdicts(self._key, record, np.array([bool(is_outlier)]))

    def score_many(self, X: Any = None, *, frame: Any = None) -> Any:
        """Score the rows as the next records of the stream, in order, none of which becomes a new normal.

        `X`, which may also be called `frame`, is a pandas or polars frame or an array. So is the result's kind.
        """
        table = frame if X is None else X
        with self._turn:
            scores = self._engine.scores(self._key, from_table(table))
        if not self._key.is_warm and len(scores) and not scores.any():
            warnings.warn(
                "the detector is in its warm-up, so every score is 0. Call learn_many first, "
                "or fomostream.score(frame) to score and learn each row in turn",
                stacklevel=2,
            )
        if isinstance(table, pd.DataFrame):
            return pd.Series(scores, table.index)
        if nw.dependencies.is_into_dataframe(table):
            return nw.new_series("score", scores, backend=nw.get_native_namespace(table)).to_native()
        return scores

    def learn_many(self, X: Any = None, *, frame: Any = None) -> None:
        """The same as `learn_one` on each row in turn."""
        with self._turn:
            self._last = None
            process(self._engine, self._key, from_table(frame if X is None else X), with_reasons=False)
            self._learned()

    def _outcome(self, x: Record, field: str, in_warm_up: float) -> float:
        with self._turn:
            value = self._scored(x).outcomes[field].item()
        return in_warm_up if math.isnan(value) else value

    def _scored(self, x: Record) -> Pass:
        if (last := self._last) and _equal(last[0], x):
            return last[1]
        cells = flat(x)
        if not (last and _equal(last[0], cells)):
            self._last = None
            last = self._last = cells, self._single.score(*from_flat(cells), self._engine.rules)
        return last[1]

    def _reported(self, x: Record) -> Pass | None:
        """None during the warm-up."""
        rules, self._last = rules_of(self._engine.settings, with_bands=True), None
        scored = self._single.score(*from_flat(flat(x)), rules)
        return None if math.isnan(scored.outcomes["score"].item()) else scored

    def _learned(self) -> None:
        if self._key.judged != self._checked:
            self._checked = self._key.judged
            self._engine.require_time(self._key)
            if doubt := self._key.doubt:
                warnings.warn(f'{doubt} Settle it with date_order="dmy" or "mdy"', stacklevel=3)

    def __getstate__(self) -> dict[str, Any]:
        """The parameters and the versioned state, so that a pickle does not depend on our private classes."""
        return {"parameters": self._get_params(), "state": state.dump_part({"": self._key}, self._engine)}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        FoMoDetector.__init__(self, **pickled["parameters"])
        self._key = self._single.key = state.load_part(pickled["state"], self._engine)[""]


def _by_feature(x: Record, by_name: dict[str, Any]) -> dict[Hashable, Any]:
    features = {str(feature): feature for feature in x}
    return {features.get(name, name): value for name, value in by_name.items()}


def _equal(cells: Record, other: Record) -> bool:
    try:
        return cells == other
    except (TypeError, ValueError):
        # pandas.NA will not say whether it equals a number, nor will an array.
        return False
