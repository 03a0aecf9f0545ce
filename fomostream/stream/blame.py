"""Put an outlier down to the user's own columns."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fomostream.compiled.pinned import joined
from fomostream.evidence import Statistic as S
from fomostream.model.kernels.explain import explain
from fomostream.schema.cells import LARGEST, as_given
from fomostream.schema.features import Features, category_values, tabulate
from fomostream.schema.roles import Role
from fomostream.signals.scales import BULK, Scales, tails_out
from fomostream.stream.context import Context
from fomostream.stream.reading import Reading
from fomostream.stream.results import Cause, Measure, Symptom

MOST_NAMED = 3
# Further columns are named if they have this much of the first one's blame, or as much as a novel cell.
WORTH_NAMING = 0.4
# Blame is in squared standard deviations. A novel cell counts as 20 of them, and the reach of a tail as 3.
NOVEL_BLAME, TAIL_BLAME = 400.0, 9.0

# The statistics that are a value less what it should have been, and those that only say how a column has behaved
# lately.
# Relations are left to the table evidence, which can tell a bad column from those that it drags along.
ERRORS = [S.FORECAST_ERROR, S.SEASON_ERROR, S.ANALOGUE_ERROR]
SYMPTOMS = {
    S.LEVEL_16: (Symptom.LOW, Symptom.HIGH),
    S.LEVEL_64: (Symptom.LOW, Symptom.HIGH),
    S.SEASON_ERROR_8: (Symptom.LOW, Symptom.HIGH),
    S.ROUGHNESS_32: (Symptom.STUCK, Symptom.NOISY),
    S.STUCK: (Symptom.STUCK, Symptom.STUCK),
    S.ANALOGUE_MISS_8: (Symptom.PATTERN, Symptom.PATTERN),
}
_SYMPTOMS = np.array(list(SYMPTOMS.values()))


class Finding(NamedTuple):
    """Arrays are (rows, columns)."""

    amounts: np.ndarray
    seen: np.ndarray
    expected: np.ndarray
    symptoms: np.ndarray
    walls: np.ndarray  # the wall clock where the calendar says what is expected, and NaN elsewhere

    @classmethod
    def of_values(cls, amounts: np.ndarray, seen: np.ndarray, expected: np.ndarray) -> "Finding":
        return cls(amounts, seen, expected, np.full(amounts.shape, Symptom.VALUE), np.full(amounts.shape, np.nan))


@dataclass
class Blame:
    """How much each column is to blame in each of some rows."""

    names: list[str]
    finding: Finding
    measures: list[Measure]

    def shares(self, row: int) -> dict[str, float]:
        amounts = self.finding.amounts[row] + 1e-12
        return {self.names[j]: float(amounts[j] / amounts.sum()) for j in np.argsort(-amounts, kind="stable")}

    def causes(self, labels: Mapping[float, str], units: Mapping[str, float]) -> list[list[Cause]]:
        worst = np.argsort(-self.finding.amounts, axis=1, kind="stable")[:, :MOST_NAMED]
        parts = (np.take_along_axis(array, worst, 1).tolist() for array in self.finding)
        return [
            [
                Cause(
                    self.names[column],
                    as_given(seen, labels, units.get(self.names[column], 1)),
                    as_given(expected, labels, units.get(self.names[column], 1)),
                    Symptom(symptom),
                    self.measures[column],
                    None if math.isnan(wall) else wall,
                    amount,
                )
                for column, amount, seen, expected, symptom, wall in zip(*cells, strict=True)
                if amount >= min(WORTH_NAMING * cells[1][0], NOVEL_BLAME)
            ]
            for cells in zip(worst.tolist(), *parts, strict=True)
        ]


def blame(contexts: Sequence[Context], owners: np.ndarray, reading: Reading, chosen: np.ndarray) -> Blame:
    """For the `chosen` of the rows that were read. `owners` has the context of each of those."""

    def each(parts: Iterable[Any]) -> np.ndarray:
        """From one for each context, one for each row."""
        stacked = np.array(list(parts))
        return stacked[owners] if len(stacked) > 1 else stacked

    (measured, times), (rows, usual, _) = reading.measured, reading.adjusted
    rows, all_features = rows[chosen], [context.features for context in contexts]
    features, table = all_features[0], tabulate(all_features, owners, rows).features
    amounts, wanted = explain(joined([context.scorer.pins for context in contexts]), owners, table)
    numbers = _blame_numbers(features, rows, table, amounts, wanted)
    if reading.trace:
        timelines = [context.timeline for context in contexts if context.timeline]
        scales = Scales(*map(each, zip(*(timeline.scales for timeline in timelines), strict=True)))
        units = each((timeline.centre, timeline.spread) for timeline in timelines)
        numbers = _with_the_past(numbers, scales, units[:, 0], units[:, 1], reading.trace.statistics[chosen])
    seen, expected = features.numbers(measured[chosen]), numbers.expected
    if usual is not None and times:
        # The calendar speaks unless the value is much nearer to it than to the other guess.
        expected = expected + np.nan_to_num(seen - features.numbers(rows))
        by_calendar = ~np.isnan(usual[chosen]) & ~(np.abs(seen - usual[chosen]) < np.abs(seen - expected) / 2)
        expected = np.where(by_calendar, usual[chosen], expected)
        numbers.walls[:] = np.where(by_calendar, times.wall[chosen, None], np.nan)
    seen = measured[chosen][:, features.sources]
    expected = _possible(expected, seen, *each((own.low, own.high, own.whole) for own in all_features).swapaxes(0, 1))
    finding = numbers._replace(seen=seen, expected=expected)
    if features.categories:
        parts = [
            _blame_categories(own, rows[owners == owner], amounts[owners == owner], wanted[owners == owner])
            for owner, own in enumerate(all_features)
        ]
        finding = Finding(*(np.c_[left, np.concatenate(right)] for left, *right in zip(finding, *parts, strict=True)))
    names = features.numeric + [category.name for category in features.categories]
    gain = Measure.GAIN_A_SECOND if times else Measure.GAIN_A_RECORD
    return Blame(names, finding, [gain if contexts[0].roles[name] is Role.RATE else Measure.CELL for name in names])


def _blame_numbers(
    features: Features, rows: np.ndarray, table: np.ndarray, amounts: np.ndarray, wanted: np.ndarray
) -> Finding:
    d, absent = len(features.numeric), np.isnan(features.numbers(rows))
    for_gaps = np.where(features.missing_slots >= 0, amounts[:, features.missing_slots], NOVEL_BLAME * absent)
    expected = np.where(absent, table[:, :d], wanted[:, :d])
    return Finding.of_values(amounts[:, :d] + for_gaps, rows[:, features.sources], expected)


def _possible(
    expected: np.ndarray, seen: np.ndarray, least: np.ndarray, most: np.ndarray, whole: np.ndarray
) -> np.ndarray:
    """The nearest values that could be recorded: a count is whole, and not negative."""
    expected = np.where(whole, expected.round(), expected)
    # A column that is on the move can be expected past its range, where its value is too.
    low, high = np.fmin(least, seen), np.where(seen <= LARGEST, np.fmax(most, seen), most)
    return expected.clip(np.where(least >= 0, low.clip(0), low), high) + 0.0


def _with_the_past(
    table: Finding, scales: Scales, centre: np.ndarray, spread: np.ndarray, statistics: np.ndarray
) -> Finding:
    """Add the blame of each column's worst statistic. Where that is the larger, it also says what is wrong."""
    d = centre.shape[1]
    out, sharpness = tails_out(scales, statistics)[..., :d], scales.per_unit[:, BULK].sum(axis=1)[:, ERRORS, :d]
    errors, lately = np.abs(out[:, ERRORS]), out[:, list(SYMPTOMS)]
    by_error, by_symptom = TAIL_BLAME * errors.max(axis=1) ** 2, TAIL_BLAME * np.abs(lately).max(axis=1) ** 2
    # The best guess comes from the error that is usually the least.
    best = np.argmax(np.where(errors >= 0.5 * errors.max(axis=1, keepdims=True), sharpness, -1), axis=1)
    error = np.take_along_axis(statistics[:, ERRORS, :d], best[:, None], 1)[:, 0]
    guess = centre + spread * (statistics[:, S.LEVEL, :d] - error)
    worst = np.abs(lately).argmax(axis=1)
    symptoms = _SYMPTOMS[worst, (np.take_along_axis(lately, worst[:, None], 1)[:, 0] > 0).astype(int)]
    lasting = by_symptom > np.maximum(table.amounts, by_error)
    expected = np.where(np.maximum(by_error, by_symptom) > table.amounts, guess, table.expected)
    return table._replace(
        amounts=table.amounts + np.maximum(by_error, by_symptom),
        expected=expected,
        symptoms=np.where(lasting, symptoms, Symptom.VALUE),
    )


def _blame_categories(features: Features, rows: np.ndarray, amounts: np.ndarray, wanted: np.ndarray) -> Finding:
    parts = []
    for _, source, known, slots in features.categories:
        seen = rows[:, source]
        matches = category_values(seen)[:, None] == known
        # A category is only blamed for not being something else, so expect the likeliest other value.
        others = np.where(matches[:, : slots.stop - slots.start], -np.inf, wanted[:, slots])
        expected = known[others.argmax(axis=1)]
        total = amounts[:, slots].sum(axis=1) + NOVEL_BLAME * ~matches.any(axis=1)
        parts.append(Finding.of_values(total, seen, np.where(expected == -np.inf, np.nan, expected)))
    return Finding(*map(np.column_stack, zip(*parts, strict=True)))
