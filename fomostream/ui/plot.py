"""One column's history as the shapes of a plot, which `plot.html` draws.

Matplotlib only picks the ticks. Its figures hold the interpreter for 60 ms or more each, which scoring would wait
for, and their text shrinks with them on a phone. Here the curve stretches and the text keeps its size.
"""

from datetime import tzinfo
from typing import NamedTuple

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, num2date
from matplotlib.ticker import MaxNLocator

from fomostream.schema.stamps import DAY
from fomostream.ui.history import History

# The side of the square that shapes are drawn in, and the stretches across it that each keep a least and a greatest.
SIDE, BINS = 1000, 500
# A span is drawn with at least this many records before it.
LEAD = 300
# Dates can be drawn from the year 1 to 9999.
EARLIEST, LATEST = -6e10, 2.5e11

Span = tuple[float, float]


class Plot(NamedTuple):
    """Shapes are SVG paths. Ticks, each with its label, and shades are in percent from the left or the top."""

    column: str
    is_rate: bool
    has_clock: bool
    value: str
    expected: str
    band: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    shades: list[Span]
    # What the date is, where ticks give only the time.
    period: str
    # The incident began before the first record that is left.
    is_cut: bool


def plot(history: History, column: str, span: Span | None, zone: tzinfo) -> Plot | None:
    """From well before the `span`, which is shaded, to the last record. With no span, what was held out is shaded."""
    rows = _shown(history.times, span)
    times, numbers = history.times[rows], history.columns[column][rows]
    if np.isnan(numbers[:, 0]).all():
        return None
    first, last = times[0], max(times[-1], span[1] if span else -np.inf, times[0] + 1e-3)
    across = (times - first) / (last - first)
    starts = np.flatnonzero(np.diff((across * BINS).astype(int), prepend=-1))
    least, most = np.fmin.reduceat(numbers, starts), np.fmax.reduceat(numbers, starts)
    bottom, top = MaxNLocator().nonsingular(np.nanmin(least), np.nanmax(most))
    bottom, top = bottom - (top - bottom) / 20, top + (top - bottom) / 20

    def down(values: np.ndarray) -> np.ndarray:
        return (top - values) / (top - bottom)

    # A line must not bridge a silence.
    steps = np.diff(x := across[starts], prepend=0)
    is_after_gap = steps > 10 * max(np.median(steps), 1 / BINS)
    if span:
        spans = np.array([span]) - first
    else:
        edges = np.flatnonzero(np.diff(np.r_[0, np.maximum.reduceat(history.is_held[rows], starts), 0]))
        spans = np.r_[times[starts], last][edges].reshape(-1, 2) - first
    x_ticks, period = _time_ticks(first, last, zone) if history.has_clock else (_ticks(first, last, True), "")
    expected = down(least[:, 1] / 2 + most[:, 1] / 2)
    return Plot(
        column,
        column in history.rates,
        history.has_clock,
        _path(x, down(least[:, 0]), down(most[:, 0]), is_after_gap),
        _path(x, expected, expected, is_after_gap),
        _path(x, down(least[:, 2]), down(most[:, 3]), is_after_gap, is_filled=True),
        [(round(100 * (at - first) / (last - first), 2), label) for at, label in x_ticks],
        [(round(100 * (top - at) / (top - bottom), 2), label) for at, label in _ticks(bottom, top)],
        [(start, end) for start, end in (100 * spans / (last - first)).clip(0, 100).round(2).tolist() if end > 0],
        period,
        bool(span and span[0] < first),
    )


def _shown(times: np.ndarray, span: Span | None) -> np.ndarray:
    """The rows to draw, in the order of time."""
    rows = np.flatnonzero((times > EARLIEST) & (times < LATEST))
    rows = rows[np.argsort(times[rows], kind="stable")]
    if len(rows) > 100:
        # One wild stamp would squeeze all others into a corner.
        early, late = times[rows[[len(rows) // 100, -1 - len(rows) // 100]]]
        rows = rows[np.abs(times[rows] - (early + late) / 2) <= 10 * (late - early)]
    if span is None:
        return rows
    start, end = times[rows].searchsorted(span)
    return rows[max(start - max(LEAD, end - start), 0) :]


def _path(x: np.ndarray, low: np.ndarray, high: np.ndarray, is_after_gap: np.ndarray, is_filled: bool = False) -> str:
    """A line through the low and the high of each stretch, or the area between them. It breaks where either is NaN."""
    present = np.flatnonzero(np.isfinite(low + high))
    breaks = 1 + np.flatnonzero((np.diff(present) > 1) | is_after_gap[present[1:]])
    parts = []
    for points in (
        np.split((SIDE * np.c_[x, low, x, high][present]).round().astype(int), breaks) if len(present) else ()
    ):
        if is_filled:
            points = np.r_[points[:, :2], points[::-1, 2:]]
        elif (points[:, 1] == points[:, 3]).all() and len(points) > 1:
            points = points[:, :2]
        parts.append("M" + " ".join(map(str, points.ravel().tolist())) + "Z" * is_filled)
    return "".join(parts)


def _ticks(low: float, high: float, are_whole: bool = False) -> list[tuple[float, str]]:
    ticks = MaxNLocator(4, integer=are_whole).tick_values(low, high)
    # The fewest digits that tell them apart, and show each as it is.
    close = abs(ticks[1] - ticks[0]) / 1000
    digits = next((n for n in range(6, 16) if all(abs(float(f"{at:.{n}g}") - at) <= close for at in ticks)), 16)
    return [(at, f"{at if abs(at) > close else 0:,.{digits}g}") for at in map(float, ticks) if low <= at <= high]


def _time_ticks(first: float, last: float, zone: tzinfo) -> tuple[list[tuple[float, str]], str]:
    """Matplotlib counts dates in days."""
    locator = AutoDateLocator(zone, minticks=2, maxticks=6)
    days = locator.tick_values(*num2date([first / DAY, max(last, first + 5) / DAY], zone))
    days = [day for day in days if first <= day * DAY <= last]
    formatter = ConciseDateFormatter(locator, zone)
    labels = formatter.format_ticks(days) if days else []
    return [(day * DAY, label) for day, label in zip(days, labels, strict=True)], formatter.get_offset()
