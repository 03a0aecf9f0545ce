"""A tally as Prometheus's metrics."""

from collections.abc import Iterator
from importlib.metadata import version

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from fomostream.io.alert_metrics import alert_metrics
from fomostream.io.band_metrics import band_metrics
from fomostream.io.pivot_metrics import pivot_metrics
from fomostream.io.tally import Histogram, Tally
from fomostream.model.scorer import load_model
from fomostream.settings import Settings


class TallyCollector(Collector):
    """Reads a tally at each scrape."""

    def __init__(self, tally: Tally, settings: Settings) -> None:
        self.tally, self.alpha, self.model = tally, settings.alpha, load_model(settings.model, settings.device)
        self.build = {"version": version("fomostream"), "model": self.model.checkpoint.fingerprint}

    def collect(self) -> Iterator[Metric]:
        tally = self.tally
        records = CounterMetricFamily("fomostream_records", "Records written out.", labels=["status"])
        for status, count in tally.records.items():
            records.add_metric([status], count)
        yield records
        yield CounterMetricFamily("fomostream_outliers", "Records flagged.", tally.outliers)
        yield CounterMetricFamily(
            "fomostream_regime_changes", "Episodes adopted as the new normal.", tally.regime_changes
        )
        yield from pivot_metrics(tally.readings)
        yield from self._incidents()
        yield from band_metrics(tally.bands, tally.key_column, tally.keys - tally.warming_keys)
        yield _histogram("fomostream_score", "Outlier scores.", tally.scores)
        yield _histogram("fomostream_latency_seconds", "From reading a record to delivering its score.", tally.latency)
        for name, text, value in [
            ("context_fill_ratio", "How full the contexts are, on average.", tally.context_fill),
            ("quarantine_records", "Records held in open episodes.", tally.quarantined),
            ("keys", "Contexts held.", tally.keys),
            ("warming_keys", "Contexts still in warm-up.", tally.warming_keys),
            ("last_record_timestamp_seconds", "When the last record was written, or 0.", tally.last_record_time),
            ("alpha", "The configured share of normal records to flag.", self.alpha),
        ]:
            yield GaugeMetricFamily(f"fomostream_{name}", text, value)
        yield InfoMetricFamily("fomostream_build", "What is running.", self.build | {"device": self.model.torch_device})
        if tally.lag is not None:
            yield GaugeMetricFamily("fomostream_broker_connected", "1 while the broker answers.", tally.connected)
            yield CounterMetricFamily(
                "fomostream_skipped_records", "Offsets deleted before they were read.", tally.skipped
            )
            lag = GaugeMetricFamily("fomostream_consumer_lag_records", "Records not yet scored.", labels=["partition"])
            for partition, behind in tally.lag.items():
                lag.add_metric([str(partition)], behind)
            yield lag

    def _incidents(self) -> Iterator[Metric]:
        opened = CounterMetricFamily("fomostream_incidents", "Incidents opened.", labels=["kind"])
        for kind, count in self.tally.incidents.items():
            opened.add_metric([kind], count)
        yield opened
        yield from alert_metrics(self.tally.alerts, self.tally.verdict_arguments, self.tally.key_column)


def _histogram(name: str, text: str, histogram: Histogram) -> Metric:
    buckets = zip(map(floatToGoString, histogram.bounds), histogram.counts.cumsum().tolist(), strict=True)
    return HistogramMetricFamily(name, text, list(buckets), histogram.sum)
