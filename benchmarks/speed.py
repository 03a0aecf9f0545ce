"""Speed and memory, as ratios to peers in the same run. Run it on an idle machine."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from benchmarks.options import show
from benchmarks.stream_peers import half_space_trees
from benchmarks.workloads import COLUMNS, FOMOSTREAM, cost, repeated, sensors
from fomostream import FoMoDetector
from fomostream.model.scorer import Scorer, has_cuda, load_model
from fomostream.settings import Settings

CONTEXT = Settings.context_size
KINDS = {"autocorrelated": 0.9, "independent": 0.0}


def best_seconds(work: Callable[..., object], *arguments: Any, tries: int = 3) -> float:
    times = []
    for _ in range(tries):
        started = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - started)
    return min(times)


def peer_reads(path: Path) -> None:
    """It neither starts a process nor writes its scores, both of which we are charged for."""
    model = half_space_trees()
    with path.open() as file:
        rows = ({name: float(cell) for name, cell in row.items()} for row in csv.DictReader(file))
        for x in rows if path.suffix == ".csv" else map(json.loads, file):
            model.score_one(x)
            model.learn_one(x)


def files(folder: Path, rows: int) -> pd.DataFrame:
    table = {}
    for kind, memory in KINDS.items():
        frame = sensors(rows, memory=memory)
        frame.to_csv(folder / "sensors.csv", index=False)
        frame.to_json(folder / "sensors.jsonl", orient="records", lines=True)
        for path in (folder / "sensors.csv", folder / "sensors.jsonl"):
            ours, theirs = (
                rows / cost([*FOMOSTREAM, "run", str(path)]).seconds,
                rows / best_seconds(peer_reads, path, tries=1),
            )
            table[f"{kind} {path.suffix[1:]}"] = {"records/s": ours, "HalfSpaceTrees": theirs, "ratio": ours / theirs}
    return pd.DataFrame(table).T


def one_at_a_time(folder: Path, rows: int) -> pd.DataFrame:
    def times(model: Any, records: list[dict[str, float]]) -> np.ndarray:
        stamps = [time.perf_counter()]
        for x in records:
            model.score_one(x)
            model.learn_one(x)
            stamps.append(time.perf_counter())
        return 1e6 * np.diff(stamps)[2 * CONTEXT :]

    table = {}
    for kind, memory in KINDS.items():
        records = sensors(2 * CONTEXT + rows // 10, memory=memory).to_dict("records")
        ours, theirs = times(FoMoDetector(), records), times(half_space_trees(), records)
        median, p99 = np.quantile(ours, [0.5, 0.99])
        table[kind] = {
            "mean µs": ours.mean(),
            "HalfSpaceTrees": theirs.mean(),
            "rate ratio": theirs.mean() / ours.mean(),
        }
        table[kind] |= {"median µs": median, "p99 µs": p99, "worst pause ms": ours.max() / 1000}
    return pd.DataFrame(table).T


def batches(folder: Path, rows: int) -> pd.DataFrame:
    context, queries = np.split(sensors(CONTEXT + rows // 10, memory=0).to_numpy(), [CONTEXT])
    scorer, square = Scorer(load_model(device="cpu"), context), np.ones((3000, 3000), np.float32)
    ours = len(queries) / best_seconds(scorer.logits, queries)
    search = NearestNeighbors(n_neighbors=5, algorithm="brute").fit(context)
    theirs = len(queries) / best_seconds(search.kneighbors, queries)
    peak = len(square) ** 3 / best_seconds(np.matmul, square, square)
    # Two searches are most of the multiplications. The network's are left out of the count.
    share = ours * 2 * CONTEXT * COLUMNS / peak
    return pd.DataFrame(
        [{"records/s": ours, "scikit-learn kNN": theirs, "ratio": ours / theirs, "share of matmul peak": share}]
    )


def growth(folder: Path, rows: int) -> pd.DataFrame:
    path = folder / "growth.csv"

    def microseconds(frame: pd.DataFrame, *options: str, **environment: str) -> float:
        """For each record of the second half, by which time the contexts are full."""
        command, seconds = [*FOMOSTREAM, "run", str(path), *options], []
        for part in (frame[: len(frame) // 2], frame):
            part.to_csv(path, index=False)
            seconds.append(best_seconds(lambda: cost(command, (), **environment), tries=2))
        return 1e6 * (seconds[1] - seconds[0]) / (len(frame) / 2)

    frame, table = sensors(rows // 5), {}
    for columns in (4, 16, 64, 250, 1000):
        table["columns", columns] = microseconds(sensors(max(4 * CONTEXT, len(frame) * 4 // max(columns, 4)), columns))
    for size in (500, 1500, 5000):
        table["context rows", size] = microseconds(frame, "--context-size", str(size))
    for keys in (1, 10, 100, 1000):
        keyed = sensors(600_000, memory=0).assign(key=np.arange(600_000) % keys)
        table["keys (independent rows)", keys] = microseconds(keyed, "--key", "key")
    for threads in (1, 2):
        table["threads", threads] = microseconds(frame, NUMBA_NUM_THREADS=str(threads))
    return pd.Series(table, name="µs per record").to_frame()


def memory(folder: Path, rows: int) -> pd.DataFrame:
    path, run = folder / "memory.csv", [*FOMOSTREAM, "run"]
    sensors(rows, memory=0).to_csv(path, index=False)
    peaks = {f"{times * rows:,} rows": cost(run, repeated(path, times)).peak_megabytes for times in (1, 10)}
    for keys, each in ((1, 300), (1000, 200), (1000, 300)):
        sensors(keys * each).assign(key=np.arange(keys * each) % keys).to_csv(path, index=False)
        peaks[f"{keys:,} x {each} rows, by key"] = cost([*run, str(path), "--key", "key"]).peak_megabytes
    return pd.Series(peaks, name="peak MB").to_frame()


def calendar(folder: Path, rows: int) -> pd.DataFrame:
    """A year at one record a minute, in which every column follows the day."""
    path, run, table = folder / "year.csv", [*FOMOSTREAM, "run"], {}
    minutes = np.arange(365 * 1440)
    frame = (sensors(len(minutes)) + 20 * np.sin(2 * np.pi * minutes[:, None] / 1440)).round(4)
    frame.insert(0, "time", pd.date_range("2025-01-01", periods=len(frame), freq="min"))
    for days in (60, 365):
        frame[: days * 1440].to_csv(path, index=False)
        for name, options in {"--time none": ["--time", "none"], "calendar": []}.items():
            state = folder / f"{days}{name}"
            seconds, peak = cost([*run, str(path), "--state", str(state), *options])
            saved = (state / "state.safetensors").stat().st_size
            table[f"{days} days", name] = {"µs": 1e6 * seconds / days / 1440, "peak MB": peak, "state kB": saved / 1000}
    return pd.DataFrame(table).T


def start_up(folder: Path, rows: int) -> pd.DataFrame:
    sensors(300).to_csv(path := folder / "short.csv", index=False)
    commands = {
        "fomostream --help": [*FOMOSTREAM, "--help"],
        "fomostream run, 300 rows": [*FOMOSTREAM, "run", str(path)],
        "import torch": [sys.executable, "-c", "import os, torch; os._exit(0)"],
    }
    seconds = {name: best_seconds(cost, command) for name, command in commands.items()}
    return pd.Series(seconds, name="seconds").to_frame()


def gpu(folder: Path, rows: int) -> pd.DataFrame:
    if not has_cuda():
        return pd.DataFrame({"cuda": ["not measured: there is no GPU"]})
    context, queries = np.split(sensors(CONTEXT + rows, memory=0).to_numpy(), [CONTEXT])
    table, on_cpu = {}, Scorer(load_model(device="cpu"), context).logits(queries)
    for device in ("cpu", "auto", "cuda"):
        score = Scorer(load_model(device=device), context).logits
        table[device] = {
            f"ms for {size:,}": 1000 * best_seconds(score, queries[:size], tries=50) for size in (1, 1024, 16_384)
        }
        table[device]["records/s"] = rows / best_seconds(score, queries)
        table[device]["p99 gap from the CPU"] = float(np.quantile(np.abs(score(queries) - on_cpu), 0.99))
    return pd.DataFrame(table).T


PARTS = {part.__name__: part for part in (files, one_at_a_time, batches, growth, memory, calendar, start_up, gpu)}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--rows", default=1_000_000, show_default=True)
def main(parts: tuple[str, ...], rows: int) -> None:
    # So that the kernels are compiled before anything is timed.
    subprocess.run([*FOMOSTREAM, "run"], input=sensors(2000).to_csv().encode(), capture_output=True, check=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in parts or PARTS:
            show(name.replace("_", " ").capitalize(), PARTS[name](Path(folder), rows))


if __name__ == "__main__":
    main()
