"""What the live view costs: `python -m benchmarks.ui`. It takes under two minutes, and about 3 GB."""

import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click
import numpy as np
import pandas as pd
import requests
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.broker import free_port
from benchmarks.options import show

READERS, PUMPS = 10, 40
# Throughput is timed once each key has had this many records, which fill its ring.
FULL = 5000


class Run:
    """A worker that reads a file from a pipe, which then stays open."""

    def __init__(self, port: int) -> None:
        self.url, self.session = f"http://127.0.0.1:{port}", requests.Session()
        self.session.trust_env = False

    def get(self, path: str) -> requests.Response:
        (response := self.session.get(self.url + path)).raise_for_status()
        return response

    def wait_for(self, records: int) -> np.ndarray:
        """Once there are that many or more: their count, when the last was written, and the CPU seconds so far."""
        names = "fomostream_records", "fomostream_last_record_timestamp_seconds", "process_cpu_seconds"
        while True:
            with suppress(requests.ConnectionError):
                found = {each.name: each.samples for each in text_string_to_metric_families(self.get("/metrics").text)}
                if (sums := np.array([sum(sample.value for sample in found[name]) for name in names]))[0] >= records:
                    return sums
            time.sleep(0.1)

    def incidents(self) -> list[str]:
        return [each["id"] for each in self.get("/api/v1/incidents").json()["incidents"] if not each["resolution"]]

    def milliseconds(self, paths: list[str]) -> float:
        def timed(path: str) -> float:
            began = time.perf_counter()
            self.get(path)
            return 1000 * (time.perf_counter() - began)

        return statistics.median(map(timed, paths))


@contextmanager
def running(file: Path, *options: str) -> Iterator[Run]:
    port = free_port()
    command = [sys.executable, "-m", "fomostream", "run", "--key", "pump", "--metrics-port", str(port), *options]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run,
        subprocess.Popen(["cat", file], stdout=run.stdin),
    ):
        try:
            yield Run(port)
        finally:
            run.kill()


def fleet(pumps: range, minutes: range, faulty: int = 0, onset: int = 0) -> pd.DataFrame:
    """The first so many pumps run hot from the minute `onset` on."""
    minute, pump = (each.ravel() for each in np.meshgrid(minutes, pumps, indexing="ij"))
    heat, flow, rpm = np.random.default_rng(0).normal([[55], [40], [1500]], 1, (3, len(pump)))
    heat += 30 * ((pump < faulty) & (minute >= onset))
    columns = {"heat": heat.round(2), "flow": flow.round(2), "rpm": rpm.round(1)}
    return pd.DataFrame({"time": 1_740_000_000 + 60 * minute, "pump": np.char.add("p", pump.astype(str)), **columns})


def throughput(file: Path, total: int, with_readers: bool) -> dict[str, float]:
    """Eight of the readers each have a plot of their own."""
    with running(file, *["--ui"] * with_readers) as run:
        done, served = threading.Event(), list[float]()

        def read(path: str) -> None:
            own = Run(int(run.url.rpartition(":")[2]))
            with suppress(requests.ConnectionError):
                while not done.wait(-time.monotonic() % 1):
                    own.get(path)
                    served.append(time.time())

        run.wait_for(PUMPS * FULL // 2)
        if with_readers:
            ids = [each["id"] for each in run.get("/api/v1/incidents").json()["incidents"]]
            paths = ["/ui", "/ui/keys", "/ui/key?name=p30", "/ui/key?name=p31", *(f"/ui/incidents/{id}" for id in ids)]
            for path in paths[:READERS]:
                threading.Thread(target=read, args=(path,), daemon=True).start()
        first, last = run.wait_for(PUMPS * FULL), run.wait_for(total)
        done.set()
    records, seconds, worked = last - first
    pages = sum(first[1] <= each <= last[1] for each in served)
    return {"records a second": records / seconds, "a CPU second": records / worked, "pages a second": pages / seconds}


def page_times(keys: int, folder: Path) -> dict[str, float]:
    """One key in a hundred has an open incident, ten more are warm, and the rest have had two records."""
    faulty = keys // 100
    frame = pd.concat(
        [fleet(range(faulty + 10), range(110), faulty, 100), fleet(range(faulty + 10, keys), range(108, 110))]
    )
    frame.sort_values("time", kind="stable").to_csv(file := folder / "keys.csv", index=False)
    with running(file, "--ui", "--warmup", "64", "--max-keys", str(keys)) as run:
        run.wait_for(len(frame))
        while f"{keys:,} keys" not in run.get("/ui").text:
            time.sleep(0.5)
        ids = run.incidents()
        pages = {
            "incidents": "/ui",
            "incidents, filtered": "/ui?key=p0&column=heat&severity=critical",
            "an incident": f"/ui/incidents/{ids[0]}",
            "keys": "/ui/keys",
            "keys, searched in vain": "/ui/keys?search=p-1",
            "keys, warming up": "/ui/keys?state=warming",
            "keys, silent": "/ui/keys?state=silent",
            "a key": "/ui/key?name=p0",
            "the API's whole list": "/api/v1/incidents",
        }
        times = {name: run.milliseconds([path] * 21) for name, path in pages.items()}
        times["a key, drawn anew"] = run.milliseconds([f"/ui/key?name=p{faulty + each}" for each in range(10)])
        click.echo(f"{keys:,} keys have {len(ids):,} open incident(s)")
    return times


@click.command()
@click.option("--minutes", default=FULL + 8000, show_default=True, help="Of each key's records, for the throughput.")
@click.option("--keys", default=100_000, show_default=True)
def main(minutes: int, keys: int) -> None:
    """Throughput with ten readers, and each page's time with many keys."""
    with tempfile.TemporaryDirectory() as name:
        frame, file = fleet(range(PUMPS), range(minutes), READERS, FULL // 3), Path(name, "fleet.csv")
        frame.to_csv(file, index=False)
        # In this order, a machine that gets slower or faster favours neither.
        order = ["without --ui", "with readers", "with readers", "without --ui"]
        table = pd.DataFrame([throughput(file, len(frame), each == "with readers") for each in order], order)
        means = table.groupby(level=0).mean().iloc[:, :2]
        table.loc["ratio"] = means.loc["with readers"] / means.loc["without --ui"]
        show(f"{PUMPS} keys of 3 columns, and {READERS} readers who each refresh once a second", table)
        table = pd.DataFrame({f"{count:,} keys": page_times(count, Path(name)) for count in (100, keys)})
        show("Median milliseconds a page", table.assign(ratio=table.iloc[:, -1] / table.iloc[:, 0]))


if __name__ == "__main__":
    main()
