"""HSCLDetector on images and on tables, beside its ablations and nearest neighbours."""

import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import click
import joblib
import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from benchmarks.datasets import Split, fashion_mnist, labelled_splits
from benchmarks.options import data_option, show
from fomostream.hscl.detector import HSCLDetector
from fomostream.hscl.losses import RELATIONS
from fomostream.hscl.recipe import DEPARTURES

LABELLED = CONTAMINATION = 0.05
# T-shirt, coat and bag. The recipe was chosen on classes 2, 5 and 6.
CLASSES = (0, 4, 8)
ALONE = "sample-sample alone"
VARIANTS = {
    "HSCL": RELATIONS,
    ALONE: ("sample-sample",),
    **{f"without {gone}": tuple(kept for kept in RELATIONS if kept != gone) for gone in RELATIONS},
}
DETACHED = VARIANTS["without sample-prototype"]
EVERY, FEWEST, CLASSIFIER = "every departure", "label-shares alone", "without no-rotation-classifier"
# The relations and the departures of each.
AGREEMENTS = {
    EVERY: (RELATIONS, DEPARTURES),
    "without sample-prototype": (DETACHED, DEPARTURES),
    **{f"without {gone}": (RELATIONS, tuple(kept for kept in DEPARTURES if kept != gone)) for gone in DEPARTURES},
    FEWEST: (DETACHED, ("label-shares",)),
    "the authors'": (DETACHED, ()),
}

cache_option = click.option(
    "--cache",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder that keeps each HSCL run's scores, so that a benchmark resumes. Empty it when the code changes.",
)


def neighbour_scores(context: np.ndarray, labels: np.ndarray, test: np.ndarray) -> dict[str, np.ndarray]:
    """Three ways to score by distance, since the plain one is fooled by contamination."""
    context, test = (part.reshape(len(part), -1).astype(np.float32) for part in (context, test))

    def distance(rows: np.ndarray, rank: int) -> np.ndarray:
        return NearestNeighbors(n_neighbors=min(rank, rows.sum())).fit(context[rows]).kneighbors(test)[0][:, -1]

    return {
        "kNN": distance(labels != 1, 5),
        "kNN among labelled normal": distance(labels == 0, 5),
        "nearest labelled neighbour": distance(labels == 0, 1) / (distance(labels == 1, 1) + 1e-9),
    }


def train_hscl(
    split: Split, cache: Path | None, detector: HSCLDetector | None = None, labelled: bool = True
) -> dict[str, np.ndarray]:
    """Outlier scores of the context and the test set. Without labels, the labelled outliers are left out."""
    detector = detector or HSCLDetector(verbose=False)
    key = joblib.hash((split.context, split.context_labels, split.test, detector.get_params(), labelled))
    if cache and (cache / f"{key}.npz").exists():
        return dict(np.load(cache / f"{key}.npz"))
    start = time.process_time()
    if labelled:
        detector.fit(split.context, labels=split.context_labels)
    else:
        detector.fit(split.context[split.context_labels != 1])
    run = {"seconds": np.array(time.process_time() - start)}
    run |= {"context": -detector.decision_function(split.context), "test": -detector.decision_function(split.test)}
    run |= neighbour_scores(detector.transform(split.context), split.context_labels, detector.transform(split.test))
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(cache / "partial.npz", allow_pickle=False, **run)
        (cache / "partial.npz").replace(cache / f"{key}.npz")
    return run


def measure(splits: Iterable[Split], cache: Path | None, recipe: Path | None) -> pd.DataFrame:
    """A column for each table or class, which is the mean over its splits."""
    base = HSCLDetector.from_recipe(recipe, verbose=False) if recipe else HSCLDetector(verbose=False)
    figures = defaultdict(list)
    for split in splits:
        runs = {name: train_hscl(split, cache, base.set_params(relations=kept)) for name, kept in VARIANTS.items()}
        runs["no labels"] = train_hscl(split, cache, base.set_params(relations=RELATIONS), labelled=False)
        scores = {name: run["test"] for name, run in runs.items()}
        for name, raw in neighbour_scores(split.context, split.context_labels, split.test).items():
            scores[f"{ALONE}: {name}"] = runs[ALONE][name]
            if split.context.ndim > 2:
                scores[f"pixels: {name}"] = raw
        flagged, outlier = runs["HSCL"]["test"] > 0, split.test_labels == 1
        figures[split.table].append(
            {f"AUROC, {name}": roc_auc_score(outlier, score) for name, score in scores.items()}
            | {"normal flagged": flagged[~outlier].mean(), "outliers flagged": flagged[outlier].mean()}
            | {"CPU seconds to fit": float(runs["HSCL"]["seconds"])}
        )
        click.echo(f"{split.table} is done", err=True)
    return pd.DataFrame({table: pd.DataFrame(rows).mean() for table, rows in figures.items()})


@click.group(help=__doc__)
def main() -> None:
    torch.set_num_threads(1)


@main.command(help="Fashion-MNIST, one class against the rest.")
@click.option(
    "--folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default="/usr/share/datasets/fashion-mnist",
    help="The four idx files. The default is where Debian's dataset-fashion-mnist puts them.",
)
@click.option("--recipe", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Instead of the defaults.")
@cache_option
def images(folder: Path, recipe: Path | None, cache: Path | None) -> None:
    table = measure((fashion_mnist(folder, normal, LABELLED, CONTAMINATION) for normal in CLASSES), cache, recipe)
    show("Fashion-MNIST", table.assign(mean=table.mean(axis=1)))


@main.command(help="The ADBench tables.")
@data_option
@cache_option
def tables(data: Path, cache: Path | None) -> None:
    table = measure(labelled_splits(data / "adbench", LABELLED, CONTAMINATION), cache, None)
    show("Each table", table.loc[["AUROC, HSCL", "AUROC, no labels", "normal flagged"]].T)
    show("ADBench", table.mean(axis=1).to_frame("mean"))


@main.command(help="What each departure from the authors' code is worth, on a few tables and on small images.")
@data_option
@cache_option
def departures(data: Path, cache: Path | None) -> None:
    splits = list(labelled_splits(data / "adbench", LABELLED, CONTAMINATION))
    few, others = splits[::6], [split for index, split in enumerate(splits[::2]) if index % 3]
    digits = [
        split._replace(context=split.context.reshape(-1, 8, 8), test=split.test.reshape(-1, 8, 8))
        for split in splits
        if "optdigits" in split.table
    ]
    for_tables, means = [name for name in AGREEMENTS if name != CLASSIFIER], defaultdict[str, dict](dict)
    for title, some, names, labelled, parameters in (
        ("9 tables", few, for_tables, True, {}),
        ("9, no labels", few, for_tables, False, {}),
        ("digits", digits, list(AGREEMENTS), True, {"steps": 200, "batch_size": 32}),
        ("17 others", others, [EVERY, FEWEST], True, {}),
        ("17, no labels", others, [EVERY, FEWEST], False, {}),
    ):
        for name in names:
            relations, kept = AGREEMENTS[name]
            detector = HSCLDetector(relations=relations, departures=kept, verbose=False).set_params(**parameters)
            runs = ((split.test_labels, train_hscl(split, cache, detector, labelled)["test"]) for split in some)
            means[title][name] = np.mean([roc_auc_score(*run) for run in runs])
    show("Mean AUROC", pd.DataFrame(means).loc[list(AGREEMENTS)])


if __name__ == "__main__":
    main()
