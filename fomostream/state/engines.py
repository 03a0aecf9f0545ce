"""One engine as a header entry and arrays, and back.

Only raw rows, their status and what they scored on arrival are stored. The context is a function of those, and is made
again.
"""

from typing import Any

import numpy as np

from fomostream.model.scorer import load_model
from fomostream.settings import Settings
from fomostream.state.container import Arrays
from fomostream.stream.engine import Engine
from fomostream.stream.reservoir import Reservoir
from fomostream.stream.verdicts import Verdicts


def dump_engine(engine: Engine) -> tuple[dict[str, Any], Arrays]:
    reservoir, verdicts = engine.reservoir, engine.verdicts
    entry = {
        "names": list(reservoir.names),
        "labels": list(reservoir.labels.items()),
        "marks": {"next_refresh": reservoir.next_refresh, "fitted": reservoir.fitted},
        "fitted_verdicts": verdicts.fitted,
        "model": engine.model.checkpoint.fingerprint,
    }
    arrays = {name: getattr(reservoir, name)[: reservoir.size] for name in Reservoir.BLANKS}
    return entry, arrays | {"verdict_rows": verdicts.rows, "verdicts": verdicts.is_outlier}


def load_engine(entry: dict[str, Any], arrays: Arrays, settings: Settings) -> Engine:
    reservoir = Reservoir(**entry["marks"])
    reservoir.name_columns(entry["names"])
    reservoir.labels, reservoir.size = dict(entry["labels"]), len(arrays["values"])
    for name in Reservoir.BLANKS:
        setattr(reservoir, name, arrays[name].copy())
    if entry["model"] != load_model(settings.model, settings.device).checkpoint.fingerprint:
        # Another model's logits would miscalibrate this one's. What they led to, the statuses and p-values, stands.
        reservoir.logits[:] = reservoir.matches[:] = np.nan
    verdicts = Verdicts(arrays["verdict_rows"].copy(), arrays["verdicts"].copy(), entry["fitted_verdicts"])
    return Engine(settings, reservoir, verdicts)
