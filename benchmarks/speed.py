"""Speed and memory, as ratios to peers in the same run. Run it on an idle machine."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from benchmarks.options import show
from benchmarks.stream_peers import Forest, half_space_trees
from benchmarks.workloads import COLUMNS, EPOCH, FOMOSTREAM, KINDS, cost, repeated, sensors, stamped
from fomostream import FoMoDetector
from fomostream.model.scorer import Scorer, load_model
from fomostream.settings import Settings

CONTEXT = Settings.context_size
PEERS: dict[str, Callable[[], Any]] = {"HalfSpaceTrees": half_space_trees, "the forest": lambda: Forest(COLUMNS)}


def best_seconds(work: Callable[..., object], *arguments: Any, tries: int = 3) -> float:
    times = []
    for _ in range(tries):
        started = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - started)
    return min(times)


def peer_rate(model: Any, path: Path, rows: int) -> float:
    """On the file's first rows. It neither starts a process, reads the time nor writes its scores, as we do."""
    with path.open() as file:
        started = time.perf_counter()
        for row in islice(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file), rows):
            del row["time"]
            model.score_one(x := {name: float(cell) for name, cell in row.items()} if path.suffix == ".csv" else row)
            model.learn_one(x)
    return rows / (time.perf_counter() - started)


def files(folder: Path, rows: int) -> pd.DataFrame:
    table, command = {}, [*FOMOSTREAM, "run", "--incidents", str(folder / "incidents.jsonl")]
    for kind, memory in KINDS.items():
        frame = stamped(sensors(rows, memory=memory))
        frame.to_csv(folder / "sensors.csv", index=False)
        frame.to_json(folder / "sensors.jsonl", orient="records", lines=True)
        for path in (folder / "sensors.csv", folder / "sensors.jsonl"):
            # Before and after ours, since a shared machine's pace changes.
            before = {name: peer_rate(peer(), path, rows // 20) for name, peer in PEERS.items()}
            ours = rows / cost(command, repeated(path, 1)).seconds
            peers = {name: (before[name] + peer_rate(peer(), path, rows // 20)) / 2 for name, peer in PEERS.items()}
            table[kind, path.suffix] = {"records/s": ours} | {f"times {name}": ours / peers[name] for name in peers}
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
        frame = sensors(2 * CONTEXT + rows // 10, memory=memory)
        ours = times(FoMoDetector(), frame.assign(time=EPOCH + frame.index).to_dict("records"))
        peers = {name: times(peer(), frame.to_dict("records")) for name, peer in PEERS.items()}
        median, p99 = np.quantile(ours, [0.5, 0.99])
        table[kind] = {f"times {name}": theirs.mean() / ours.mean() for name, theirs in peers.items()}
        table[kind] |= {"median µs": median, "p99 µs": p99, "worst pause ms": ours.max() / 1000}
        table[kind]["pauses over 100 medians"] = np.count_nonzero(ours > 100 * median)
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


def length(folder: Path, rows: int) -> pd.DataFrame:
    """The same file once, and ten times over."""
    sensors(rows).to_csv(path := folder / "long.csv", index=False, header=False)
    costs = {times * rows: cost([*FOMOSTREAM, "run"], repeated(path, times)) for times in (1, 10)}
    return pd.DataFrame({n: {"µs": 1e6 * seconds / n, "peak MB": peak} for n, (seconds, peak) in costs.items()}).T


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
    first = cost(commands["fomostream run, 300 rows"], NUMBA_CACHE_DIR=str(folder / "kernels"))
    seconds["the same run, with no kernel compiled"] = first.seconds
    return pd.Series(seconds, name="seconds").to_frame()


PARTS = {part.__name__: part for part in (files, one_at_a_time, batches, length, calendar, start_up)}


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
