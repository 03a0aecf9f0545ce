"""What a run has done so far, for the closing summary and for Prometheus."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from fomostream.incident import Kind
from fomostream.io.alerts import Alerts
from fomostream.io.band_metrics import Bands
from fomostream.keyed import Streams
from fomostream.pivot.account import Account
from fomostream.stream.batch import Batch
from fomostream.stream.results import Results

# Looking at every key takes a while, so gauges are read at most this often.
GAUGE_SECONDS = 1.0
# A run is stuck after this long without progress, or this many failed tries in a row.
STUCK_SECONDS, STUCK_FAILURES = 300, 3


class Histogram:
    """Updated by the batch, which prometheus-client's own cannot be."""

    def __init__(self, *bounds: float) -> None:
        self.bounds = np.array([*bounds, np.inf])
        self.counts, self.sum = np.zeros(len(self.bounds), np.int64), 0.0

    def observe(self, values: np.ndarray, times: int = 1) -> None:
        self.counts += times * np.bincount(self.bounds.searchsorted(values), minlength=len(self.bounds))
        self.sum += times * float(values.sum())


@dataclass
class Tally:
    """Written by the main loop, and read by the metrics server."""

    records: dict[str, int] = field(default_factory=lambda: {"warmup": 0, "scored": 0, "rejected": 0})
    outliers: int = 0
    regime_changes: int = 0
    # Those that have opened.
    incidents: dict[str, int] = field(default_factory=lambda: {kind.published: 0 for kind in Kind})
    alerts: Alerts = field(default_factory=Alerts)
    bands: Bands = field(default_factory=Bands)
    # The run's --key, which names a key's own labels.
    key_column: str | None = None
    # What `fomostream verdict` needs to reach this run.
    verdict_arguments: list[str] = field(default_factory=list)
    scores: Histogram = field(default_factory=lambda: Histogram(0.1, 0.25, 0.5, 1, 2, 3, 5, 8, 12, 20))
    latency: Histogram = field(default_factory=lambda: Histogram(0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5))
    last_record_time: float = 0.0
    keys: int = 0
    warming_keys: int = 0
    context_fill: float = 0.0
    quarantined: int = 0
    # By partition. None if the input is not Kafka.
    lag: dict[int, int] | None = None
    # Offsets that were deleted before they were read.
    skipped: int = 0
    # With `--pivot`.
    readings: Account = field(default_factory=Account)
    connected: bool = True
    ready: bool = False
    started: float = field(default_factory=time.monotonic)
    failures: int = 0
    _progressed: float = field(default_factory=time.monotonic)
    _gauged: float = 0.0

    def count(self, batch: Batch, results: Results, arrived: float) -> None:
        """`arrived` is the monotonic time at which the batch was read."""
        scores = results.scores[~np.isnan(results.scores)]
        self.records["scored"] += len(scores)
        self.records["rejected"] += len(results.rejected)
        self.records["warmup"] += len(results.scores) - len(scores) - len(results.rejected)
        self.outliers += int(results.flags.sum())
        self.regime_changes += len(results.promotions)
        for line in results.lines:
            self.incidents[line.incident.kind.published] += line.event == "opened"
        if self.ready:
            self.alerts.note(results.lines)
            self.bands.note(batch, results)
        self.scores.observe(scores)
        self.latency.observe(np.array([time.monotonic() - arrived]), len(results.scores))
        if len(results.scores):
            self.last_record_time = time.time()

    def note_progress(self) -> None:
        """Records have been delivered, or none is waiting."""
        self._progressed, self.failures = time.monotonic(), 0

    def is_healthy(self) -> bool:
        """A restart would not help a worker that is waiting for its broker."""
        stuck = self.failures >= STUCK_FAILURES or time.monotonic() - self._progressed > STUCK_SECONDS
        return not (stuck and self.connected)

    def read_gauges(self, streams: Collection[Streams]) -> None:
        """Call on every turn of the main loop, busy or idle."""
        if (now := time.monotonic()) - self._gauged < GAUGE_SECONDS:
            return
        # A worker that has lost its broker knows nothing new, and its alerts go on.
        if self.ready:
            self.alerts.set_open(incident for each in streams for incident in each.pager.ledger.open.values())
            self.bands.keep_to([each.keys for each in streams])
        keys = [key for each in streams for key in each.keys.values()]
        fills = [key.context_rows / each.settings.context_size for each in streams for key in each.keys.values()]
        self.keys, self.warming_keys, self.context_fill = len(keys), fills.count(0), sum(fills) / max(len(fills), 1)
        self.quarantined = sum(int(key.block.counts["episode"]["held"]) for key in keys)
        self._gauged = now + 100 * (time.monotonic() - now)

    def summary(self) -> str:
        total, scored = sum(self.records.values()), self.records["scored"]
        share = f" ({self.outliers / scored:.2%})" if scored else ""
        seconds = time.monotonic() - self.started
        return (
            f"{total:,} records in {seconds:.1f} s: {scored:,} scored, {self.outliers:,} flagged{share}, "
            f"{self.records['warmup']:,} in warm-up, {self.records['rejected']:,} rejected"
            + (f"; {count:,} incident(s)" if (count := sum(self.incidents.values())) else "")
            + (f"; made of {self.readings.summary()}" if self.readings.counts["read"] else "")
            + (f"; {self.skipped:,} offset(s) were deleted unread" if self.skipped else "")
            + (f"; a new normal was adopted {self.regime_changes:,} time(s)" if self.regime_changes else "")
        )
