"""How time and memory grow with columns, context size, keys and threads. Run it on an idle Linux machine.

Each setting has a process of its own, in which the contexts are filled first. Laps are then timed with a time
column, reasons and incidents, but no parsing.
"""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from benchmarks.options import show
from benchmarks.stream_peers import half_space_trees
from benchmarks.workloads import EPOCH, KINDS, peak_megabytes, sensors
from fomostream.keyed import Streams
from fomostream.preload import preload_kernels
from fomostream.schema.cells import Records
from fomostream.settings import WARMUP, Routing, Settings
from fomostream.state.folder import StateFolder
from fomostream.stream.batch import Batch

# For each key: the records that fill a context, and those of a lap.
FILLING, LAP = 6000, 4096
# Past the warm-up, and several comparisons with peers.
PEER_BEATS = 400
# As many as a read of a file brings.
BATCH_CELLS = 2**17


class Fleet:
    """Keys that report in turn. Each follows the same signal from another place."""

    def __init__(self, keys: int, columns: int, memory: float, **settings: Any) -> None:
        self.keys, self.beat = [f"device {index}" for index in range(keys)], 0
        self.signal = sensors(min(2**24 // columns, 300_000) + 4 * LAP, columns, memory)
        routing = Routing("key" if keys > 1 else None, max_keys=keys)
        self.streams = Streams(Settings(**settings), routing, quiet=True)
        self._values, self.places = self.signal.to_numpy(), np.random.default_rng(0).integers(10**6, size=keys)

    def microseconds(self, beats: int, together: int | None = None) -> float:
        """For each record of that many more from each key, of which `together` are in a batch."""
        stop, seconds, count = self.beat + beats, 0.0, len(self.keys)
        together = together or max(BATCH_CELLS // count // self.signal.shape[1], 256 // count, 1)
        for start in range(self.beat, stop, together):
            now = np.arange(start, min(start + together, stop))
            rows = self._values[(now[:, None] + self.places).ravel() % len(self._values)]
            records = Records(("time", *self.signal), np.c_[EPOCH + now.repeat(count), rows].copy("C"), {})
            started = time.perf_counter()
            self.streams.process(Batch(records, self.keys * len(now) if count > 1 else None, {}))
            seconds += time.perf_counter() - started
        self.beat = stop
        return 1e6 * seconds / beats / count


def peer_microseconds(signal: pd.DataFrame) -> float:
    model, records, started = half_space_trees(), signal[:2000].to_dict("records"), time.perf_counter()
    for x in records:
        model.score_one(x)
        model.learn_one(x)
    return 1e6 * (time.perf_counter() - started) / len(records)


def steady(keys: int, columns: int, memory: float, **settings: Any) -> dict[str, float]:
    preload_kernels(Settings())
    fleet = Fleet(keys, columns, memory, **settings)
    # Small settings take longer laps, which are then long enough to repeat.
    lap, before = LAP * max(160 // max(columns, 16) // keys, 1), peak_megabytes(os.getpid())
    filling = fleet.microseconds(FILLING)
    laps, peers = np.array([(fleet.microseconds(lap), peer_microseconds(fleet.signal)) for _ in range(3)]).T
    figures = {"µs": np.median(laps), "least": laps.min(), "most": laps.max(), "while filling": filling}
    peak = peak_megabytes(os.getpid())
    return figures | {
        "times HalfSpaceTrees": np.median(peers / laps),
        "peak MB": peak,
        "MB a key": (peak - before) / keys,
    }


def warmed(keys: int, memory: float) -> dict[str, float]:
    """One-column keys from their first record to past their warm-up, which are then saved to a folder and restored."""
    preload_kernels(Settings())
    fleet, before = Fleet(keys, 1, memory), peak_megabytes(os.getpid())
    figures = {"seconds to warm up": fleet.microseconds(WARMUP, together=16) * WARMUP * keys / 1e6}
    figures["µs, one record a key"] = float(np.median([fleet.microseconds(1, together=1) for _ in range(5)]))
    figures["HalfSpaceTrees µs"] = peer_microseconds(fleet.signal)
    figures["kB a key"] = 1024 * (peak_megabytes(os.getpid()) - before) / keys
    settings, routing = fleet.streams.settings, fleet.streams.routing
    with tempfile.TemporaryDirectory() as folder:
        state, started = StateFolder(Path(folder), lambda: Streams(settings, routing)), time.perf_counter()
        state.streams = fleet.streams
        state.note(Batch.of_verdicts(()), [])
        state.save()
        figures |= {"seconds to save": time.perf_counter() - started, "state MB": state.file.stat().st_size / 2**20}
        fleet.streams.keys.clear()
        started = time.perf_counter()
        with StateFolder(Path(folder), lambda: Streams(settings, routing)) as restored:
            figures["seconds to restore"] = time.perf_counter() - started
            figures["warm keys"] = sum(key.is_warm for key in restored.streams.keys.values())
    return figures | {"peak MB": peak_megabytes(os.getpid())}


def with_peers(keys: int, memory: float, peers: bool) -> dict[str, float]:
    """CPU seconds for three-column keys: their first records, and then as many with a fifth more keys that are new."""
    preload_kernels(Settings())
    fleet, figures = Fleet(keys + keys // 5, 3, memory, peers=peers), dict[str, float]()
    everyone, places = fleet.keys, fleet.places
    for name, count in ("first", keys), ("joined", len(everyone)):
        fleet.keys, fleet.places, started = everyone[:count], places[:count], time.process_time()
        fleet.microseconds(PEER_BEATS)
        figures |= {f"{name} seconds": time.process_time() - started, f"{name} MB": peak_megabytes(os.getpid())}
    return figures | {"open incidents": len(fleet.streams.pager.ledger.open)}


def apart(measure: Callable[..., dict[str, float]], *arguments: Any, **settings: Any) -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, *arguments, **settings).result()


PARTS: dict[str, Callable[[float], dict[Any, dict[str, float]]]] = {
    "columns": lambda memory: {count: apart(steady, 1, count, memory) for count in (1, 16, 160, 1000)},
    "context": lambda memory: {size: apart(steady, 1, 16, memory, context_size=size) for size in (100, 1000)},
    "keys": lambda memory: {count: apart(steady, count, 3, memory) for count in (1, 300)},
    "fleet": lambda memory: {100_000: apart(warmed, 100_000, memory)},
    "peers": lambda memory: {name: apart(with_peers, 10_000, memory, name == "with") for name in ("without", "with")},
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--kind", "kinds", type=click.Choice(list(KINDS)), multiple=True, default=["autocorrelated"])
def main(parts: tuple[str, ...], kinds: tuple[str, ...]) -> None:
    for name in parts or PARTS:
        for kind in kinds:
            show(f"{name.capitalize()}, {kind}", pd.DataFrame(PARTS[name](KINDS[kind])).T)


if __name__ == "__main__":
    main()
