"""Send the table layers to the kernels or to torch, whichever suits the model, its device and the batch.

Importing torch takes seconds, so that waits until it is needed.
"""

import numpy as np

from fomostream.model.scorer import Scorer


def table_logits(scorer: Scorer, rows: np.ndarray) -> np.ndarray:
    model = scorer.model
    if model.encoder and len(rows) * scorer.context.size < model.torch_work:
        return scorer.logits(rows)
    from fomostream.gpu.devices import open_device
    from fomostream.gpu.table_logits import table_logits as in_torch

    try:
        with open_device(name := model.torch_device) as device:
            return in_torch(device, [scorer], np.zeros(len(rows), int), rows)
    except (RuntimeError, AssertionError) as error:
        # torch has no one class for a driver, a build or a memory that will not do.
        if name == "cpu":
            raise
        model.give_up_gpu(error)
    return table_logits(scorer, rows)
