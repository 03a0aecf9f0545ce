"""A pager, and its lines, as header entries and back."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from fomostream.incident import Incident, Kind, Line, Resolution
from fomostream.paging.beats import Fleet
from fomostream.paging.outliers import Level, Watch
from fomostream.paging.pager import Pager


def dump_pager(pager: Pager) -> tuple[dict[str, Any], np.ndarray]:
    ledger, silence = pager.ledger, pager.silence
    entry = {
        "next_record": pager.next_record,
        "incidents": [vars(each) for each in (*ledger.closed.values(), *ledger.open.values())],
        "watches": [vars(each) | {"level": each.level and asdict(each.level)} for each in pager.watches.values()],
        "keys": silence.keys,
        "now": silence.fleet[Fleet.NOW],
    }
    return entry, silence.beats


def restore_pager(pager: Pager, entry: dict[str, Any], beats: np.ndarray) -> None:
    pager.next_record = entry["next_record"]
    for incident in entry["incidents"]:
        pager.ledger.enter(_incident(incident))
    for watch in entry["watches"]:
        pager.watches[watch["key"]] = Watch(**watch | {"level": watch["level"] and Level(**watch["level"])})
    pager.silence.restore(entry["keys"], beats.copy(), entry["now"])


def dump_lines(lines: list[Line]) -> list[Any]:
    return [(record, vars(incident)) for record, incident in lines]


def load_lines(entries: list[Any]) -> list[Line]:
    return [Line(record, _incident(incident)) for record, incident in entries]


def _incident(entry: dict[str, Any]) -> Incident:
    resolution = entry["resolution"] and Resolution(entry["resolution"])
    return replace(Incident(**entry), kind=Kind(entry["kind"]), resolution=resolution)
