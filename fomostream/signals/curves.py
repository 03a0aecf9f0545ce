"""What a key's inputs explain of its other numeric columns, and how large an error goes with them.

Each column is an additive model: a linear spline of each input, and the products of pairs. Its noise is log-linear in
the same terms. Far from the inputs that the fit has seen, the size of an error grows with the distance.
"""

from typing import NamedTuple

import numpy as np

from fomostream.compiled.threads import single_threaded_blas
from fomostream.schema.cells import is_number, unfolded
from fomostream.schema.features import INDICATORS, category_values
from fomostream.schema.inference import units_of
from fomostream.schema.schema import Schema

# A spline has this many knots, and there are products of pairs among up to this many axes.
KNOTS, PAIRED_AXES = 15, 8
# The ridge on the bends and the products, and that on the slopes, for each row. Cross-validation picks a pair.
RIDGES = ((1e-5, 1e-6), (3e-4, 1e-6), (1e-2, 1e-6), (1e3, 1e-6), (1e3, 1e3))
NOISE_RIDGE, FOLDS, ROUNDS = 3e-3, 4, 3
# An error counts for at most this many usual ones, which are at least the second share of the column's unit.
REACH, LEAST_NOISE = 4.0, 0.003
# In an axis's unit: the bins that say where it has been, and the furthest that it counts.
BIN, FARTHEST = 0.1, 400.0
# For each unit of distance from those bins, a curve may be off by this many of its steepest slopes, and by the second
# of the column's unit.
DOUBTED_SLOPES, DOUBTED_UNITS = 2.0, 0.3


class Curves(NamedTuple):
    """Rows are as measured, in the schema's used columns. Shapes: a axes, t terms, m columns that are explained."""

    # (4, a): each one's column, the category that it indicates or else NaN, its origin and its unit.
    axes: np.ndarray
    seen: np.ndarray  # the bins that have been seen, in order, with each axis moved clear of the last
    terms: np.ndarray  # (3, t): the axis, the axis that it is multiplied by or else -1, and the knot
    # (6, m): each one's column, its place among the numeric ones, its unit, and its least, usual and most log noise.
    targets: np.ndarray
    weights: np.ndarray  # (2, m, t + 1): for the mean, and for the log of the noise
    doubts: np.ndarray  # (m, a)

    def given(self, rows: np.ndarray, numeric: int) -> np.ndarray:
        """(rows, numeric, 3): what is expected, which is NaN for an input, how many times the usual an error is, and
        whether that is more for doubt than for noise.
        """
        places, is_missing = _places(self.axes, rows)
        design, (_, own, unit, least, usual, most) = _design(self.terms, places)[:, None], self.targets
        moved, distance = _moved(places), np.inf
        for side in (-1, 0):
            nearest = self.seen.take(self.seen.searchsorted(moved) + side, mode="clip")
            distance = np.minimum(distance, np.abs(moved - nearest))
        # Sums in place of products of matrices, whose last bit depends on the number of rows.
        doubt = (np.where(is_missing, 1, np.maximum(distance - 1.5 * BIN, 0))[:, None] * self.doubts).sum(axis=2)
        noise = np.exp((design * self.weights[1]).sum(axis=2).clip(least, most))
        given = np.full((len(rows), numeric, 3), [np.nan, 1, 0])
        given[:, own.astype(int), 0] = (design * self.weights[0]).sum(axis=2) * unit
        given[:, own.astype(int), 1] = np.hypot(noise, doubt) / np.exp(usual)
        given[:, own.astype(int), 2] = doubt > noise
        return given

    def residuals(self, rows: np.ndarray) -> np.ndarray:
        """The rows, with what is left to judge of each numeric cell. The inputs are missing."""
        columns, own = self.targets[:2].astype(int)
        left, (expected, room, _) = rows.copy(), self.given(rows, own.max(initial=0) + 1)[:, own].transpose(2, 0, 1)
        left[:, columns] = np.where(is_number(cells := rows[:, columns]), (unfolded(cells) - expected) / room, cells)
        left[:, self.axes[0].astype(int)] = np.nan
        return left


def fit_curves(schema: Schema, context: np.ndarray) -> Curves:
    used, numeric = list(schema.used), schema.numeric
    axes = np.concatenate([_axes(context, used.index(name), name in numeric) for name in schema.inputs], axis=1)
    places, is_missing = _places(axes, context)
    bins, counts = np.unique((_moved(places) / BIN).round(), return_counts=True)
    terms = _terms(places, np.isnan(axes[1]))
    design, explained = _design(terms, places), [name for name in numeric if name not in schema.inputs]
    targets, weights = np.zeros((6, len(explained))), np.zeros((2, len(explained), design.shape[1]))
    doubts = np.zeros((len(explained), axes.shape[1]))
    for index, name in enumerate(explained):
        cells = context[:, used.index(name)]
        (origin,), (unit,) = units_of(cells[:, None])
        known = is_number(cells) & ~(is_missing & (is_missing.mean(axis=0) < 0.5)).any(axis=1)
        with single_threaded_blas():
            mean, noise = _fit(design[known], (unfolded(cells[known]) - origin) / unit, terms)
        mean[-1] += origin / unit
        noises = np.quantile((design * noise).sum(axis=1), [0, 0.5, 1]).clip(np.log(LEAST_NOISE))
        targets[:, index], weights[:, index] = [used.index(name), numeric.index(name), unit, *noises], [mean, noise]
        for axis in range(axes.shape[1]):
            slopes = mean[:-1][(terms[0] == axis) & (terms[1] < 0)].cumsum()
            doubts[index, axis] = DOUBTED_SLOPES * np.abs(slopes).max() + DOUBTED_UNITS
    return Curves(axes, BIN * bins[counts >= min(2, counts.max())], terms, targets, weights, doubts)


