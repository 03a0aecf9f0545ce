"""Accuracy on the table suites, beside classical detectors that see standardised columns."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from pyod.models.ecod import ECOD
from scipy.stats import wilcoxon
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm

from benchmarks.datasets import splits
from benchmarks.options import data_option, show
from fomostream.model.geometry import fit_marginals
from fomostream.model.kernels.table_evidence import to_points
from fomostream.sklearn import FoMoOutlierDetector

# From a context and test rows to scores, higher for outliers.
Method = Callable[[np.ndarray, np.ndarray], np.ndarray]

OURS = "fomostream"
SUITES = {"adbench": ("adbench", 0.0), "oddbench": ("oddbench", 0.0), "adbench, 5% contaminated": ("adbench", 0.05)}


def ours(model: Path | None, context: np.ndarray, test: np.ndarray) -> np.ndarray:
    return -FoMoOutlierDetector(model=str(model) if model else None).fit(context).score_samples(test)


def standardised(method: Method) -> Method:
    def scaled(context: np.ndarray, test: np.ndarray) -> np.ndarray:
        scaler = StandardScaler().fit(context)
        return method(scaler.transform(context), scaler.transform(test))

    return scaled


def distances(context: np.ndarray, test: np.ndarray) -> np.ndarray:
    return NearestNeighbors(n_neighbors=5, algorithm="brute").fit(context).kneighbors(test)[0]


def knn_in_our_metric(metric: int, context: np.ndarray, test: np.ndarray) -> np.ndarray:
    marginals = fit_marginals(context)
    points = (to_points(marginals, np.ascontiguousarray(rows))[metric] for rows in (context, test))
    return distances(*points)[:, -1]


PEERS: dict[str, Method] = {
    "kNN": standardised(lambda context, test: distances(context, test)[:, -1]),
    "DTE-NP": standardised(lambda context, test: distances(context, test).mean(axis=1)),
    "LOF": standardised(lambda context, test: -LocalOutlierFactor(novelty=True).fit(context).score_samples(test)),
    "Isolation Forest": standardised(
        lambda context, test: -IsolationForest(random_state=0).fit(context).score_samples(test)
    ),
    "ECOD": standardised(lambda context, test: ECOD().fit(context).decision_function(test)),
}
ABLATIONS: dict[str, Method] = {
    "kNN, rank-Gaussian": partial(knn_in_our_metric, 0),
    "kNN, range-scaled": partial(knn_in_our_metric, 1),
}


def measure(labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """F1 flags as many rows as there are outliers, as the paper does. Ties are broken at random."""
    order = np.lexsort((np.random.default_rng(0).random(len(scores)), -scores))
    f1 = labels[order[: int(labels.sum())]].mean()
    return {"AUROC": roc_auc_score(labels, scores), "AUPR": average_precision_score(labels, scores), "F1": f1}


def summarise(results: pd.DataFrame, ranked: list[str]) -> pd.DataFrame:
    auroc = results["AUROC"].unstack("method")
    summary = results.groupby("method", sort=False).mean()
    summary["mean rank"] = auroc[ranked].rank(axis=1, ascending=False).mean()
    for method in auroc.columns.drop(OURS):
        summary.loc[method, "Wilcoxon p"] = wilcoxon(auroc[OURS], auroc[method], alternative="greater").pvalue
    return summary


def plot(results: dict[str, pd.DataFrame], ranked: list[str], path: Path) -> None:
    figure = Figure(figsize=(11, 2.8), layout="constrained")
    for axes, (suite, table) in zip(figure.subplots(1, len(results), sharey=True), results.items(), strict=True):
        ranks = table["AUROC"].unstack("method")[ranked[::-1]].rank(axis=1, ascending=False)
        axes.boxplot(ranks, tick_labels=ranks.columns, orientation="horizontal", showmeans=True)
        axes.set(title=f"{suite} ({len(ranks)} tables)", xlabel="rank by AUROC (1 is best; triangles are means)")
    figure.savefig(path, dpi=100)


@click.command(help=__doc__)
@data_option
@click.option("--model", type=click.Path(exists=True, path_type=Path), help="[default: the shipped checkpoint]")
@click.option("--also", type=click.Path(exists=True, path_type=Path), multiple=True, help="A checkpoint to compare.")
@click.option("--plot", "plot_file", type=click.Path(path_type=Path), default="ranks.png", show_default=True)
def main(data: Path, model: Path | None, also: tuple[Path, ...], plot_file: Path) -> None:
    warnings.simplefilter("ignore")
    ranked: dict[str, Method] = {OURS: partial(ours, model), **PEERS}
    methods = ranked | ABLATIONS | {str(path): partial(ours, path) for path in also}
    results = {}
    for suite, (folder, contamination) in SUITES.items():
        rows = [
            {"table": split.table, "method": name} | measure(split.test_labels, method(split.context, split.test))
            for split in tqdm(splits(data / folder, contamination), suite, leave=False, disable=None)
            for name, method in methods.items()
        ]
        results[suite] = pd.DataFrame(rows).groupby(["table", "method"], sort=False).mean()
        show(suite, summarise(results[suite], list(ranked)))
        auroc = results[suite]["AUROC"].unstack("method")
        lead = auroc[OURS] - auroc["DTE-NP"]
        click.echo(f"Behind DTE-NP on {(lead < -0.01).sum()} of {len(lead)} tables by over a point; most on:")
        click.echo(", ".join(f"{table} ({gap:+.3f})" for table, gap in lead.nsmallest(4).items()))
    plot(results, list(ranked), plot_file)


if __name__ == "__main__":
    main()
