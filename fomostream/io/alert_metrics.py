"""Incidents as the series that alerts are made from."""

import math
import shlex
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric

from fomostream.incident import Severity
from fomostream.io.alerts import Alert, Alerts
from fomostream.io.key_labels import key_labels, label_text
from fomostream.io.reasons import UNITS, direction, readable


def alert_metrics(alerts: Alerts, verdict_arguments: list[str], key_column: str | None) -> Iterator[Metric]:
    shown, over = alerts.scrape()
    # It has been released, so its labels stay as they are.
    is_open = GaugeMetricFamily(
        "fomostream_incident_open", "1 for each open incident.", labels=["id", "kind", "key", "column"]
    )
    start = GaugeMetricFamily("fomostream_incident_start_timestamp_seconds", "By its records' time.")
    value = GaugeMetricFamily("fomostream_incident_value", "Its column at its peak.")
    expected = GaugeMetricFamily("fomostream_incident_expected", "What was expected then.")
    for alert in shown:
        labels, cause = _labels(alert, key_column), alert.cause and readable(alert.cause)
        is_open.add_metric([labels["id"], labels["kind"], labels["key"], label_text(alert.incident.first_column)], 1)
        start.add_sample(start.name, labels, alert.incident.start)
        for gauge, cell in (value, cause.value if cause else ""), (expected, cause.expected if cause else ""):
            text, number = (cell, math.nan) if isinstance(cell, str) else ("", cell)
            gauge.add_sample(gauge.name, labels | {"text": label_text(text)}, number)
    yield from (is_open, start, value, expected)
    yield GaugeMetricFamily("fomostream_incidents_over_cap", "Open incidents that have no series.", over.total())
    unlisted = GaugeMetricFamily("fomostream_unlisted_incidents", "Those over the cap.", labels=["severity"])
    for severity in Severity:
        unlisted.add_metric([severity.value], over[severity])
    yield unlisted
    if verdict_arguments:
        arguments = label_text(shlex.join(verdict_arguments), longest=None)
        yield InfoMetricFamily("fomostream_verdict", "How a verdict reaches this run.", {"arguments": arguments})


def _labels(alert: Alert, key_column: str | None) -> dict[str, str]:
    incident, cause = alert.incident, alert.cause
    column, way, unit = (cause.column, direction(cause), UNITS[cause.measure]) if cause else ("", "", "")
    return key_labels(key_column, incident.key) | {
        "id": incident.id,
        "kind": incident.kind.published,
        "key": label_text(incident.key),
        "group": incident.group,
        "column": label_text(column),
        "severity": incident.severity.value,
        "direction": way,
        "unit": unit,
    }
