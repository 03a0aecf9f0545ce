import numpy as np
import pandas as pd

from tests.helpers import times

FLAGS = ["--pivot", "tag:value", "--step", "10m", "--key", "pump", "--warmup", "40"]
OPTIONS = {"key": "pump", "pivot": "tag:value", "step": "10m", "warmup": 40}


def historian(rng, steps=120, fault=slice(90, 105)):
    """Two pumps. `flow` comes twice a step, `heat` once and `level` every third step. Pump b overheats."""
    rows = []
    for pump in "ab":
        for tag, seconds in ("flow", 300), ("heat", 600), ("level", 1800):
            at = np.arange(0, 600 * steps, seconds)
            at += rng.integers(0, 200, len(at))
            values = rng.normal(50, 1, len(at)).round(3)
            if (pump, tag) == ("b", "heat"):
                values[fault] += 30
            rows.append(pd.DataFrame({"time": times(at), "pump": pump, "tag": tag, "value": values}))
    return pd.concat(rows).sort_values("time", kind="stable", ignore_index=True)


def by_pandas(long):
    """The same records, made independently."""
    wide = long.assign(time=long.time.dt.floor("10min")).groupby(["pump", "time", "tag"]).value.last().unstack()
    return wide.groupby("pump").ffill().reset_index().rename_axis(columns=None)


def sparkplug(long):
    """A message for each pump and five minutes, in which each metric has its own stamp."""
    return [
        {
            "timestamp": (time + pd.Timedelta("5min")).value // 10**6,
            "pump": pump,
            "metrics": [
                {"name": row.tag, "timestamp": row.time.value // 10**6, "dataType": "Float", "value": row.value}
                for row in own.itertuples()
            ],
        }
        for (time, pump), own in long.groupby([long.time.dt.floor("5min"), "pump"])
    ]
