"""A column costs a cell in every row of the reservoir, so one that comes late must first show that it keeps coming."""

import numpy as np

from fomostream.schema.cells import Records
from fomostream.schema.roles import ENOUGH_VALUES, TIME_NAME, is_wanted
from fomostream.settings import WARMUP, Settings
from fomostream.stream.reservoir import Reservoir


def screen_columns(records: Records, reservoir: Reservoir, settings: Settings) -> Records:
    """The next records, without the cells that the reservoir is not to hold. Those are counted in its `newcomers`."""
    if records.names == reservoir.in_order or reservoir.size + len(records.values) <= WARMUP:
        return records
    new = np.array([index for index, name in enumerate(records.names) if name not in reservoir.names], int)
    present, values = ~np.isnan(records.values[:, new]), records.values
    for column in np.flatnonzero(present.any(axis=0)).tolist():
        name, rows = records.names[new[column]], np.flatnonzero(present[:, column])
        if reservoir.size + rows[0] < WARMUP:
            continue
        if is_wanted(name, settings) or name == settings.time or TIME_NAME.search(name):
            seen = reservoir.newcomers.pop(name, 0)
            if seen + len(rows) < ENOUGH_VALUES:
                reservoir.newcomers[name] = seen + len(rows)
            rows = rows[: ENOUGH_VALUES - 1 - seen]
        values = values.copy() if values is records.values else values
        values[rows, new[column]] = np.nan
    return records._replace(values=values)
