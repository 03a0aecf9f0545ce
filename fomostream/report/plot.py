"""The report's figure: the score and the blamed columns on one axis of records, with episodes shaded."""

import io
import warnings

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fomostream.report.episodes import Episode

# A line is drawn from the least and the greatest value in each of this many stretches, so no spike is lost.
STRETCHES = 1500
INK, ALARM, SHADE = "#2b4c7e", "#d1242f", "#ffd8a8"
_STYLE = {
    # Column names are the user's text: not mathematics, and left to the browser's fonts.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
}


def draw(panels: list[tuple[str, np.ndarray]], flagged: np.ndarray, episodes: list[Episode], times: list[str]) -> str:
    """SVG. The first panel is the score. `episodes` are shaded, and `times` label evenly spaced records."""
    size = len(panels[0][1])
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(11, 1.2 + 1.35 * len(panels)), layout="constrained")
        heights = [1.8] + [1] * (len(panels) - 1)
        all_axes = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
        for axes, (title, values) in zip(all_axes, panels, strict=True):
            _draw_panel(axes, title, values, episodes)
        scores, top, bottom = panels[0][1], all_axes[0], all_axes[-1]
        marked = np.full(size, np.nan)
        marked[flagged] = scores[flagged]
        top.plot(*_outline(marked), ".", color=ALARM, markersize=3)
        for rank, episode in enumerate(episodes[:10], 1):
            top.annotate(
                str(rank), (episode.peak + 1, scores[episode.peak]), (0, 3), textcoords="offset points", ha="center"
            )
        bottom.set(xlim=(1, max(size, 2)), xlabel="record")
        bottom.xaxis.set_major_formatter("{x:,.0f}")
        if times:
            ticks = np.linspace(1, size, len(times)).astype(int)
            bottom.set_xticks(ticks, [f"{tick:,}\n{time}" for tick, time in zip(ticks, times, strict=True)])
        figure.savefig(
            svg := io.StringIO(), format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _draw_panel(axes: Axes, title: str, values: np.ndarray, episodes: list[Episode]) -> None:
    axes.set_title(title)
    axes.plot(*_outline(values), color=INK, linewidth=0.7)
    least = len(values) / 500
    spans = [(each.first + 0.5 - least / 2, each.last - each.first + 1 + least) for each in episodes]
    axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), color=SHADE, linewidth=0, zorder=0)


def _outline(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Record numbers and values."""
    values = np.where(np.isfinite(values), values, np.nan)
    if len(values) <= 2 * STRETCHES:
        return np.arange(1, len(values) + 1), values
    starts = np.linspace(0, len(values), STRETCHES, endpoint=False).astype(int)
    return np.repeat(starts + 1, 2), np.c_[np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)].ravel()
