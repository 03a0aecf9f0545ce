"""What a few healthy keys give the fleet: a context for new keys, and the curves of their inputs."""

import numpy as np

from fomostream.block.layout import Status
from fomostream.schema.cells import Records, in_columns, is_number
from fomostream.schema.inference import measured
from fomostream.schema.schema import Schema
from fomostream.signals.curves import Curves, fit_curves
from fomostream.stream.key import Key

FEWEST_DONORS, MOST_DONORS = 3, 12
# Of all the donors together.
CONTEXT_ROWS, CURVE_ROWS = 1024, 2048


def pooled_context(schema: Schema, donors: list[Key]) -> Records:
    """A stretch of each, one after the other in time, so that it shows how they differ and keeps the time of day."""
    count = min(CONTEXT_ROWS, *(len(key.block.places()) for key in donors))
    rings = np.array([_latest(schema, key, count) for key in donors])
    # What is not scored, the time above all, must run on unbroken.
    rows, own = rings[0].copy(), (np.arange(count) * len(donors) // count, np.arange(count))
    used = schema.places(tuple(schema.used))
    rows[:, used] = rings[own][:, used]
    for place in schema.places(schema.counters):
        totals = np.where(is_number(rings[..., place]), rings[..., place], np.nan)
        rows[:, place] = np.fmax(np.diff(totals, prepend=np.nan)[own], 0).cumsum()
    return Records(schema.names, rows, {code: text for key in donors for code, text in key.labels.items()})


def pooled_curves(schema: Schema, donors: list[Key]) -> Curves:
    rows = np.concatenate([measured(schema, _latest(schema, key, CURVE_ROWS // len(donors))) for key in donors])
    return fit_curves(schema, in_columns(rows, schema.names, tuple(schema.used)))


def own_context(key: Key, count: int) -> Records:
    """Its latest rows. A few that were held out are a fault, but many are how it differs from its donors."""
    rows, status = (each[-count:] for each in key.block.rows())
    is_held = status == Status.HELD.value
    return Records(key.schema.names, rows[~is_held] if 4 * is_held.sum() < len(rows) else rows, key.labels)


def _latest(schema: Schema, key: Key, count: int) -> np.ndarray:
    return in_columns(key.block.cells[key.block.places()[-count:]], key.schema.names, schema.names)
