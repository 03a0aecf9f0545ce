"""Put an outlier down to the user's own columns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fomostream.model.kernels.explain import explain
from fomostream.stream import filters
from fomostream.stream.cells import is_number, show
from fomostream.stream.context import Context
from fomostream.stream.features import Features, category_values

MOST_NAMED = 3
# A reason names further columns if they have this much of the first one's blame, or as much as a novel cell.
WORTH_NAMING = 0.4
# The model's blame is in squared standard deviations. A novel cell counts as 20, and an alarm's logit as 4.
NOVEL_BLAME, BLAME_PER_LOGIT = 400.0, 16.0
LEVEL, SMOOTH = filters.SLOTS.index("level_slot"), filters.SLOTS.index("smooth_slot")


@dataclass
class Blame:
    """Arrays are (rows, columns)."""

    names: list[str]
    amounts: np.ndarray
    seen: np.ndarray
    expected: np.ndarray
    # Where a column is mainly blamed for how it has behaved lately, and not for this one value.
    remarks: np.ndarray

    def shares(self, row: int) -> dict[str, float]:
        amounts = self.amounts[row] + 1e-12
        return {self.names[j]: float(amounts[j] / amounts.sum()) for j in np.argsort(-amounts, kind="stable")}

    def reasons(self, labels: Mapping[float, str]) -> list[str]:
        worst = np.argsort(-self.amounts, axis=1, kind="stable")[:, :MOST_NAMED]
        amounts, seen, expected, remarks = (
            np.take_along_axis(array, worst, 1).tolist()
            for array in (self.amounts, self.seen, self.expected, self.remarks)
        )
        return [
            "; ".join(
                _phrase(self.names[column], seen[row][rank], expected[row][rank], remarks[row][rank], labels)
                for rank, column in enumerate(columns)
                if amounts[row][rank] >= min(WORTH_NAMING * amounts[row][0], NOVEL_BLAME)
            )
            for row, columns in enumerate(worst.tolist())
        ]


def blame(context: Context, rows: np.ndarray, state: np.ndarray, past: np.ndarray, chosen: np.ndarray) -> Blame:
    """For the `chosen` of the consecutive `rows`."""
    features = context.features
    trace = np.zeros((len(rows), len(features.numeric), filters.TRACE))
    values = features.derive(rows, state, past, trace).features[chosen]
    amounts, wanted = explain(context.scorer.geometry, values)
    parts = [
        _blame_numbers(features, rows[chosen], amounts, wanted, values, trace[chosen]),
        *_blame_categories(features, rows[chosen], amounts, wanted),
    ]
    names = features.numeric + [category.name for category in features.categories]
    return Blame(names, *(np.column_stack(arrays) for arrays in zip(*parts, strict=True)))


def _blame_numbers(
    features: Features, rows: np.ndarray, amounts: np.ndarray, wanted: np.ndarray, values: np.ndarray, trace: np.ndarray
) -> tuple[np.ndarray, ...]:
    tracks = features.tracks
    seen = rows[:, tracks["source"]]
    slots = np.stack([tracks[slot] for slot in filters.SLOTS])
    by_kind = np.where(slots >= 0, amounts[:, slots], -1e-12)  # (rows, kinds, columns)
    # Each kind of feature moves with the value, so the value is off by as much as the feature is.
    guesses = seen[:, None] - values[:, slots] + wanted[:, slots]
    guesses[:, LEVEL] = wanted[:, slots[LEVEL]]
    worst_kind = by_kind[:, :-1].argmax(axis=1)
    expected = np.take_along_axis(guesses, worst_kind[:, None], 1)[:, 0]
    by_model = by_kind.sum(axis=1).clip(0)
    drift, noise = (
        BLAME_PER_LOGIT * trace[:, :, filters.DRIFT_ALARM],
        BLAME_PER_LOGIT * trace[:, :, filters.NOISE_ALARM],
    )
    absent, drifted = ~is_number(seen), (drift > by_model) | (worst_kind == SMOOTH)
    expected = np.where(absent | drifted, tracks["centre"], expected)
    total = by_model + drift + np.abs(noise) + NOVEL_BLAME * (absent & (tracks["missing_slot"] < 0))
    by_noise, high = np.abs(noise) > by_model + drift, trace[:, :, filters.TRACED_SMOOTH] > 0
    remarks = np.select(
        [absent, by_noise & (noise > 0), by_noise, drifted & high, drifted],
        ["", ", noisier than usual", ", stuck or too steady", ", high lately", ", low lately"],
        "",
    )
    return total, seen, expected, remarks


def _blame_categories(
    features: Features, rows: np.ndarray, amounts: np.ndarray, wanted: np.ndarray
) -> list[tuple[np.ndarray, ...]]:
    parts: list[tuple[np.ndarray, ...]] = []
    for _, source, known, slots in features.categories:
        seen = rows[:, source]
        matches = category_values(seen)[:, None] == known
        # A category is only blamed for not being something else, so expect the likeliest other value.
        others = np.where(matches[:, : slots.stop - slots.start], -np.inf, wanted[:, slots])
        expected = known[others.argmax(axis=1)]
        total = amounts[:, slots].sum(axis=1) + NOVEL_BLAME * ~matches.any(axis=1)
        parts.append((total, seen, np.where(expected == -np.inf, np.nan, expected), np.full(len(rows), "")))
    return parts


def _phrase(name: str, seen: float, expected: float, remark: str, labels: Mapping[float, str]) -> str:
    # Enough digits to show the difference, even on top of a large offset.
    ratio = abs(expected / (seen - expected)) if seen != expected else 0
    digits = (
        min(3 + int(math.log10(ratio)), 15) if ratio > 1 else 3 if math.isfinite(ratio) and seen not in labels else 6
    )
    rounded = expected if expected in labels else float(f"{expected:.{digits}g}")
    return f"{name}={show(seen, labels)} (expected {show(rounded, labels)}{remark})"
