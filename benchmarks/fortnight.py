"""What an on-call engineer would get: two seeded weeks of six simulated services, with a few outages."""

import click
import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.signal import lfilter

from benchmarks.options import show
from fomostream.frames import to_batch
from fomostream.incident import Severity
from fomostream.keyed import Streams
from fomostream.settings import Routing, Settings

SERVICES, DAY = 6, 1440
# A key has learned its day and its week after the first of these many days. The second are judged.
HISTORY, JUDGED = 22, 14
MINUTES = np.arange((HISTORY + JUDGED) * DAY)
# Each multiplies these metrics of one service.
OUTAGES = (
    {"latency": 8},
    {"errors": 300},
    {"requests": 0.1, "cpu": 0.3},
    {"cpu": 2.5, "latency": 4},
    {"requests": 3, "cpu": 2, "errors": 50},
)


def service(rng: Generator) -> pd.DataFrame:
    """A row for each minute."""

    def wander(memory: float, size: float) -> np.ndarray:
        return np.exp(size * lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=len(MINUTES))))

    by_day = np.exp(-(((MINUTES % DAY / 60 - rng.uniform(11, 16)) / 4) ** 2))
    load = (0.25 + by_day * np.where(MINUTES // DAY % 7 < 5, 1, rng.uniform(0.3, 0.9))) * wander(0.99, 0.04)
    requests = rng.poisson(10 ** rng.uniform(2.7, 4) * load)
    slow = 1 + (rng.random(len(MINUTES)) < 0.01) * rng.pareto(2.5, len(MINUTES))
    garbage = np.cumsum(load * rng.gamma(4, 3, len(MINUTES))) % 400
    return pd.DataFrame(
        {
            "requests": requests.astype(float),
            "latency": 0.1 * (1 + 0.3 * load) * wander(0.6, 0.1) * slow,
            "errors": rng.binomial(requests, 10 ** rng.uniform(-4, -3) * wander(0.9, 0.4)) / requests,
            "cpu": (5 + 30 * load) * wander(0.5, 0.04),
            "heap": 300 + garbage + rng.normal(0, 3, len(MINUTES)),
        }
    )


def fortnight(seed: int, history: int) -> dict[str, float]:
    rng, frames, outages = np.random.default_rng(seed), [], {}
    for index in range(SERVICES):
        frame, name = service(rng), f"service-{index}"
        if index < len(OUTAGES):
            start = (HISTORY + rng.integers(3, JUDGED)) * DAY + rng.integers(9 * 60, 18 * 60)
            outages[name] = span = range(start, start + rng.integers(15, 90))
            for metric, factor in OUTAGES[index].items():
                # Errors are mostly none, which no factor would change.
                usual = frame[metric].mean() if metric == "errors" else frame.loc[span, metric]
                frame.loc[span, metric] = usual * factor
        frames.append(frame.assign(service=name, time=pd.Timestamp("2025-02-03") + pd.to_timedelta(MINUTES, "min")))
    first = (HISTORY - history) * DAY
    fleet = pd.concat([frame[first:] for frame in frames]).sort_values("time", kind="stable")
    streams = Streams(Settings(updates=True), Routing("service"), quiet=True)
    lines = streams.process(to_batch(fleet, "service"), with_reasons=False).lines
    # The minute at which each incident was first critical, and that at which it opened.
    critical = {each.id: (each.key, at) for at, each, _ in reversed(lines) if each.severity is Severity.CRITICAL}
    opened = {line.incident.id: (line.incident.key, line.record) for line in lines if line.event == "opened"}
    pages, tickets = ([(key, first + at // SERVICES) for key, at in each.values()] for each in (critical, opened))
    delays = [
        min((minute - span.start for key, minute in pages if key == name and minute in span), default=np.inf)
        for name, span in outages.items()
    ]

    def false_a_week(found: list[tuple[str, int]]) -> float:
        judged = (each for each in found if each[1] >= HISTORY * DAY)
        return 7 / JUDGED * sum(minute not in outages.get(key, ()) for key, minute in judged)

    return {
        "outages": len(outages),
        "critical in 5 minutes": sum(delay < 5 for delay in delays),
        "false critical a week": false_a_week(pages),
        "false incidents a week": false_a_week(tickets),
    }


@click.command(help=__doc__)
@click.option("--seeds", default=3, show_default=True)
def main(seeds: int) -> None:
    for history in (HISTORY, 0):
        show(f"After {history} days of history", pd.DataFrame([fortnight(seed, history) for seed in range(seeds)]))


if __name__ == "__main__":
    main()
