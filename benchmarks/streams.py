"""Accuracy on real streams, through the command line, beside other streaming detectors."""

import io
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.metrics import f1_score, roc_auc_score
from tqdm import tqdm

from benchmarks.options import data_option, show
from benchmarks.stream_measures import ALPHAS, measures
from benchmarks.stream_peers import PEERS
from fomostream.schema.cells import encode_numbers
from fomostream.settings import WARMUP, Settings
from fomostream.stream.batches import process
from fomostream.stream.engine import Engine
from fomostream.stream.results import Results

SKAB_WARMUP = 400
SHUFFLED_ROWS = 10_000
# Streams with no fault, of n records.
STEADY = {
    "Gaussian, 8 columns": lambda rng, n: rng.normal(size=(n, 8)),
    "Student's t, 2.5 degrees": lambda rng, n: rng.standard_t(2.5, (n, 1)),
    "log-normal": lambda rng, n: rng.lognormal(0, 1.5, (n, 1)),
    "AR(0.9)": lambda rng, n: slow(rng, n, 0.9),
    "AR(0.99)": lambda rng, n: slow(rng, n, 0.99),
    "counts at an AR(0.99) rate": lambda rng, n: rng.poisson(np.exp(2 + 0.7 * slow(rng, n, 0.99))),
    "AR(0.998)": lambda rng, n: slow(rng, n, 0.998),
    "random walk": lambda rng, n: rng.normal(size=(n, 1)).cumsum(axis=0),
}


def slow(rng: np.random.Generator, n: int, memory: float) -> np.ndarray:
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(n, 1)), axis=0)


def piped(content: bytes, delimiter: str, *options: str) -> pd.DataFrame:
    command = [sys.executable, "-m", "fomostream", "run", *options]
    ran = subprocess.run(command, input=content, capture_output=True, check=True)
    return pd.read_csv(io.BytesIO(ran.stdout), sep=delimiter, low_memory=False)


def scored(values: np.ndarray, settings: Settings) -> Results:
    engine, records = Engine(settings), encode_numbers([str(j) for j in range(values.shape[1])], values)
    return process(engine, engine.new_key(), records, with_reasons=False)


def as_frame(path: Path) -> pd.DataFrame:
    series = np.load(path)
    frame = pd.DataFrame(series["values"]).add_prefix("c")
    if "time" in series:
        frame.insert(0, "time", series["time"].astype("datetime64[s]"))
    return frame


def one_series(checkpoints: tuple[Path, ...], peers: bool, path: Path) -> list[dict[str, str | float]]:
    series = np.load(path)
    values, labels, start = series["values"], series["labels"].astype(bool), int(series["start"])
    content, figures = as_frame(path).to_csv(index=False).encode(), {}
    ours = {"fomostream": [], "--time none": ["--time", "none"]}
    for name, options in (ours | {str(file): ["--model", str(file)] for file in checkpoints}).items():
        out = piped(content, ",", *options)[start:]
        figures[name] = measures(labels[start:], out.score.to_numpy(), out.p_value.to_numpy())
    for name, peer in PEERS.items() if peers else ():
        figures[name] = measures(labels[start:], peer(values.astype(float), WARMUP)[start:])
    return [{"source": path.name.split("__")[0], "detector": name, **each} for name, each in figures.items()]


def suite(folder: Path, checkpoints: tuple[Path, ...], peers: bool) -> pd.DataFrame:
    """Means by source, and then the mean of the sources, so that a large source does not decide."""
    paths = sorted(folder.glob("*.npz"))
    with ProcessPoolExecutor() as pool:
        parts = tqdm(
            pool.map(partial(one_series, checkpoints, peers), paths), total=len(paths), leave=False, disable=None
        )
        rows = pd.DataFrame([row for part in parts for row in part])
    by_source = rows.melt(["source", "detector"], var_name="measure").dropna()
    table = by_source.pivot_table("value", ["measure", "detector"], "source", sort=False)
    return table.assign(mean=table.mean(axis=1))


def skab(folder: Path) -> pd.DataFrame:
    """Peers have no p-values, so they flag what is above all but alpha of their own earlier scores."""
    aurocs, flags, labels = defaultdict(list), defaultdict(list), []
    for path in sorted(folder.glob("*.csv")):
        out = piped(path.read_bytes(), ";", "--warmup", str(SKAB_WARMUP), "--ignore", "anomaly,changepoint")
        rows = out.iloc[:, 1 : out.columns.get_loc("anomaly")].to_numpy()
        results = {"fomostream": (out.score, out.is_outlier == 1)}
        for name, peer in PEERS.items():
            scores = pd.Series(peer(rows, SKAB_WARMUP))
            results[name] = scores, scores > scores.where(scores > 0).expanding().quantile(1 - Settings.alpha).shift()
        labels.append(out.anomaly[SKAB_WARMUP:])
        for name, (scores, flagged) in results.items():
            aurocs[name].append(roc_auc_score(labels[-1], scores[SKAB_WARMUP:]))
            flags[name].append(flagged[SKAB_WARMUP:])
    truth, pooled = np.concatenate(labels), {name: np.concatenate(each) for name, each in flags.items()}
    return pd.DataFrame(
        {
            name: {
                "AUROC": np.mean(aurocs[name]),
                "F1": f1_score(truth, flagged),
                "false alarms": flagged[truth == 0].mean(),
            }
            for name, flagged in pooled.items()
        }
    ).T


def shuffled(folder: Path) -> pd.DataFrame:
    aurocs = defaultdict(list)
    for path in sorted(folder.glob("*.npz")):
        table = np.load(path)
        order = np.random.default_rng(0).permutation(len(table["y"]))[:SHUFFLED_ROWS]
        warmup = min(WARMUP, len(order) // 3)
        labels = table["y"].ravel()[order][warmup:]
        for temporal in ("auto", "off") if labels.any() else ():
            scores = scored(table["X"][order], Settings(warmup=warmup, temporal=temporal)).scores
            aurocs[f"--temporal {temporal}"].append(roc_auc_score(labels, scores[warmup:]))
    return pd.DataFrame(aurocs).agg(["mean", "count"]).T


def steady() -> pd.DataFrame:
    """Past the first 5,000 records, over three seeds."""
    table = {}
    for name, make in STEADY.items():
        streams = (make(np.random.default_rng(seed), 60_000) for seed in range(3))
        p_values = np.array([scored(values, Settings()).p_values[5000:] for values in streams])
        table[name] = {f"alpha {alpha}": np.mean(p_values <= alpha) for alpha in ALPHAS}
    return pd.DataFrame(table).T


@click.command(help=__doc__)
@data_option
@click.option("--also", type=click.Path(exists=True, path_type=Path), multiple=True, help="A checkpoint to compare.")
@click.option("--peers/--no-peers", default=True, help="On the suite, where they take most of the time.")
def main(data: Path, also: tuple[Path, ...], peers: bool) -> None:
    show("Labelled streams", suite(data / "streams", also, peers))
    show("SKAB", skab(data / "skab"))
    show("Shuffled ADBench tables as streams: AUROC", shuffled(data / "adbench"))
    show("Streams with no fault: share flagged", steady())


if __name__ == "__main__":
    main()
