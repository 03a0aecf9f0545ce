"""The report's figures, as SVG."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from fomostream.incident import Incident, Kind, Severity
from fomostream.report.survey import Survey
from fomostream.report.traces import Trace
from fomostream.schema.stamps import DAY

INK, EXPECTED, SHADE = "#2b4c7e", "#1a7f37", "#ffe3bd"
SILENCE, COLOURS = "#6e7781", {Severity.CRITICAL: "#d1242f", Severity.WARNING: "#bf8700"}
WIDTH = 11
# The incidents of the worst this many groups have its rank beside them.
NUMBERED = 12
_STYLE = {
    # Column names are the user's text: not mathematics, and left to the browser's fonts.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.formatter.useoffset": False,
}


def draw_overview(survey: Survey, keys: Sequence[str], traces: Sequence[Trace]) -> str:
    """A lane of incidents for each of `keys`, over `traces` of the whole file."""
    heights = [0.2 + 0.26 * len(keys)] * bool(keys) + [1.1] * len(traces)
    with _drawing(survey, heights, survey.span) as (svg, panels):
        if keys:
            _draw_lanes(panels[0], survey, keys)
        for axes, trace in zip(panels[bool(keys) :], traces, strict=True):
            _draw_trace(axes, survey, trace, with_expected=False)
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def draw_incident(survey: Survey, incident: Incident, traces: Sequence[Trace]) -> str:
    start, end = survey.bounds(incident)
    times = np.r_[start, end, traces[0].times]
    with _drawing(survey, [1.15] * len(traces), (np.nanmin(times), np.nanmax(times))) as (svg, panels):
        for axes, trace in zip(panels, traces, strict=True):
            _draw_trace(axes, survey, trace, with_expected=True)
            least = (np.nanmax(times) - np.nanmin(times)) / 600
            axes.axvspan(*_placed(survey, np.array([start - least, end + least])), color=SHADE, linewidth=0, zorder=0)
    return svg.getvalue()[svg.getvalue().index("<svg") :]


@contextmanager
def _drawing(
    survey: Survey, heights: list[float], span: tuple[float, float]
) -> Iterator[tuple[io.StringIO, np.ndarray]]:
    """Panels on one axis. The text is filled in on leaving."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")
        figure, svg = (
            Figure(figsize=(WIDTH, 0.4 + sum(heights) + 0.25 * len(heights)), layout="constrained"),
            io.StringIO(),
        )
        panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
        yield svg, panels
        axis, slack = panels[-1].xaxis, (span[1] - span[0]) / 100 or 1
        panels[-1].set_xlim(*_placed(survey, np.array([span[0] - slack, span[1] + slack])))
        if survey.clock:
            axis.set_major_locator(locator := AutoDateLocator())
            axis.set_major_formatter(ConciseDateFormatter(locator))
        else:
            axis.set_major_formatter("{x:,.0f}")
            axis.set_label_text("record")
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))


def _draw_lanes(axes: Axes, survey: Survey, keys: Sequence[str]) -> None:
    least = (survey.span[1] - survey.span[0]) / 400
    numbered = [(rank, each) for rank, outage in enumerate(survey.outages, 1) for each in outage.incidents]
    for lane, key in enumerate(keys):
        axes.axhline(lane, color="#d1d9e0", linewidth=0.6, zorder=0)
        ranked = [(rank, each) for rank, each in numbered if each.key == key]
        spans = _placed(survey, np.array([survey.bounds(each) for _, each in ranked]) + np.array([0, least]))
        colours = [SILENCE if each.kind is Kind.SILENT else COLOURS[each.severity] for _, each in ranked]
        bars = [(start, end - start) for start, end in spans]
        axes.broken_barh(bars, (lane - 0.3, 0.6), facecolors=colours, edgecolor="white", linewidth=0.4)
        for (rank, _), (start, _) in zip(ranked, spans, strict=True):
            if rank <= NUMBERED:
                axes.annotate(str(rank), (start, lane), (-2, 0), textcoords="offset points", ha="right", va="center")
    axes.set_yticks(range(len(keys)), [printable(key)[:30] for key in keys])
    axes.set(ylim=(len(keys) - 0.5, -0.5), title="Incidents")
    axes.tick_params(left=False)
    axes.spines["left"].set_visible(False)


def _draw_trace(axes: Axes, survey: Survey, trace: Trace, with_expected: bool) -> None:
    title = "Outlier score" if trace.column is None else printable(trace.column)[:120]
    axes.set_title(title + ", as a rate" * (trace.column in survey.rates))
    order = np.argsort(trace.times)[: np.count_nonzero(~np.isnan(trace.times))]
    times, values = _placed(survey, trace.times[order]), np.c_[trace.least, trace.greatest][order]
    # A line must not bridge a silence.
    steps = np.diff(times)
    gaps = 2 * (1 + np.flatnonzero(steps > 10 * np.median(steps))) if len(steps) else np.arange(0)
    axes.plot(*(np.insert(each, gaps, np.nan) for each in (times.repeat(2), values.ravel())), color=INK, linewidth=0.8)
    if with_expected:
        axes.plot(times, trace.expected[order], ".", color=EXPECTED, markersize=3)


def _placed(survey: Survey, times: np.ndarray) -> np.ndarray:
    """Matplotlib counts dates in days."""
    return times / DAY if survey.clock else times


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
