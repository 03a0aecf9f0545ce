"""Accuracy on real streams, through the command line, beside other streaming detectors."""

import io
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
import pandas as pd
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks.options import data_option, show
from benchmarks.stream_peers import PEERS
from fomostream.report.episodes import GAP
from fomostream.settings import Settings
from fomostream.stream.cells import encode_numbers
from fomostream.stream.engine import Engine

SKAB_WARMUP = 400
# False episodes for each 1,000 rows, at which the detectors are compared on NAB.
BUDGETS = (0.25, 0.5, 1, 2)
SHUFFLED_ROWS = 10_000


def piped(path: Path, delimiter: str, *options: str) -> pd.DataFrame:
    command = [sys.executable, "-m", "fomostream", "run", *options]
    ran = subprocess.run(command, input=path.read_bytes(), capture_output=True, check=True)
    return pd.read_csv(io.BytesIO(ran.stdout), sep=delimiter)


def skab(folder: Path) -> pd.DataFrame:
    """Peers have no p-values, so they flag what is above all but alpha of their own earlier scores."""
    aurocs, flags, labels = defaultdict(list), defaultdict(list), []
    for path in sorted(folder.glob("*.csv")):
        scored = piped(path, ";", "--warmup", str(SKAB_WARMUP), "--ignore", "anomaly,changepoint")
        rows = scored.iloc[:, 1 : scored.columns.get_loc("anomaly")].to_numpy()
        results = {"fomostream": (scored.score, scored.is_outlier == 1)}
        for name, peer in PEERS.items():
            scores = pd.Series(peer(rows, SKAB_WARMUP))
            results[name] = scores, scores > scores.where(scores > 0).expanding().quantile(1 - Settings.alpha).shift()
        labels.append(scored.anomaly[SKAB_WARMUP:])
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


def nab(folder: Path) -> pd.DataFrame:
    """Each detector gets the better of one threshold for all files and one quantile of each file's own scores."""
    scores, windows, warmup = defaultdict(list), [], Settings.warmup
    for name, spans in json.loads((folder / "windows.json").read_text()).items():
        scored = piped(folder / name, ",")
        times = pd.to_datetime(scored.timestamp)[warmup:]
        windows.append(np.array([times.between(*span) for span in spans], bool).reshape(len(spans), len(times)))
        scores["fomostream"].append(scored.score.to_numpy()[warmup:])
        for peer, score in PEERS.items():
            scores[peer].append(score(scored[["value"]].to_numpy(float), warmup)[warmup:])
    hits = {
        name: np.maximum(
            windows_hit(each, windows), windows_hit([pd.Series(s).rank(pct=True).to_numpy() for s in each], windows)
        )
        for name, each in scores.items()
    }
    return pd.DataFrame(
        hits, pd.Index(BUDGETS, name=f"of {sum(map(len, windows))}, at false episodes per 1,000 rows")
    ).T


def windows_hit(scores: list[np.ndarray], windows: list[np.ndarray]) -> np.ndarray:
    """For each budget: lower the threshold until the false episodes are over it."""
    pooled = np.sort(np.concatenate(scores))[::-1]
    hits, allowed, most_false = np.zeros(len(BUDGETS), int), np.array(BUDGETS) * len(pooled) / 1000, 0
    for threshold in pooled[np.unique(np.geomspace(1, len(pooled) / 10, 500).astype(int))]:
        flags = [each >= threshold for each in scores]
        false_rows = (np.flatnonzero(flagged & ~inside.any(0)) for flagged, inside in zip(flags, windows, strict=True))
        most_false = max(most_false, sum(int(np.sum(np.diff(rows, prepend=-np.inf) > GAP)) for rows in false_rows))
        hits[most_false <= allowed] = sum(
            (inside & flagged).any(1).sum() for flagged, inside in zip(flags, windows, strict=True)
        )
    return hits


def shuffled(folder: Path) -> pd.DataFrame:
    aurocs = defaultdict(list)
    for path in sorted(folder.glob("*.npz")):
        table = np.load(path)
        order = np.random.default_rng(0).permutation(len(table["y"]))[:SHUFFLED_ROWS]
        warmup = min(Settings.warmup, len(order) // 3)
        records = encode_numbers([str(index) for index in range(table["X"].shape[1])], table["X"][order])
        labels = table["y"].ravel()[order][warmup:]
        for temporal in ("auto", "off") if labels.any() else ():
            scores = Engine(Settings(warmup=warmup, temporal=temporal)).process(records, with_reasons=False).scores
            aurocs[f"--temporal {temporal}"].append(roc_auc_score(labels, scores[warmup:]))
    return pd.DataFrame(aurocs).agg(["mean", "count"]).T


def steady() -> pd.DataFrame:
    values = np.random.default_rng(0).normal(size=(40_000, 8))
    p_values = Engine(Settings()).process(encode_numbers(list("abcdefgh"), values), with_reasons=False).p_values
    quarters = np.array_split(p_values[Settings.warmup :], 4)
    return pd.DataFrame(
        {f"alpha {alpha}": [np.mean(each <= alpha) for each in quarters] for alpha in (0.01, 0.001)}, range(1, 5)
    ).T


@click.command(help=__doc__)
@data_option
def main(data: Path) -> None:
    show("SKAB", skab(data / "skab"))
    show("NAB: windows hit", nab(data / "nab"))
    show("Shuffled ADBench tables as streams: AUROC", shuffled(data / "adbench"))
    show("A steady Gaussian stream: share flagged in each quarter", steady())


if __name__ == "__main__":
    main()
