"""One engine as a header entry and arrays, and back.

Only raw rows, their status, what they scored on arrival and the stream's timing are stored. The context is a function
of those, and is made again.
"""

from typing import Any

import numpy as np

from fomostream.model.scorer import load_model
from fomostream.settings import Settings
from fomostream.signals.profile import Profile
from fomostream.state.container import Arrays
from fomostream.stream.engine import Engine
from fomostream.stream.reservoir import Reservoir
from fomostream.stream.timing import Timing
from fomostream.stream.verdicts import Verdicts


def dump_engine(engine: Engine) -> tuple[dict[str, Any], Arrays]:
    reservoir, verdicts = engine.reservoir, engine.verdicts
    profile = reservoir.timing.profile
    entry = {
        "names": list(reservoir.names),
        "labels": list(reservoir.labels.items()),
        "newcomers": reservoir.newcomers,
        "huge": reservoir.huge,
        "marks": {name: getattr(reservoir, name) for name in Reservoir.MARKS},
        "fitted_verdicts": verdicts.fitted,
        "timing": vars(reservoir.timing) | {"profile": profile.names},
        "model": engine.model.checkpoint.fingerprint,
    }
    arrays = {name: getattr(reservoir, name)[: reservoir.size] for name in Reservoir.BLANKS}
    arrays |= {f"profile_{name}": getattr(profile, name) for name in Profile.ARRAYS}
    return entry, arrays | {"verdict_rows": verdicts.rows, "verdicts": verdicts.is_outlier}


def load_engine(entry: dict[str, Any], arrays: Arrays, settings: Settings) -> Engine:
    reservoir = Reservoir(**entry["marks"])
    reservoir.name_columns(entry["names"])
    reservoir.labels, reservoir.size = dict(entry["labels"]), len(arrays["values"])
    reservoir.newcomers, reservoir.huge = entry["newcomers"], entry["huge"]
    for name in Reservoir.BLANKS:
        setattr(reservoir, name, arrays[name].copy())
    reservoir.timing = Timing(**entry["timing"] | {"profile": _profile(entry["timing"].get("profile"), arrays)})
    if entry["model"] != load_model(settings.model, settings.device).checkpoint.fingerprint:
        # Another model's logits would miscalibrate this one's. What they led to, the statuses and p-values, stands.
        reservoir.logits[:] = reservoir.matches[:] = np.nan
    verdicts = Verdicts(arrays["verdict_rows"].copy(), arrays["verdicts"].copy(), entry["fitted_verdicts"])
    return Engine(settings, reservoir, verdicts)


def _profile(names: list[str] | None, arrays: Arrays) -> Profile:
    return Profile(names, *(arrays[f"profile_{name}"].copy() for name in Profile.ARRAYS)) if names else Profile()
