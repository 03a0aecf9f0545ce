"""The arrays that describe a fitted context, shared by the compiled kernels and their torch definitions.

Shapes: n context rows, d columns, p = d rounded up to whole vectors, m sample rows. Every pair is by metric: first
rank-Gaussian, then range-scaled.
"""

from typing import NamedTuple

import numpy as np

METRICS = 2
# Dependence is modelled within blocks of this many columns, so that cost stays linear in the column count.
BLOCK = 128
# Standard deviations past the context's range that the network gets to see. It is not trained on values further out.
REACH = 30.0
# Keeps ratios finite in columns that never vary. Both metrics give an ordinary column a spread of about 1.
VARIANCE_FLOOR = 1e-3
# The same for a feature's standard deviation across the context.
SPREAD_FLOOR = 0.05

COLUMN_EVIDENCE = 16
COLUMN_TRAITS = 9
ROW_EVIDENCE = 25
NEIGHBOURS = 16
NEIGHBOUR_RANKS = (0, 1, 3, 7, 15)
SAMPLE_RANKS = (1, 7, 15)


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

    points: np.ndarray  # (METRICS, n, p)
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
    marginals: Marginals
    neighbourhood: Neighbourhood
    dependence: Dependence


class Evidence(NamedTuple):
    """How r rows sit among the context rows. docs/model.md lists the quantities."""

    columns: np.ndarray  # (r, COLUMN_EVIDENCE, p)
    rows: np.ndarray  # (r, ROW_EVIDENCE)
    beyond: np.ndarray  # (r,): added to the logit: log(1 + tail lengths past the context's range), in the worst column
