"""A frozen model, conditioned on a context, scores rows. This is all on the CPU: `gpu` picks the device."""

import ctypes
import logging
import sys
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fomostream.compiled.threads import THREADS, in_parts
from fomostream.errors import InputError
from fomostream.model.checkpoint import DEFAULT_CHECKPOINT, Checkpoint, load_checkpoint
from fomostream.model.geometry import column_traits, fit_geometry
from fomostream.model.kernels.copies import find_originals
from fomostream.model.kernels.encoding import can_compile, encode, pack_encoder
from fomostream.model.kernels.network import row_logits
from fomostream.model.kernels.table_evidence import describe
from fomostream.model.kernels.time_weights import TimeWeights
from fomostream.model.layout import Evidence

log = logging.getLogger(__name__)

# Rows times context cells: about 5 ms for one core. With `auto`, a batch that the CPU finishes sooner than that stays
# there, since torch needs milliseconds just to launch a batch's GPU kernels.
GPU_WORK_PER_THREAD = 4e7
# The same for a tick of the step, which is taken to last as long as one core needs for this many cells: about 12 ms.
# The CPU's step waits on memory, so it is taken to gain nothing from more cores than these.
TICK_WORK_PER_THREAD, MOST_THREADS = 10_000, 4


class Model:
    """A checkpoint, ready to be conditioned on any number of contexts."""

    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        self.checkpoint, self.time_weights = checkpoint, TimeWeights(checkpoint).packed
        self.encoder = pack_encoder(checkpoint) if can_compile(checkpoint.architecture) else None
        if device == "cuda" and not has_cuda():
            raise InputError("the device is 'cuda', but torch finds no GPU here: use 'auto' or 'cpu'")
        self.device = device
        self._use("cuda" if device != "cpu" and has_cuda() else "cpu")

    def give_up_gpu(self, error: Exception) -> None:
        first_line = str(error).strip().partition("\n")[0]
        cause = f"the GPU has failed ({first_line})"
        if self.device == "cuda":
            raise InputError(f"{cause}: use the device 'auto' or 'cpu'") from error
        log.warning(f"{cause}, so scoring goes on with the CPU")
        self._use("cpu")

    def _use(self, torch_device: str) -> None:
        self.torch_device = torch_device
        # The least work that goes through torch: of the table layers, and of a tick.
        self.torch_work = GPU_WORK_PER_THREAD * THREADS if torch_device == "cuda" else np.inf
        self.tick_work = TICK_WORK_PER_THREAD * min(THREADS, MOST_THREADS) if torch_device == "cuda" else np.inf
        if self.device == "cuda":
            self.torch_work = self.tick_work = 0


class Scorer:
    """The table layers of a model and one context, (n, d) and finite. Their logits have no ceiling."""

    def __init__(self, model: Model, context: np.ndarray, gap: int = 0, seed: int = 0) -> None:
        self.model, self.context, self.seed = model, np.ascontiguousarray(context, np.float64), seed
        self.geometry = fit_geometry(self.context, gap, seed)
        if model.encoder:
            self.network = encode(model.encoder, self._sample_evidence(), column_traits(self.geometry))
        self.originals = find_originals(self.context)
        # What `fomostream.gpu` keeps of it on each device, from its first use there.
        self.in_torch: dict[str, Any] = {}

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """By the kernels, which need the model to have an encoder. A copy of a context row is not its own neighbour."""
        fitted, rows = (self.geometry, self.originals, self.network), np.ascontiguousarray(rows, np.float64)
        return np.concatenate(in_parts(lambda part: row_logits(*fitted, rows[part]), len(rows)))

    def _sample_evidence(self) -> Evidence:
        geometry, sample = self.geometry, self.geometry.neighbourhood.sample
        parts = in_parts(lambda part: describe(geometry, self.context[sample[part]], sample[part]), len(sample))
        return Evidence(*map(np.concatenate, zip(*parts, strict=True)))


def load_model(path: str | Path | None = None, device: str = "auto") -> Model:
    """The shipped model by default. Detectors that use one file share one copy."""
    file = DEFAULT_CHECKPOINT if path is None else Path(path).resolve()
    if not file.is_file():
        raise InputError(f"there is no checkpoint file {file}")
    return _load_model(file, file.stat().st_mtime_ns, device)


@lru_cache(maxsize=8)
def _load_model(path: Path, version: int, device: str) -> Model:
    return Model(load_checkpoint(path), device)


@cache
def has_cuda() -> bool:
    try:
        # Importing torch takes seconds, so load the driver first. By its name, since a slim image cannot search for it.
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        import torch
    except (OSError, ImportError):
        return False
    return torch.cuda.is_available()
