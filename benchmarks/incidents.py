"""Incidents on real streams, beside a random cut forest at the same false rate, and on streams with no fault."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np
import pandas as pd
from tqdm import tqdm

import fomostream
from benchmarks.options import data_option, show
from benchmarks.stream_measures import Span, paging
from benchmarks.stream_peers import PEERS
from benchmarks.streams import STEADY, as_frame
from fomostream.paging.rules import MOST_CALM
from fomostream.settings import WARMUP

SENSITIVITIES = (1000, None, 1_000_000)
FOREST_THRESHOLDS = np.arange(1, 15, 0.05)
STEADY_RECORDS = 500_000


def our_spans(frame: pd.DataFrame, every: int | None) -> list[Span]:
    """Of outliers alone: nobody has labelled the holes in these streams."""
    found = fomostream.incidents(frame, false_incident_every=every).query("kind == 'outlier'")
    last = found.last_record.where(found.event == "closed", len(frame) - 1)
    return list(map(Span, found.first_record, found.record, last))


def grouped(alarms: np.ndarray) -> list[Span]:
    """Alarms are one incident if they are as close as ours must be."""
    places = np.flatnonzero(alarms)
    parts = np.split(places, np.flatnonzero(np.diff(places) > MOST_CALM) + 1)
    return [Span(part[0], part[0], part[-1]) for part in parts if len(part)]


def one_series(path: Path) -> list[dict[str, str | float]]:
    series = np.load(path)
    spans = {f"fomostream, {every or 'default'}": our_spans(as_frame(path), every) for every in SENSITIVITIES}
    scores = PEERS["random cut forest"](series["values"].astype(float), WARMUP)
    scores[:WARMUP] = 0
    spans |= {f"forest, over {threshold:.2f}": grouped(scores > threshold) for threshold in FOREST_THRESHOLDS}
    labels, start = series["labels"].astype(bool), int(series["start"])
    source = path.name.split("__")[0]
    return [{"source": source, "detector": name, **paging(labels, start, each)} for name, each in spans.items()]


def suite(folder: Path) -> pd.DataFrame:
    """For each of our sensitivities, the forest gets the threshold that pages most with no more false incidents."""
    paths = sorted(folder.glob("*.npz"))
    with ProcessPoolExecutor() as pool:
        parts = tqdm(pool.map(one_series, paths), total=len(paths), leave=False, disable=None)
        by_source = pd.DataFrame([row for part in parts for row in part]).groupby(["detector", "source"]).mean()
    by_source["false in 10,000"] = 10_000 * by_source.pop("false") / by_source.pop("normal")
    table = by_source.groupby("detector").mean()
    ours, forest = table.filter(like="fomostream", axis=0), table.filter(like="forest", axis=0)
    rates = ours["false in 10,000"].clip(forest["false in 10,000"].min())
    rivals = [forest.paged[forest["false in 10,000"] <= rate].idxmax() for rate in rates]
    return table.loc[[name for pair in zip(ours.index, rivals, strict=True) for name in pair]]


def steady(kind: str) -> dict[str, float]:
    frame = pd.DataFrame(STEADY[kind](np.random.default_rng(0), STEADY_RECORDS)).add_prefix("c")
    return {f"{every or 'default'}": len(our_spans(frame, every)) for every in (1000, 10_000, 100_000, None)}


@click.command(help=__doc__)
@data_option
def main(data: Path) -> None:
    show("Labelled streams", suite(data / "streams"))
    with ProcessPoolExecutor() as pool:
        counts = pd.DataFrame(pool.map(steady, STEADY), list(STEADY))
    show(f"Incidents in {STEADY_RECORDS:,} records with no fault, by --false-incident-every", counts)


if __name__ == "__main__":
    main()
