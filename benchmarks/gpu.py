"""Whole streams on the GPU, beside the CPU in the same run. Each stream is warmed up before it is timed."""

import time

import click
import numpy as np
import pandas as pd

from benchmarks.options import show
from benchmarks.workloads import sensors
from fomostream import FoMoDetector
from fomostream.frames import as_frame, to_batch
from fomostream.keyed import Streams
from fomostream.model.scorer import has_cuda, load_model
from fomostream.settings import Routing, Settings

BATCH_ROWS, WARM_ROWS, WARM_ROWS_PER_KEY = 20_000, 2 * Settings.context_size, 600

# A device's figures, and the scores that it gave.
Measured = tuple[dict[str, float], np.ndarray]


def record_alone(device: str, rows: int) -> Measured:
    frame, detector, scores = sensors(WARM_ROWS + rows), FoMoDetector(device=device), []
    detector.learn_many(frame[:WARM_ROWS])
    records, stamps = frame[WARM_ROWS:].to_dict("records"), [time.perf_counter()]
    for x in records:
        scores.append(detector.score_one(x))
        detector.learn_one(x)
        stamps.append(time.perf_counter())
    median, p99 = np.quantile(1000 * np.diff(stamps)[rows // 10 :], [0.5, 0.99])
    return {"median ms": median, "p99 ms": p99}, np.array(scores)


def bulk(device: str, rows: int, keys: int) -> Measured:
    warm = max(WARM_ROWS, keys * WARM_ROWS_PER_KEY)
    frame = sensors(warm + rows, memory=0).assign(key=np.arange(warm + rows) % keys)
    streams = Streams(Settings(device=device), Routing(key="key"), quiet=True)

    def process(part: pd.DataFrame) -> tuple[np.ndarray, float]:
        starts = range(0, len(part), BATCH_ROWS)
        batches = [to_batch(as_frame(part[start : start + BATCH_ROWS]), streams.routing.key) for start in starts]
        started = time.perf_counter()
        scores = [streams.process(batch, with_reasons=False).scores for batch in batches]
        return np.concatenate(scores), time.perf_counter() - started

    process(frame[:warm])
    scores, seconds = process(frame[warm:])
    return {"records/s": rows / seconds}, scores


def compared(results: dict[str, Measured]) -> pd.DataFrame:
    table = pd.DataFrame({device: figures for device, (figures, _) in results.items()}).T
    table["p99 gap from the CPU"] = [np.quantile(abs(each - results["cpu"][1]), 0.99) for _, each in results.values()]
    return table


@click.command(help=__doc__)
@click.option("--rows", default=500_000, show_default=True)
@click.option("--keys", default=1000, show_default=True, help="The size of the fleet.")
def main(rows: int, keys: int) -> None:
    devices = ("cpu", "auto", "cuda") if has_cuda() else ("cpu",)
    if not has_cuda():
        click.echo("There is no GPU here, so only the CPU is measured.")
    show("A record alone (the aim is 0.1 ms)", compared({each: record_alone(each, rows // 100) for each in devices}))
    show("One key in bulk (the aim is 10 million a second)", compared({each: bulk(each, rows, 1) for each in devices}))
    show(f"A fleet of {keys:,} keys", compared({each: bulk(each, rows, keys) for each in devices}))
    if has_cuda() and load_model(device="auto").torch_device != "cuda":
        click.echo("The GPU failed under 'auto', whose figures are therefore the CPU's.")


if __name__ == "__main__":
    main()
