"""Put an outlier down to the user's own columns."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fomostream.cause import Cause, Measure, Symptom
from fomostream.model.kernels.explain import explain
from fomostream.schema.cells import as_given
from fomostream.schema.features import Category, category_values
from fomostream.schema.roles import Role
from fomostream.stream.blame import NOVEL_BLAME
from fomostream.stream.passes import Pass
from fomostream.stream.tables import Table

MOST_NAMED = 3
# Further columns are named if they have this much of the first one's blame, or the second in any case.
WORTH_NAMING, PLAIN_BLAME = 0.4, 100.0


class Finding(NamedTuple):
    """Arrays are (rows, columns)."""

    amounts: np.ndarray
    seen: np.ndarray
    expected: np.ndarray
    symptoms: np.ndarray
    walls: np.ndarray  # the wall clock where the calendar says what is expected, and NaN elsewhere
    spreads: np.ndarray


class Blame:
    """How much each column is to blame in the `chosen` rows of a pass, which must have their reports."""

    def __init__(self, done: Pass, chosen: np.ndarray) -> None:
        schema, reports = done.schema, done.reports[chosen]
        self.names, d = schema.numeric + schema.named(Role.CATEGORY), len(schema.numeric)
        self.numeric, self.judged = d, np.flatnonzero([name not in schema.inputs for name in self.names])
        gain = Measure.GAIN_A_RECORD if schema.time is None else Measure.GAIN_A_SECOND
        self.measures = [gain if schema.roles[name] is Role.RATE else Measure.CELL for name in self.names]
        shape, seen = (len(chosen), len(self.names)), done.rows[chosen][:, schema.places(self.names)]
        # A number may be beyond those that stand for text, so which are text is kept apart.
        self.is_text = np.c_[np.isnan(reports["measured"]), np.ones((len(chosen), shape[1] - d), bool)]
        self.finding = found = Finding(
            np.zeros(shape), seen, np.empty(shape), np.full(shape, Symptom.VALUE), *np.full((2, *shape), np.nan)
        )
        found.amounts[:, :d], found.expected[:, :d], found.symptoms[:, :d] = (
            reports[name] for name in ("blame", "expected", "symptom")
        )
        found.spreads[:, :d] = reports["spread"]
        seen[:, :d] = np.where(self.is_text[:, :d], seen[:, :d], reports["measured"])
        found.walls[:, :d] = np.where(reports["is_on_calendar"], done.outcomes["wall"][chosen, None], np.nan)
        for key, (_, start, stop) in zip(done.keys, done.turns.tolist(), strict=True) if done.measured else ():
            own = slice(*chosen.searchsorted([start, stop]))
            if key.table and own.start < own.stop:
                _add_table(key.table, done.measured[key][chosen[own] - start], found.amounts[own], found.expected[own])

    def shares(self, row: int) -> dict[str, float]:
        amounts = self.finding.amounts[row, self.judged] + 1e-12
        order = np.argsort(-amounts, kind="stable")
        return {self.names[self.judged[j]]: float(amounts[j] / amounts.sum()) for j in order}

    def causes(self, labels: Mapping[float, str]) -> list[list[Cause]]:
        worst = self.judged[np.argsort(-self.finding.amounts[:, self.judged], axis=1, kind="stable")[:, :MOST_NAMED]]
        parts = (np.take_along_axis(array, worst, 1).tolist() for array in (*self.finding, self.is_text))
        return [
            [
                Cause(
                    self.names[column],
                    as_given(seen, labels) if is_text else seen,
                    expected if column < self.numeric else as_given(expected, labels),
                    Symptom(symptom),
                    self.measures[column],
                    None if math.isnan(wall) else wall,
                    amount,
                    spread,
                )
                for column, amount, seen, expected, symptom, wall, spread, is_text in zip(*cells, strict=True)
                if amount >= min(WORTH_NAMING * cells[1][0], PLAIN_BLAME)
            ]
            for cells in zip(worst.tolist(), *parts, strict=True)
        ]


def _add_table(table: Table, rows: np.ndarray, amounts: np.ndarray, expected: np.ndarray) -> None:
    """Add the blame that the table evidence gives, and fill in what is expected of the categories."""
    features, cells = table.features, table.table(rows := table.in_units(rows))
    blame, wanted = explain(table.scorer.geometry, cells) if table.scorer else np.zeros((2, *cells.shape))
    d = len(features.sources)
    amounts[:, :d] += blame[:, :d]
    amounts[:, features.gappy] += blame[:, d : d + len(features.gappy)]
    for column, category in enumerate(features.categories, d):
        amounts[:, column], expected[:, column] = _blame_category(category, rows, blame, wanted)


def _blame_category(
    category: Category, rows: np.ndarray, blame: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    _, source, known, slots, familiar = category
    matches = category_values(rows[:, source])[:, None] == known
    # A category is only blamed for not being something else, so expect the likeliest other value.
    expected = known[np.where(matches[:, : slots.stop - slots.start], -np.inf, wanted[:, slots]).argmax(axis=1)]
    is_novel = ~np.isin(category_values(rows[:, source]), familiar)
    return blame[:, slots].sum(axis=1) + NOVEL_BLAME * is_novel, np.where(expected == -np.inf, np.nan, expected)
