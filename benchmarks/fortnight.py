"""What an on-call engineer would get: two seeded weeks of six simulated services, with a few outages."""

from collections.abc import Iterator

import click
import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.signal import lfilter

from benchmarks.options import show
from fomostream.frames import to_batch
from fomostream.incident import Severity
from fomostream.io.plan_file import read_plans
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
# A service is deployed this often on a working day, and each deploy takes this many minutes.
DEPLOYS_A_DAY, ROLLOUT = 2, 5
# So many of them multiply one of these metrics for good, by up to this factor either way.
CHANGING_SHARE, CHANGED, MOST_CHANGE = 0.25, ("latency", "cpu", "heap"), 1.6
# The second Wednesday that is judged has this share of its load.
HOLIDAY, HOLIDAY_LOAD = HISTORY + 8, 0.4
MONDAY = pd.Timestamp("2025-02-03")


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


def deploy(rng: Generator, frame: pd.DataFrame, outage: range) -> Iterator[int]:
    """The minute at which each begins. It is slow and busy while it rolls out. None is the outage's cause."""
    for day in (day for day in range(HISTORY, HISTORY + JUDGED) if day % 7 < 5 and day != HOLIDAY):
        for start in day * DAY + rng.integers(9 * 60, 18 * 60, DEPLOYS_A_DAY):
            if start not in range(outage.start - 15, outage.stop):
                frame.loc[start : start + ROLLOUT - 1, ["latency", "cpu"]] *= 2
                if rng.random() < CHANGING_SHARE:
                    frame.loc[start:, rng.choice(CHANGED)] *= MOST_CHANGE ** rng.uniform(-1, 1)
                yield start


def fortnight(seed: int, history: int, with_events: bool = False, is_planned: bool = False) -> dict[str, float]:
    """The events are deploys and a holiday."""
    rng, frames, outages = np.random.default_rng(seed), [], {}
    events, holiday = np.random.default_rng([seed, 1]), str((MONDAY + pd.Timedelta(days=HOLIDAY)).date())
    windows = [{"start": holiday, "end": "", "kind": "holiday", "service": ""}]
    for index in range(SERVICES):
        frame, name = service(rng), f"service-{index}"
        if index < len(OUTAGES):
            start = (HISTORY + rng.integers(3, JUDGED)) * DAY + rng.integers(9 * 60, 18 * 60)
            # A planned holiday would hide it.
            start += DAY * (with_events and start // DAY == HOLIDAY)
            outages[name] = span = range(start, start + rng.integers(15, 90))
            for metric, factor in OUTAGES[index].items():
                # Errors are mostly none, which no factor would change.
                usual = frame[metric].mean() if metric == "errors" else frame.loc[span, metric]
                frame.loc[span, metric] = usual * factor
        if with_events:
            frame.loc[MINUTES // DAY == HOLIDAY, ["requests", "cpu"]] *= HOLIDAY_LOAD
            for minute in deploy(events, frame, outages.get(name, range(0))):
                begins, ends = (str(MONDAY + pd.Timedelta(minutes=at)) for at in (minute, minute + ROLLOUT))
                windows.append({"start": begins, "end": ends, "kind": "deploy", "service": name})
        frames.append(frame.assign(service=name, time=MONDAY + pd.to_timedelta(MINUTES, "min")))
    first = (HISTORY - history) * DAY
    fleet = pd.concat([frame[first:] for frame in frames]).sort_values("time", kind="stable")
    streams = Streams(Settings(updates=True), Routing("service"), quiet=True)
    if is_planned:
        streams.plans = read_plans(list(windows[0]), (("", each) for each in windows), "service", Settings(), "plans")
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
        "critical": sum(delay < np.inf for delay in delays),
        "critical in 5 minutes": sum(delay < 5 for delay in delays),
        "false critical a week": false_a_week(pages),
        "false incidents a week": false_a_week(tickets),
    }


@click.command(help=__doc__)
@click.option("--seeds", default=3, show_default=True)
def main(seeds: int) -> None:
    for history in (HISTORY, 0):
        show(f"After {history} days of history", pd.DataFrame([fortnight(seed, history) for seed in range(seeds)]))
    for name, is_planned in ("not planned", False), ("planned", True):
        rows = [fortnight(seed, HISTORY, True, is_planned) for seed in range(seeds)]
        show(f"With deploys and a holiday, {name}", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
