"""Generated sensor data for the speed benchmarks, and a way to time the command line on it."""

import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter

COLUMNS, EPOCH = 16, 1_735_689_600
# Each kind of data, and its autocorrelation.
KINDS = {"autocorrelated": 0.9, "independent": 0.0}
FOMOSTREAM = [sys.executable, "-m", "fomostream"]


def sensors(rows: int, columns: int = COLUMNS, memory: float = 0.9, seed: int = 0) -> pd.DataFrame:
    """Correlated columns. With `memory` they are autocorrelated too."""
    mixing = np.eye(columns) + np.random.default_rng(0).normal(size=(columns, columns)) / columns**0.5
    values = lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=(rows, columns)), axis=0) @ mixing
    return pd.DataFrame(values.round(4), columns=[f"sensor_{index}" for index in range(columns)])


def stamped(frame: pd.DataFrame) -> pd.DataFrame:
    """With a record each second, in ISO 8601."""
    times = np.datetime_as_string((EPOCH + np.arange(len(frame))).astype("datetime64[s]"), timezone="UTC")
    return pd.concat([pd.Series(times, name="time"), frame], axis=1)


def repeated(path: Path, times: int) -> Iterator[bytes]:
    for _ in range(times):
        with path.open("rb") as file:
            yield from iter(lambda: file.read(2**20), b"")


class Cost(NamedTuple):
    """What one command took."""

    seconds: float
    peak_megabytes: float


def cost(command: list[str], feed: Iterable[bytes] = (), **environment: str) -> Cost:
    """Start-up included. Memory is read from Linux's /proc."""
    started, peak, quiet = time.perf_counter(), 0.0, subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env=os.environ | environment
    ) as process:
        assert process.stdin is not None
        process.stdin.writelines(feed)
        process.stdin.close()
        while process.poll() is None:
            peak = max(peak, peak_megabytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(time.perf_counter() - started, peak)


def peak_megabytes(process: int) -> float:
    """Of the program itself. What `wait` reports includes the parent's memory from before the exec."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return sum(int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM"))
