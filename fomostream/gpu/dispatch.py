"""Send the table layers to the kernels or to torch, whichever suits the model, its device and the batch.

Importing torch takes seconds, so that waits until it is needed.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fomostream.model.scorer import Scorer


def table_logits(scorer: Scorer, rows: np.ndarray) -> np.ndarray:
    return scorer.logits(rows) if _suits_kernels(scorer, rows) else many_table_logits([(scorer, rows)])[0]


def many_table_logits(jobs: Sequence[tuple[Scorer, np.ndarray]]) -> list[np.ndarray]:
    """For scorers of one model. Those that go through torch go together, if their tables are as wide."""
    found, by_width = {}, defaultdict(list)
    for index, (scorer, rows) in enumerate(jobs):
        if _suits_kernels(scorer, rows):
            found[index] = scorer.logits(rows)
        else:
            by_width[rows.shape[1]].append(index)
    for indices in by_width.values():
        found.update(zip(indices, _in_torch([jobs[index] for index in indices]), strict=True))
    return [found[index] for index in range(len(jobs))]


def _suits_kernels(scorer: Scorer, rows: np.ndarray) -> bool:
    return bool(scorer.model.encoder) and len(rows) * scorer.context.size < scorer.model.torch_work


def _in_torch(jobs: Sequence[tuple[Scorer, np.ndarray]]) -> list[np.ndarray]:
    from fomostream.gpu.devices import open_device
    from fomostream.gpu.table_logits import table_logits as in_torch

    (scorers, tables), model = zip(*jobs, strict=True), jobs[0][0].model
    owners = np.repeat(np.arange(len(jobs)), counts := [*map(len, tables)])
    try:
        with open_device(name := model.torch_device) as device:
            return np.split(in_torch(device, scorers, owners, np.concatenate(tables)), np.cumsum(counts)[:-1])
    except (RuntimeError, AssertionError) as error:
        # torch has no one class for a driver, a build or a memory that will not do.
        if name == "cpu":
            raise
        model.give_up_gpu(error)
    return many_table_logits(jobs)
