"""The arrays that describe a fitted context, shared by the compiled kernels and their torch definitions.

Shapes: n context rows, d columns, p = d rounded up to whole vectors, m sample rows. Every pair is by metric: first
rank-Gaussian, then range-scaled.
"""

from typing import NamedTuple

import numpy as np

from fomostream.evidence import Cell, Row

METRICS = 2
# Standard deviations past the context's range that the network gets to see. It is not trained on values further out.
REACH = 30.0
# Keeps ratios finite in columns that never vary. Both metrics give an ordinary column a spread of about 1.
VARIANCE_FLOOR = 1e-3
# The same for a feature's standard deviation across the context.
SPREAD_FLOOR = 0.05

COLUMN_TRAITS = 9
NEIGHBOURS = 16
NEIGHBOUR_RANKS = (0, 1, 3, 7, 15)
SAMPLE_RANKS = (1, 7, 15)
# The slots of the second metric come this far after those of the first.
CELL_STRIDE, ROW_STRIDE = Cell.RANGE_RESIDUAL - Cell.RANK_RESIDUAL, Row.RANGE_RESIDUAL - Row.RANK_RESIDUAL


class Marginals(NamedTuple):
    """Each column by itself."""

    centre: np.ndarray  # (d,) float64: the median
    scale: np.ndarray  # (d,) float64: the standard deviation
    ordered: np.ndarray  # (d, n): standardised values, sorted
    span: np.ndarray  # (d,): a fifth of the standardised range
    tails: np.ndarray  # (2, d): how far the lowest, and the highest, values typically reach past the others
    quantiles: np.ndarray  # (2, 2n + 1): the normal quantile of each half-rank, among n rows and among n - 1


class Neighbourhood(NamedTuple):
    """The context as points to search."""

    points: np.ndarray  # (METRICS, n, d)
    panels: np.ndarray  # (METRICS, n / LANES, s + 1, LANES): a product ranks the rows by distance in s columns
    sample: np.ndarray  # (m,): the rows that routers read and that set what is typical, in order
    sample_panels: np.ndarray  # (m / LANES, s + 1, LANES): the sample alone, in the first metric
    gap: int  # a context row does not see rows this close to it in order, nor itself


class Dependence(NamedTuple):
    """How columns predict each other: about the context's mean in each metric, then about a row's neighbours."""

    mean: np.ndarray  # (METRICS, p)
    typical: np.ndarray  # (METRICS, p): the mean squared residual from the neighbours
    precision: np.ndarray  # (2 * METRICS, p, min(p, BLOCK)): each row holds its own block of the inverse covariance
    conditional: np.ndarray  # (2 * METRICS, p): each column's standard deviation given the others
    leverage: np.ndarray  # (2 * METRICS, n): each context row's weight in the covariance, to take it out again


class Geometry(NamedTuple):
    """All that table evidence needs of a context."""

    marginals: Marginals
    neighbourhood: Neighbourhood
    dependence: Dependence


class Evidence(NamedTuple):
    """How r rows sit among the context rows. `fomostream.evidence` names the quantities."""

    columns: np.ndarray  # (r, CELL_EVIDENCE, p)
    rows: np.ndarray  # (r, ROW_EVIDENCE)
    beyond: np.ndarray  # (r,): added to the logit: log(1 + tail lengths past the context's range), in the worst column


# The time layer. A row's logit is a weighted sum of its cells' worst, mean and norm. Training starts from these
# weights, and a checkpoint with no time layer keeps them.
EVEN_POOLING = (3.0, 3.0, 0.3)
EVEN_BIAS = -3.0
# The most by which the routers can scale a weight up or down, as a logarithm.
GATE_RANGE = 2.0
# Rounds off a norm at 0, where it has no slope.
EXCESS_KNEE = 0.015
