"""Run a pass on a torch device: arrays in, arrays out. On a GPU, a shape that keeps coming becomes a CUDA graph."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fomostream.gpu.resident import Resident
from fomostream.model.checkpoint import Checkpoint
from fomostream.model.network import RouterPFN

# The shapes that are remembered, and how often one comes before it is captured.
MOST_SHAPES, CAPTURE_AFTER = 32, 3
# A graph keeps a copy of its inputs, so larger passes are not captured.
MOST_GRAPH_BYTES = 2**22

Outputs = tuple[Tensor, ...]


class Launch(NamedTuple):
    """A call of `function(*fixed, context, *inputs)`, which has no context if there are no `residents`.

    So that a graph can stand for it, the function must depend on nothing else, and never read a tensor on the host.
    """

    function: Callable[..., Outputs]
    fixed: tuple[Hashable, ...]
    residents: Sequence[Resident]
    inputs: Sequence[np.ndarray]

    def apply(self, tensors: Sequence[Tensor]) -> Outputs:
        context = [self.residents[0].open(tensors[-1])] if self.residents else []
        return self.function(*self.fixed, *context, *tensors[: len(self.inputs)])


class Device:
    """Runs each operation as it comes."""

    def __init__(self, name: str) -> None:
        self.name = name

    def held(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def run(self, launch: Launch) -> list[np.ndarray]:
        return _download(launch.apply(self._gather(launch)))

    def repeatable(self, work: Callable[[], None]) -> Callable[[], None]:
        """For work that is all in place and reads no value. It may be done in the making of this."""
        return work

    def upload(self, array: np.ndarray) -> Tensor:
        return _tensor(array).to(self.name)

    def _gather(self, launch: Launch) -> list[Tensor]:
        blocks = [torch.cat([resident.block for resident in launch.residents])] if launch.residents else []
        return [*map(self.upload, launch.inputs), *blocks]


class _Graph(NamedTuple):
    """A replay reads `inputs` and writes `outputs`. Contexts are inputs too, so it serves any key and any fit."""

    inputs: list[Tensor]
    replay: Callable[[], None]
    outputs: Outputs


class Gpu(Device):
    """One for the process, used by one thread at a time, on a CUDA stream of its own."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._lock, self._stream = threading.Lock(), torch.cuda.Stream()
        # Least recently used first: each shape's graph, or until then how often it has come.
        self._shapes = OrderedDict[Hashable, _Graph | int]()
        self._first: torch.cuda.CUDAGraph | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock, torch.cuda.stream(self._stream):
            yield

    def run(self, launch: Launch) -> list[np.ndarray]:
        function, fixed, residents, inputs = launch
        if sum(array.nbytes for array in inputs) + sum(resident.bytes for resident in residents) > MOST_GRAPH_BYTES:
            return super().run(launch)
        shape = function, fixed, residents[0].kind if residents else None, *((x.shape, x.dtype) for x in inputs)
        known = self._shapes.pop(shape, 0)
        if isinstance(known, int):
            known = known + 1 if known < CAPTURE_AFTER else self._capture(launch)
        self._shapes[shape] = known
        if len(self._shapes) > MOST_SHAPES:
            self._shapes.popitem(last=False)
        if isinstance(known, int):
            return super().run(launch)
        for tensor, array in zip(known.inputs, inputs, strict=False):
            tensor.copy_(_tensor(array))
        if residents:
            torch.cat([resident.block for resident in residents], out=known.inputs[-1])
        known.replay()
        return _download(known.outputs)

    def repeatable(self, work: Callable[[], None]) -> Callable[[], None]:
        return self._graph(work)[0]

    def _capture(self, launch: Launch) -> _Graph:
        inputs = [tensor.clone() for tensor in self._gather(launch)]
        return _Graph(inputs, *self._graph(lambda: launch.apply(inputs)))

    def _graph(self, work: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        """Its replay, and the outputs that a replay writes."""
        graph = torch.cuda.CUDAGraph()
        # Libraries set themselves up for each thread and stream at their first use, which cannot be captured.
        work()
        # Graphs run one at a time and are read at once, so all share the first one's memory for their temporaries.
        pool = self._first.pool() if self._first else None
        # Only this thread is barred from the calls that would spoil a capture.
        with torch.cuda.graph(graph, pool=pool, stream=self._stream, capture_error_mode="thread_local"):
            outputs = work()
        self._first = self._first or graph
        return graph.replay, outputs


# By process, since a forked child can use neither its parent's GPU nor a lock that was held.
_DEVICES: dict[tuple[str, int], Device] = {}


@contextmanager
def open_device(name: str) -> Iterator[Device]:
    """All torch work happens inside this, whatever modes the caller's thread is in."""
    if (key := (name, os.getpid())) not in _DEVICES:
        # If two threads come at once, both get the one that was first.
        _DEVICES.setdefault(key, Gpu(name) if name == "cuda" else Device(name))
    with _DEVICES[key].held(), torch.inference_mode(), torch.autocast(name, enabled=False):
        yield _DEVICES[key]


@lru_cache(maxsize=8)
def load_network(checkpoint: Checkpoint, device: str) -> RouterPFN:
    """Its table layers."""
    with torch.device("meta"):
        network = RouterPFN(replace(checkpoint.architecture, time_width=0))
    weights = {name: torch.tensor(checkpoint.weights[name], device=device) for name in network.state_dict()}
    network.load_state_dict(weights, assign=True)
    return network.eval()


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def _download(outputs: Outputs) -> list[np.ndarray]:
    return [tensor.cpu().numpy() for tensor in outputs]
