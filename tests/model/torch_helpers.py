"""Keys of unlike sizes, for the tests of `fomostream.gpu`."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fomostream.gpu import devices, dispatch
from fomostream.gpu.table_logits import table_logits
from fomostream.model.network import RouterPFN
from fomostream.model.scorer import Model, Scorer, load_model
from tests.helpers import autoregressive

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def in_torch(device, **architecture):
    """A model of its own that sends all work through torch. With an `architecture`, its weights are random."""
    checkpoint = replace(load_model(device="cpu").checkpoint)
    if architecture:
        torch.manual_seed(0)
        network = RouterPFN(shape := replace(checkpoint.architecture, **architecture))
        weights = {name: (x + 0.05 * torch.randn_like(x)).numpy() for name, x in network.state_dict().items()}
        checkpoint = replace(checkpoint, architecture=shape, weights=weights)
    model = Model(checkpoint, "cpu")
    model.device, model.torch_device, model.torch_work = device, device, 0
    return model


def assert_alike(actual, expected):
    """Rounding may swap two neighbours that are all but equally far."""
    assert np.mean(np.isclose(actual, expected, rtol=2e-3, atol=2e-3)) >= 0.99


class Fleet:
    """Each key has a context of one of the `sizes`, and one of the `counts` of new rows."""

    def __init__(self, rng, model, sizes, counts, columns=5):
        self.model, self.owners = model, np.repeat(np.arange(len(sizes)), counts)
        self.scorers = [Scorer(model, autoregressive(rng, size, columns)) for size in sizes]
        self.rows = 1.5 * rng.normal(size=(len(self.owners), columns))

    def run(self):
        """In torch, all together."""
        with devices.open_device(self.model.torch_device) as device:
            return table_logits(device, self.scorers, self.owners, self.rows)

    def dispatched(self):
        return self._by_key(dispatch.table_logits)

    def on_cpu(self):
        return self._by_key(Scorer.logits)

    def _by_key(self, logits):
        return np.concatenate(
            [logits(scorer, self.rows[self.owners == key]) for key, scorer in enumerate(self.scorers)]
        )
