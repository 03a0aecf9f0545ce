"""What has become of a run's readings, as Prometheus's metrics."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, Metric

from fomostream.pivot.account import Account


def pivot_metrics(account: Account) -> Iterator[Metric]:
    for name, kind, text in [
        ("readings", "read", "Readings taken in by --pivot."),
        ("late_readings", "late", "Readings that came after their record was made."),
        ("rejected_readings", "rejected", "Readings that could not be used."),
    ]:
        yield CounterMetricFamily(f"fomostream_{name}", text, account.counts[kind])
