"""What verdicts add, beside other ways of using the same labels."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd
import torch
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import QuantileTransformer, StandardScaler

from benchmarks.datasets import Split, labelled_splits
from benchmarks.hscl import cache_option, train_hscl
from benchmarks.options import data_option, show
from fomostream.sklearn import FoMoOutlierDetector

LABELLED, CONTAMINATION = (0.01, 0.05, 0.1), (0.0, 0.05, 0.1)


def zero_shot(split: Split) -> np.ndarray:
    """The same context, less the labelled outliers."""
    return -FoMoOutlierDetector().fit(split.context[split.context_labels != 1]).score_samples(split.test)


def with_verdicts(split: Split) -> np.ndarray:
    return -FoMoOutlierDetector().fit(split.context, labels=split.context_labels).score_samples(split.test)


def boosting(split: Split) -> np.ndarray:
    known = split.context_labels >= 0
    model = GradientBoostingClassifier(random_state=0).fit(split.context[known], split.context_labels[known])
    return model.decision_function(split.test)


def boosting_with_unlabelled(split: Split) -> np.ndarray:
    model = HistGradientBoostingClassifier(class_weight="balanced", early_stopping=False, max_iter=50, random_state=0)
    return model.fit(split.context, split.context_labels == 1).decision_function(split.test)


def nearest_labelled(split: Split) -> np.ndarray:
    scale = StandardScaler().fit(split.context).transform
    to_normal, to_outlier = (
        cdist(scale(split.test), scale(split.context[split.context_labels == label])).min(1) for label in (0, 1)
    )
    return to_normal / (to_outlier + 1e-9)


def hscl(split: Split, cache: Path | None) -> np.ndarray:
    return train_hscl(split, cache)["test"]


def hscl_with_model(split: Split, cache: Path | None) -> np.ndarray:
    """Added to the zero-shot score at twice its spread, as the shipped method is."""
    learned, size = train_hscl(split, cache), len(split.context)
    logits = np.log(np.expm1(zero_shot(split._replace(test=np.r_[split.context, split.test])).clip(1e-9, 500)))
    return logits[size:] / logits[:size].std() + 2 * learned["test"] / learned["context"].std()


METHODS: dict[str, Callable[[Split], np.ndarray]] = {
    "zero-shot": zero_shot,
    "with verdicts (shipped)": with_verdicts,
    "gradient boosting": boosting,
    "gradient boosting, unlabelled as normal": boosting_with_unlabelled,
    "nearest labelled neighbour": nearest_labelled,
}


def mean_auroc(method: Callable[[Split], np.ndarray], folder: Path, labelled: float, contamination: float) -> float:
    splits = labelled_splits(folder, labelled, contamination)
    return float(np.mean([roc_auc_score(split.test_labels, method(split)) for split in splits]))


def unseen_kind(folder: Path) -> dict[str, float]:
    """Outliers are clustered into two kinds. Verdicts come from one, and AUROC is measured on the other."""
    aurocs = defaultdict(list)
    for split in labelled_splits(folder, 0.05, 0.0):
        outliers = np.r_[split.context[split.context_labels == 1], split.test[split.test_labels == 1]]
        ranked = QuantileTransformer(n_quantiles=20).fit(split.context).transform(outliers)
        kinds = KMeans(2, n_init=3, random_state=0).fit_predict(ranked)
        normal, count = split.context_labels != 1, np.count_nonzero(split.context_labels == 1)
        for kind in (0, 1):
            seen, unseen = outliers[kinds == kind][:count], outliers[kinds != kind]
            test = np.r_[split.test[split.test_labels == 0], unseen]
            labels = np.r_[split.context_labels[normal], np.ones(len(seen))]
            task = Split(
                split.table,
                np.r_[split.context[normal], seen],
                test,
                np.arange(len(test)) >= len(test) - len(unseen),
                labels,
            )
            for name in ("zero-shot", "with verdicts (shipped)"):
                aurocs[name].append(roc_auc_score(task.test_labels, METHODS[name](task)))
    return {name: float(np.mean(values)) for name, values in aurocs.items()}


@click.command(help=__doc__)
@data_option
@cache_option
def main(data: Path, cache: Path | None) -> None:
    torch.set_num_threads(1)
    suites = ("adbench", "embeddings")
    compared = METHODS | {
        "HSCL alone": partial(hscl, cache=cache),
        "HSCL with the model": partial(hscl_with_model, cache=cache),
    }
    methods = {
        suite: {name: mean_auroc(method, data / suite, 0.05, 0.05) for name, method in compared.items()}
        for suite in suites
    }
    show("Mean AUROC at 5% labelled and 5% contamination", pd.DataFrame(methods))
    for suite in suites:
        grid = {
            f"{dirt:.0%} contamination": {"zero-shot": mean_auroc(zero_shot, data / suite, LABELLED[0], dirt)}
            | {f"{share:.0%} labelled": mean_auroc(with_verdicts, data / suite, share, dirt) for share in LABELLED}
            for dirt in CONTAMINATION
        }
        show(f"Mean AUROC on {suite}", pd.DataFrame(grid))
    show("Mean AUROC on a kind of fault that has no verdict", pd.DataFrame({"adbench": unseen_kind(data / "adbench")}))


if __name__ == "__main__":
    main()
