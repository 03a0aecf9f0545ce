"""Score through torch: on CUDA, and for architectures that have no compiled kernel."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fomostream.model.checkpoint import Checkpoint
from fomostream.model.embedding import Described
from fomostream.model.kernels.table_evidence import place
from fomostream.model.layout import Geometry
from fomostream.model.network import RouterPFN, Rows
from fomostream.model.quantiles import QuantileInput
from fomostream.model.table_evidence import ResidentGeometry

# A pass holds about this many floats for each of its largest tensors.
FLOATS_PER_PASS = {"cpu": 2**22, "cuda": 2**27}


class TorchScorer:
    """Holds the context and its encoding on the device, so that a batch moves only its own rows and logits."""

    @torch.inference_mode()
    def __init__(self, checkpoint: Checkpoint, device: str, context: np.ndarray, geometry: Geometry, seed: int) -> None:
        self.device, self.network = torch.device(device), load_network(checkpoint, device)
        self.marginals = geometry.marginals
        architecture = checkpoint.architecture
        n, d = context.shape
        self.rows_per_pass = max(1, FLOATS_PER_PASS[device] // max(n, d * architecture.column_width))
        self.prepare: ResidentGeometry | QuantileInput
        if architecture.embedding == "geometric":
            self.prepare, own = ResidentGeometry(geometry, self.device), geometry.neighbourhood.sample
        else:
            self.prepare, own = QuantileInput(context, architecture.max_columns, seed), np.arange(n)
        self.encoding = self.network.encode(self._inputs(context[own], own)[0])

    @torch.inference_mode()
    def __call__(self, rows: np.ndarray, own: np.ndarray) -> np.ndarray:
        logits = [torch.empty(0, device=self.device)]
        for start in range(0, len(rows), self.rows_per_pass):
            part = slice(start, start + self.rows_per_pass)
            inputs, beyond = self._inputs(rows[part], own[part])
            logits.append(self.network(inputs, self.encoding)[0] + beyond)
        return torch.cat(logits).double().cpu().numpy()

    def _inputs(self, rows: np.ndarray, own: np.ndarray) -> tuple[Rows, Tensor]:
        if isinstance(self.prepare, QuantileInput):
            return self._upload(self.prepare(rows))[None], self._upload(
                place(self.marginals, rows, own, False)[1].beyond
            )
        described: Described = self.prepare.describe(self._upload(rows), self._upload(own))
        return described, described.beyond[0]

    def _upload(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        return tensor.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else tensor


@lru_cache(maxsize=8)
def load_network(checkpoint: Checkpoint, device: str) -> RouterPFN:
    with torch.device("meta"):
        network = RouterPFN(checkpoint.architecture)
    weights = {name: torch.tensor(array, device=device) for name, array in checkpoint.weights.items()}
    network.load_state_dict(weights, assign=True)
    return network.eval()
