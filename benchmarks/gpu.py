"""Whole streams on the GPU, beside the CPU in the same run, and what one tick of the step costs.

Each stream is warmed up before it is timed.
"""

import time
from dataclasses import replace
from typing import Any

import click
import numpy as np
import pandas as pd
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.options import show
from benchmarks.workloads import EPOCH, sensors
from fomostream import FoMoDetector
from fomostream.block.pending import PENDING
from fomostream.gpu.step.fields import Fields
from fomostream.gpu.step.slab import Slab
from fomostream.gpu.step.tick import tick
from fomostream.keyed import Streams
from fomostream.model.scorer import has_cuda, load_model
from fomostream.schema.cells import Records
from fomostream.settings import Routing, Settings
from fomostream.stream.batch import Batch
from fomostream.stream.exchange import HINT

WARM_ROWS, STEP = 6000, 15
# The first ticks send the blocks up, and capture the graph.
UNTIMED_TICKS = 4

# A device's figures, and the scores that it gave.
Measured = tuple[dict[str, float], np.ndarray]


def record_alone(device: str, rows: int) -> Measured:
    frame, detector, scores = sensors(WARM_ROWS + rows), FoMoDetector(device=device), []
    detector.learn_many(frame[:WARM_ROWS])
    records, stamps = frame[WARM_ROWS:].to_dict("records"), [time.perf_counter()]
    for x in records:
        scores.append(detector.score_one(x))
        detector.learn_one(x)
        stamps.append(time.perf_counter())
    median, p99 = np.quantile(1000 * np.diff(stamps)[rows // 10 :], [0.5, 0.99])
    return {"median ms": median, "p99 ms": p99}, np.array(scores)


def warm_key(device: str, signal: pd.DataFrame, keys: int = 1) -> Streams:
    """Its one key, "0", has a full context."""
    streams = Streams(Settings(device=device), Routing("key", max_keys=keys), quiet=True)
    values = np.c_[EPOCH + STEP * np.arange(WARM_ROWS), signal[:WARM_ROWS]].copy("C")
    streams.process(Batch(Records(("time", *signal), values, {}), ["0"] * WARM_ROWS, {}))
    return streams


def fleet(device: str, keys: int, ticks: int) -> Measured:
    """The keys begin as copies of one, and then each gets noise of its own."""
    signal, rng, names = (
        sensors(WARM_ROWS + UNTIMED_TICKS + ticks, 1),
        np.random.default_rng(0),
        [*map(str, range(keys))],
    )
    streams, seconds, scores = warm_key(device, signal, keys), [], []
    streams.keys |= {name: replace(streams.keys["0"], block=streams.keys["0"].block.copy()) for name in names[1:]}
    for row in range(WARM_ROWS, len(signal)):
        values = np.c_[np.full(keys, EPOCH + STEP * row), signal.iloc[row, 0] + rng.normal(0, 0.01, keys)]
        batch, started = Batch(Records(("time", *signal), values, {}), names, {}), time.perf_counter()
        scores.append(streams.process(batch, with_reasons=False).scores)
        seconds.append(time.perf_counter() - started)
    return {"records/s": keys * ticks / sum(seconds[UNTIMED_TICKS:])}, np.concatenate(scores)


def ticks_alone(device: str, keys: int, ticks: int) -> float:
    """Records a second through one slab, without the host's work for each key."""
    streams = warm_key(device, signal := sensors(WARM_ROWS + UNTIMED_TICKS + ticks, 1))
    key, stamps = streams.keys["0"], [time.perf_counter()]
    slab = Slab(key.block, keys, key.schema, streams.engine.model)
    slab.write(slots := np.arange(slab.size), [key.block] * slab.size)
    for row in range(WARM_ROWS, len(signal)):
        record = Records(("time", *signal), np.array([[EPOCH + STEP * row, signal.iloc[row, 0]]]), {})
        (hints := np.zeros(slab.size, HINT))["stamp"] = record.values[0, 0]
        slab.tick(slots, key.align(record), None, hints, streams.engine.rules)
        stamps.append(time.perf_counter())
    return slab.size * ticks / (stamps[-1] - stamps[UNTIMED_TICKS])


class Tally(TorchDispatchMode):
    """Counts the operations that are not views, and the bytes that they read and write."""

    def __init__(self) -> None:
        super().__init__()
        self.operations = self.bytes = 0

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result, name = operation(*arguments, **options or {}), operation.overloadpacket.__name__
        if not (operation.is_view or name == "_unsafe_view"):
            # These touch only the places that they are given.
            touched = {"gather": (arguments[1:], result, result), "scatter_": (arguments[1:], arguments[-1])}
            tensors = tree_leaves(touched.get(name, (arguments, result)))
            self.operations += 1
            self.bytes += sum(_bytes(each) for each in tensors if isinstance(each, torch.Tensor))
        return result


def _bytes(tensor: torch.Tensor) -> int:
    """What is broadcast counts once."""
    sizes = [size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride]
    return int(np.prod(sizes)) * tensor.itemsize


def tick_cost(columns: int, keys: int = 64) -> dict[str, float]:
    """It needs no GPU. Each of the two fused searches counts as one operation, with the arrays that it goes through."""
    streams, tally = warm_key("cpu", sensors(WARM_ROWS, columns)), Tally()
    key, fused = streams.keys["0"], []

    def search(arrays: Any, scale: Any, shift: Any, newest: Any, lags: Any, learns: Any, *sizes: int) -> torch.Tensor:
        (capacity, periods), writes = sizes, learns is not None
        fused.append((4 * columns + 1 + 8 + 8 * writes) * capacity + 8 * periods * writes)
        return scale.new_ones(keys, 1, *PENDING["matches"].shape)

    slab = Slab(key.block, keys, key.schema, streams.engine.model)
    given = [Fields.zeros(kind, (keys,), "cpu") for kind in slab.layouts]
    setup = slab.setup(streams.engine.rules, may_dismiss=False)._replace(search=search)
    tick(given[0], given[1], given[2], setup)
    with tally:
        tick(given[0], given[1], given[2], setup)
    block, up, down = (kind.itemsize for kind in slab.layouts)
    moved = {"kB in matches": sum(fused[-2:]) / 1000, "kB in the rest": tally.bytes / keys / 1000}
    return {"operations": tally.operations, "bytes up": up, "bytes down": down, **moved, "kB a key": block / 1000}


def compared(results: dict[str, Measured]) -> pd.DataFrame:
    table = pd.DataFrame({device: figures for device, (figures, _) in results.items()}).T
    table["p99 gap from the CPU"] = [np.quantile(abs(each - results["cpu"][1]), 0.99) for _, each in results.values()]
    return table


@click.command(help=__doc__)
@click.option("--keys", default=100_000, show_default=True, help="The size of the fleet. Each key takes about 0.3 MB.")
@click.option("--ticks", default=200, show_default=True, help="The records of each key that are timed.")
def main(keys: int, ticks: int) -> None:
    show(
        "A tick, and for each of its records", pd.DataFrame({f"columns: {each}": tick_cost(each) for each in (1, 16)}).T
    )
    devices = ("cpu", "auto", "cuda") if has_cuda() else ("cpu",)
    if not has_cuda():
        click.echo("There is no GPU here, so only the CPU is timed.")
    show("A record alone (the aim is 0.5 ms)", compared({each: record_alone(each, 5000) for each in devices}))
    fleets = compared({each: fleet(each, keys, ticks) for each in devices})
    show(f"{keys:,} keys of one column (the aim is 10 million a second)", fleets)
    if has_cuda():
        click.echo(f"The ticks of one slab alone: {ticks_alone('cuda', keys, ticks):,.0f} records a second")
        if load_model(device="auto").torch_device != "cuda":
            click.echo("The GPU failed under 'auto', whose figures are therefore the CPU's.")


if __name__ == "__main__":
    main()
