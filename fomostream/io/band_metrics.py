"""The latest record of each key against its bands, as series."""

from collections.abc import Container, Iterator, Sequence

import numpy as np
from prometheus_client.core import GaugeMetricFamily, Metric

from fomostream.io.key_labels import key_labels, label_text
from fomostream.stream.batch import Batch
from fomostream.stream.results import Results

# A band is one column of one key, and is four series.
MOST_BANDS = 1000
PARTS = {
    "value": "The column in its key's latest record.",
    "expected": "What was expected of it.",
    "low": "The low end of its band.",
    "high": "The high end of its band.",
}


class Bands:
    """Written by the main loop, and read by the metrics server. The first keys to be scored keep their places."""

    def __init__(self) -> None:
        # For each key and column, its PARTS.
        self.latest: dict[str, dict[str, list[float]]] = {}
        self.columns = 0

    @property
    def room(self) -> int:
        """For more keys."""
        return MOST_BANDS // max(self.columns, 1) - len(self.latest)

    def note(self, batch: Batch, results: Results) -> None:
        if not results.bands or not (scored := np.flatnonzero(~np.isnan(results.scores)).tolist()):
            return
        self.columns = len(results.bands)
        rows = dict(zip(map(batch.keys.__getitem__, scored), scored, strict=True)) if batch.keys else {"": scored[-1]}
        new = [key for key in rows if key not in self.latest][: self.room] if self.room else []
        for key in (*(rows.keys() & self.latest.keys()), *new):
            row = rows[key]
            self.latest[key] = {
                name: [results.measured[name][row], *band[row].tolist()] for name, band in results.bands.items()
            }

    def keep_to(self, held: Sequence[Container[str]]) -> None:
        """Drop the keys that have been forgotten, or have gone to another worker."""
        self.latest = {key: bands for key, bands in self.latest.items() if any(key in keys for keys in held)}


def band_metrics(bands: Bands, key_column: str | None, warm_keys: int) -> Iterator[Metric]:
    families = [GaugeMetricFamily(f"fomostream_band_{part}", text) for part, text in PARTS.items()]
    for key, columns in bands.latest.copy().items():
        # Nothing else tells two of these series apart, so the key and the column are not cut.
        own = key_labels(key_column, key) | {"key": label_text(key, longest=None)}
        for column, numbers in columns.items():
            for family, number in zip(families, numbers, strict=True):
                family.add_sample(family.name, own | {"column": label_text(column, longest=None)}, number)
    yield from families
    over = 0 if bands.room else max(warm_keys - len(bands.latest), 0) * bands.columns
    yield GaugeMetricFamily("fomostream_bands_over_cap", "Bands that have no series.", over)
