"""What needs a fit to the context's rows: the table layers, the known categories, and the likeness to verdicts.

The fit is a function of the rows that it was given at a review. It tells the step what it finds through hints.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fomostream.compiled.threads import single_threaded_blas
from fomostream.gpu.dispatch import table_logits
from fomostream.model.kernels.copies import resent
from fomostream.model.scorer import Model, Scorer
from fomostream.model.trimmed import TrimmedSample
from fomostream.schema.cells import LARGEST, unfolded
from fomostream.schema.features import FAMILIAR_COUNT, Features, category_values
from fomostream.schema.roles import Role
from fomostream.schema.schema import Schema, Tables
from fomostream.settings import Settings
from fomostream.signals.curves import Curves
from fomostream.stream.exchange import Like
from fomostream.stream.feedback import Feedback
from fomostream.stream.verdicts import Verdicts

# In this unit the largest float is under LARGEST, and no digit of an ordinary number is lost.
HUGE_UNIT = 2.0**700
# Unless the order of records is turned off, the matches see the whole context, and the fit this many of its rows.
SAMPLED_ROWS = {Tables.NONE: 1280, Tables.BESIDE: 1280, Tables.LEADING: 2560}
# Each fit's logits are shifted so that the median of this many of its rows has this logit.
MEDIAN_ROWS, MEDIAN_LOGIT = 128, -4.5
# A gross outlier is this many times as far above the high logits as those are above the median.
FAR_ABOVE = 2.5


def needs_table(schema: Schema, verdicts: Verdicts) -> bool:
    return bool(schema.used and (schema.tables or verdicts.fitted or len(schema.used) > len(schema.numeric)))


def table_rows(schema: Schema, context: np.ndarray, settings: Settings) -> np.ndarray:
    """Of a context in the schema's used columns. A sample has the first few rows of each category, however rare."""
    if settings.temporal == "off":
        return context
    chosen = [evenly(len(context), SAMPLED_ROWS[schema.tables])]
    for cells in context.T[[role is Role.CATEGORY for role in schema.used.values()]]:
        order = np.argsort(values := category_values(cells), kind="stable")
        chosen.append(order[np.arange(len(order)) - values[order].searchsorted(values[order]) < FAMILIAR_COUNT])
    return context[np.unique(np.concatenate(chosen))]


def evenly(count: int, most: int) -> np.ndarray:
    """Up to `most` indices, one from each stretch. The places vary, so that they cannot keep step with a period."""
    edges = np.arange(min(count, most) + 1) * count // min(count, most)
    return edges[:-1] + (np.arange(len(edges) - 1) * 0.618034 % 1 * np.diff(edges)).astype(int)


class Table:
    """All rows are as measured, in the schema's used columns. Only `rows` is saved: the rest is made when needed."""

    def __init__(
        self,
        rows: np.ndarray,
        schema: Schema,
        verdicts: Verdicts,
        settings: Settings,
        model: Model,
        curves: Curves | None,
    ) -> None:
        self.rows, self.verdicts, self.seed, self.model = rows, verdicts, settings.seed, model
        self.roles, self.part, self.curves = schema.used, schema.tables, curves

    def hint(self, rows: np.ndarray, hints: np.ndarray, logits: Callable[[Scorer, np.ndarray], np.ndarray]) -> None:
        rows = self.in_units(rows)
        table = self.table(rows)
        if self.features.categories:
            hints["is_novel"] = self.features.is_novel(rows)
        if self.scorer:
            hints["has_table"], hints["table_logit"] = True, logits(self.scorer, table) + self._shift
            if self._trimmed:
                hints["table_logit"] += self._trimmed.logits(table)
        if feedback := self.feedback:
            hints["boost"], hints["like"] = (
                feedback.boost(rows),
                np.select(feedback.match(rows), [Like.FAULT, Like.NORMAL]),
            )

    def stand_out(self, rows: np.ndarray) -> np.ndarray:
        """Which of its own rows score far above the rest. More than a tenth of them never do."""
        logits = table_logits(self.scorer, self.table(self.in_units(rows))) if self.scorer else np.zeros(len(rows))
        median, high = np.quantile(logits, [0.5, 0.9], method="higher")
        return logits > high + FAR_ABOVE * (high - median + 0.25)

    def in_units(self, rows: np.ndarray) -> np.ndarray:
        """As the fit sees them. With inputs, that is what they leave unexplained."""
        if self.curves:
            return self.curves.residuals(rows)
        return (
            rows
            if self._units is None and not (rows < -LARGEST).any()
            else unfolded(rows, 1 if self._units is None else self._units)
        )

    def table(self, rows: np.ndarray) -> np.ndarray:
        features, table = self.features, self.features.table(rows)
        if self.part is Tables.BESIDE:
            # A column of a series may well have wandered since the fit. That is for the time layer to judge.
            table[:, : len(features.sources)] = table[:, : len(features.sources)].clip(features.low, features.high)
        return table

    @cached_property
    def features(self) -> Features:
        return Features(self.roles, self.in_units(self.rows))

    @cached_property
    def feedback(self) -> Feedback | None:
        if not (fitted := self.verdicts.fitted):
            return None
        rows, is_outlier = self.in_units(self.verdicts.cells(tuple(self.roles))), self.verdicts.is_outlier
        with single_threaded_blas():
            feedback = Feedback(self.features, self.in_units(self.rows), rows[:fitted], is_outlier[:fitted], self.seed)
            feedback.add(rows[fitted:], is_outlier[fitted:])
        return feedback

    @cached_property
    def scorer(self) -> Scorer | None:
        if not self.part:
            return None
        table = self.features.table(self.in_units(self.rows))[self.feedback.trusted if self.feedback else slice(None)]
        if self.part is Tables.BESIDE:
            # A new record is far in time from the newest of these rows, so they must not lean on those near them.
            return Scorer(self.model, table, len(table) // 10, self.seed)
        # Rows that came twice are each other's neighbours, and would make all the others look lonely.
        return Scorer(self.model, np.delete(table, resent(table), 0) if len(table) >= 48 else table, 0, self.seed)

    @cached_property
    def _trimmed(self) -> TrimmedSample | None:
        # Confirmed faults tell better which rows to doubt. They take over at a replay, which calibrates anew.
        if self.part is not Tables.LEADING or self.verdicts.is_outlier[: self.verdicts.replayed].any():
            return None
        assert self.scorer is not None
        return TrimmedSample(self.scorer)

    @cached_property
    def _shift(self) -> float:
        assert self.scorer is not None
        sample = self.scorer.context[evenly(len(self.scorer.context), MEDIAN_ROWS)]
        return MEDIAN_LOGIT - float(np.median(table_logits(self.scorer, sample)))

    @cached_property
    def _units(self) -> np.ndarray | None:
        is_huge = np.count_nonzero(self.rows < -LARGEST, axis=0) > np.count_nonzero(
            np.abs(self.rows) <= LARGEST, axis=0
        )
        return np.where(is_huge, HUGE_UNIT, 1) if is_huge.any() else None
