import json
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
from prometheus_client.parser import text_string_to_metric_families
from scipy.signal import lfilter

from fomostream.frames import from_table
from fomostream.io.reasons import reason
from fomostream.schema.cells import encode_numbers
from fomostream.settings import Settings
from fomostream.stream.batches import process
from fomostream.stream.engine import Engine

# Written by released commits. Never write them again.
FIXTURES = Path(__file__).parent / "fixtures"
FOMOSTREAM = [sys.executable, "-m", "fomostream"]
MONDAY, HOUR, DAY = pd.Timestamp("2025-02-03"), 3600, 86400


class Stream:
    """One key, and an engine to take it through its records."""

    def __init__(self, settings=None, known_good=None):
        self.engine = Engine(settings or Settings())
        self.key = self.engine.new_key(known_good)

    def process(self, records, verdicts=None):
        return process(self.engine, self.key, records, verdicts)


def records(values):
    values = np.reshape(values, (len(values), -1))
    return encode_numbers([f"c{index}" for index in range(values.shape[1])], values)


def stream(values, **settings):
    return Stream(Settings(**settings)).process(records(values))


def flags(values, **settings):
    return stream(values, **settings).flags


def times(seconds):
    return MONDAY + pd.to_timedelta(seconds, "s")


def timed(seconds, settings=None, **columns):
    """The results for columns that are stamped with these seconds since a Monday began."""
    return Stream(Settings(**settings or {})).process(from_table(pd.DataFrame({"time": times(seconds), **columns})))


def office(seconds):
    """Traffic that peaks after noon, and is much lighter at weekends."""
    return 15 + 90 * np.exp(-(((seconds % DAY / HOUR - 13.5) / 3) ** 2)) * np.where(seconds // DAY % 7 < 5, 1, 0.3)


def noisy(rng, values, share=0.05):
    return values * rng.normal(1, share, len(values))


def reasons(results):
    return {row: reason(causes) for row, causes in results.causes.items()}


def autoregressive(rng, rows, columns, memory=0.9):
    """With unit variance."""
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(rows + 200, columns)), axis=0)[200:]


def as_csv(values):
    header = ",".join(f"c{index}" for index in range(values.shape[1]))
    return "\n".join([header, *(",".join(map(repr, row)) for row in values.tolist())]) + "\n"


def as_json(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.1)
    return result


def get(port, path, host="127.0.0.1"):
    """The status and the body, or 0 if nothing listens."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{host}:{port}{path}"
        ) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, ""
    except OSError:
        return 0, ""


def metric(port, name, **labels):
    """The sum of the matching samples, or None if there are none."""
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    values = [s.value for f in families for s in f.samples if s.name == name and labels.items() <= s.labels.items()]
    return sum(values) if values else None