def _axes(context: np.ndarray, column: int, is_numeric: bool) -> np.ndarray:
    if is_numeric:
        return np.array([[column], [np.nan], *units_of(context[:, [column]])])
    values, counts = np.unique(category_values(context[:, column]), return_counts=True)
    common = values[np.argsort(-counts, kind="stable")][:INDICATORS]
    return np.array([[column, value, 0, 1] for value in common]).T


def _places(axes: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(rows, a): where each row is on each axis, and whether that is unknown, as it is for a new category."""
    columns, categories, origin, unit = axes
    cells, is_numeric = rows[:, columns.astype(int)], np.isnan(categories)
    matches = category_values(cells) == categories
    is_known = np.where(is_numeric, is_number(cells), (matches[:, None] & (columns[:, None] == columns)).any(axis=2))
    with np.errstate(over="ignore"):
        places = np.where(is_numeric, (np.where(is_known, unfolded(cells), origin) - origin) / unit, matches)
    return places.clip(-FARTHEST, FARTHEST), ~is_known


def _moved(places: np.ndarray) -> np.ndarray:
    return places + 4 * FARTHEST * np.arange(places.shape[1])


def _terms(places: np.ndarray, is_numeric: np.ndarray) -> np.ndarray:
    """Knots are halfway between those of even counts and those of even widths."""
    count, shares = places.shape[1], np.linspace(0.005, 0.995, KNOTS + 2)
    terms = [(axis, -1, -np.inf) for axis in range(count)]
    for axis in np.flatnonzero(is_numeric).tolist():
        quantiles = np.quantile(places[:, axis], shares)
        knots = (quantiles + np.linspace(quantiles[0], quantiles[-1], len(shares)))[1:-1] / 2
        terms += [(axis, -1, knot) for knot in np.unique(knots)]
    if count <= PAIRED_AXES:
        terms += [(axis, other, -np.inf) for axis in range(count) for other in range(axis)]
    return np.array(terms).T


def _design(terms: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(rows, t + 1), with a constant last."""
    (axis, other), padded = terms[:2].astype(int), np.c_[places, np.ones(len(places))]
    design = np.ones((len(places), len(axis) + 1))
    design[:, :-1] = (np.maximum(padded[:, axis], terms[2]) - np.nan_to_num(terms[2], neginf=0)) * padded[:, other]
    return design


def _fit(design: np.ndarray, values: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By iteratively reweighted least squares. Rows that are far out, or noisy, count for less."""
    is_slope, count = np.isinf(terms[2]) & (terms[1] < 0), max(len(values), 1)
    ridges = [np.diag(np.r_[np.where(is_slope, slope, bend) * count, 1e-9]) for bend, slope in RIDGES]
    stiffness = np.diag(np.r_[np.full(len(is_slope), NOISE_RIDGE * count + 1), 1e-9])
    scoring, values = np.linalg.inv(design.T @ design + stiffness), values.clip(-FARTHEST, FARTHEST)
    shares, noise = 1 / np.maximum(np.abs(values) / REACH, 1) ** 2, np.zeros(design.shape[1])
    for turn in range(ROUNDS):
        mean = _ridge(design, values, shares * count / max(shares.sum(), 1e-300), ridges)
        misses = np.abs(values - design @ mean) + LEAST_NOISE
        if not turn:
            noise[-1] = np.log(misses.clip(max=REACH).sum() / count + LEAST_NOISE)
        for _ in range(ROUNDS):
            sizes = np.exp((design @ noise).clip(np.log(LEAST_NOISE), np.log(FARTHEST)))
            noise += scoring @ (design.T @ (np.minimum(misses / sizes, REACH) - 1) - stiffness @ noise)
        shares = 1 / np.maximum(sizes, misses / REACH) ** 2
    return mean, noise


def _ridge(design: np.ndarray, values: np.ndarray, shares: np.ndarray, ridges: list[np.ndarray]) -> np.ndarray:
    """Folds are stretches of time, so that two columns which only drift side by side explain nothing."""
    weighed, folds = np.c_[design, values] * np.sqrt(shares)[:, None], []
    for fold in np.array_split(weighed, FOLDS):
        folds.append((fold, fold.T @ fold))
    whole = np.sum([gram for _, gram in folds], axis=0)

    def solve(gram: np.ndarray, ridge: np.ndarray) -> np.ndarray:
        return np.linalg.solve(gram[:-1, :-1] + ridge, gram[:-1, -1])

    def loss(ridge: np.ndarray) -> float:
        return sum(np.abs(fold @ np.r_[solve(whole - gram, ridge), -1]).sum() for fold, gram in folds)

    return solve(whole, min(ridges, key=loss))
