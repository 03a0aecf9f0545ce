import numpy as np
import pandas as pd

import fomostream
from tests.helpers import times


def found(settings=None, **columns):
    return fomostream.incidents(pd.DataFrame(columns), **settings or {})


def fleet(rng, pumps, minutes):
    minute, pump = np.divmod(np.arange(pumps * minutes), pumps)
    columns = {"heat": rng.normal(55 + pump % 7).round(2), "rpm": rng.normal(1500, 9, len(pump)).round(1)}
    return pd.DataFrame({"time": times(60 * minute), "pump": [f"p{each}" for each in pump], **columns})


def during(frame, pump, first, stop=np.inf):
    """The rows of a fleet's pump in these minutes."""
    minute = (frame.time - frame.time[0]).dt.total_seconds() // 60
    return (frame.pump == pump) & (minute >= first) & (minute < stop)
