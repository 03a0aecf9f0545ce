"""Which of a row's features make it an outlier, and what they should have been."""

import numpy as np

from fomostream.compiled.compiler import allocating, compiled, inlined
from fomostream.model.kernels.search import group_size
from fomostream.model.kernels.table_evidence import condition, neighbours, place
from fomostream.model.layout import METRICS, NEIGHBOURS, Dependence, Geometry, Marginals

REPAIRS = 3
# The range-scaled metric, in which a prediction converts back to the feature's own units.
LINEAR = 1
# What the features that were never repaired count for, beside those that were.
BYSTANDER = 0.1
# Neighbours whose own variance in a feature is over this many times the usual are poor witnesses against it.
DISAGREEMENT = 2.0


@compiled
def explain(geometry: Geometry, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Blame and expected values, both shaped as `rows`."""
    repaired, blame, expected = rows.copy(), np.zeros(rows.shape), np.empty(rows.shape)
    together = group_size(rows.shape[1])
    for start in range(0, len(rows), together):
        part = slice(start, start + together)
        _repair(geometry, repaired[part], blame[part], expected[part])
    return blame, expected


@allocating
def _repair(geometry: Geometry, rows: np.ndarray, blame: np.ndarray, expected: np.ndarray) -> None:
    """One bad feature makes those that depend on it look wrong too. So the worst is repaired to what the others
    predict, and the row is looked at again.
    """
    marginals, neighbourhood, dependence = geometry
    new, d = np.full(len(rows), -1), rows.shape[1]
    residual, squares, solved, errors = np.empty((4, dependence.mean.shape[1]), np.float32)
    for repair in range(REPAIRS):
        points, _ = place(marginals, rows, new, np.bool_(False))
        nearest = neighbours(neighbourhood, points, new)
        for row in range(len(rows)):
            strength = np.zeros(d)
            for metric in range(METRICS):
                residual[:], squares[:] = 0, 0
                for index in nearest[metric, row]:
                    for j in range(d):
                        difference = points[metric, row, j] - neighbourhood.points[metric, index, j]
                        residual[j] += difference / NEIGHBOURS
                        squares[j] += difference**2 / NEIGHBOURS
                condition(dependence, METRICS + metric, -1, residual, solved, errors)
                for j in range(d):
                    typical = dependence.typical[metric, j]
                    doubt = max(1, (squares[j] - residual[j] ** 2) / (DISAGREEMENT * typical))
                    strength[j] += (errors[j] ** 2 + 0.1 * residual[j] ** 2 / typical) / doubt
            for j in range(d):
                expected[row, j] = _predicted(
                    marginals, dependence, points[LINEAR, row, j], errors[j], METRICS + LINEAR, j
                )
            # A value far out of range draws odd neighbours, beside which the row's other values look wrong.
            worst, farthest, most = 0, 0, 0.0
            for j in range(d):
                outside = _tails_outside(marginals, rows[row, j], j)
                strength[j] += outside**2
                worst = j if strength[j] > strength[worst] else worst
                farthest, most = (j, outside) if outside > most else (farthest, most)
            worst = farthest if most > 1 else worst
            if blame[row, worst] == 0 and repair < REPAIRS - 1:
                # Its neighbours were chosen to match the bad value, so the first guess comes from the whole context.
                for j in range(d):
                    residual[j] = points[LINEAR, row, j] - dependence.mean[LINEAR, j]
                condition(dependence, LINEAR, -1, residual, solved, errors)
                expected[row, worst] = _predicted(
                    marginals, dependence, points[LINEAR, row, worst], errors[worst], LINEAR, worst
                )
            rows[row, worst] = expected[row, worst]
            blame[row, worst] += strength[worst]
            if repair == REPAIRS - 1:
                for j in range(d):
                    if blame[row, j] == 0:
                        blame[row, j] = BYSTANDER * strength[j]


@inlined
def _tails_outside(marginals: Marginals, value: float, j: int) -> float:
    standard, ordered, tails = (value - marginals.centre[j]) / marginals.scale[j], marginals.ordered, marginals.tails
    return min(max((ordered[j, 0] - standard) / tails[0, j], (standard - ordered[j, -1]) / tails[1, j], 0.0), 1e100)


@inlined
def _predicted(marginals: Marginals, dependence: Dependence, point: float, error: float, kind: int, j: int) -> float:
    standard = (point - error * dependence.conditional[kind, j]) * marginals.span[j]
    return (
        marginals.centre[j] + min(max(standard, marginals.ordered[j, 0]), marginals.ordered[j, -1]) * marginals.scale[j]
    )
