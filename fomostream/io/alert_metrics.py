"""Incidents as the series that alerts are made from."""

import math
import shlex
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric

from fomostream.incident import Severity
from fomostream.io.alerts import Alert, Alerts
from fomostream.io.reasons import UNITS, direction, readable

LONGEST_LABEL = 200
OPEN_LABELS = ["id", "kind", "key", "column"]
LABELS = [*OPEN_LABELS, "severity", "direction", "unit"]


def alert_metrics(alerts: Alerts, verdict_arguments: list[str]) -> Iterator[Metric]:
    shown, over = alerts.scrape()
    is_open = GaugeMetricFamily("fomostream_incident_open", "1 for each open incident.", labels=OPEN_LABELS)
    start = GaugeMetricFamily("fomostream_incident_start_timestamp_seconds", "By its records' time.", labels=LABELS)
    value = GaugeMetricFamily("fomostream_incident_value", "Its column at its peak.", labels=[*LABELS, "text"])
    expected = GaugeMetricFamily("fomostream_incident_expected", "What was expected then.", labels=[*LABELS, "text"])
    for alert in shown:
        labels, cause = _labels(alert), alert.cause and readable(alert.cause)
        is_open.add_metric([*labels[:3], _label(alert.incident.first_column)], 1)
        start.add_metric(labels, alert.incident.start)
        for gauge, cell in (value, cause.value if cause else ""), (expected, cause.expected if cause else ""):
            text, number = (cell, math.nan) if isinstance(cell, str) else ("", cell)
            gauge.add_metric([*labels, _label(text)], number)
    yield from (is_open, start, value, expected)
    yield GaugeMetricFamily("fomostream_incidents_over_cap", "Open incidents that have no series.", over.total())
    unlisted = GaugeMetricFamily("fomostream_unlisted_incidents", "Those over the cap.", labels=["severity"])
    for severity in Severity:
        unlisted.add_metric([severity.value], over[severity])
    yield unlisted
    if verdict_arguments:
        arguments = _label(shlex.join(verdict_arguments), longest=None)
        yield InfoMetricFamily("fomostream_verdict", "How a verdict reaches this run.", {"arguments": arguments})


def _labels(alert: Alert) -> list[str]:
    incident, cause = alert.incident, alert.cause
    column, way, unit = (cause.column, direction(cause), UNITS[cause.measure]) if cause else ("", "", "")
    return [incident.id, incident.kind.value, _label(incident.key), _label(column), incident.severity.value, way, unit]


def _label(text: str, longest: int | None = LONGEST_LABEL) -> str:
    """One byte that is not UTF-8 would fail the whole scrape."""
    return text[:longest].encode(errors="backslashreplace").decode()
