"""The incidents of keys that are unlike their peers."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fomostream.cause import Cause, Measure, Symptom
from fomostream.incident import Incident, Kind, Resolution, Severity, incident_id
from fomostream.paging.groups import Pace
from fomostream.paging.ledger import Ledger
from fomostream.paging.pager import Pager
from fomostream.peers.spread import LEAST_DEVIATIONS, LEVEL, NOISE
from fomostream.peers.window import compared
from fomostream.schema.schema import Schema
from fomostream.stream.causes import MOST_NAMED

# A key is back once it is within this share of the tolerance.
BACK = 0.5
SYMPTOMS = {
    (LEVEL, True): Symptom.ABOVE_PEERS,
    (LEVEL, False): Symptom.BELOW_PEERS,
    (NOISE, True): Symptom.NOISIER_THAN_PEERS,
    (NOISE, False): Symptom.STEADIER_THAN_PEERS,
}
_MEASURES = {symptom: measure for (measure, _), symptom in SYMPTOMS.items()}


class Finding(NamedTuple):
    """How one key compares. The first three end in (2, columns), as in `spread`."""

    distances: np.ndarray  # in tolerances, at each of its last few comparisons
    # At the latest of them: its level and its noise, and those that it would have were it like its peers.
    values: np.ndarray
    expected: np.ndarray
    # The position and the time of its first record in those comparisons, and of its last.
    first: np.ndarray
    last: np.ndarray


def is_unlike(distances: np.ndarray) -> np.ndarray:
    """On average, and never back or off the other way. The comparisons are the third axis from the end."""
    mean = distances.mean(axis=-3, keepdims=True)
    return ((np.abs(mean) > 1) & (distances * np.sign(mean) > BACK)).all(axis=-3)


def follow(name: str, finding: Finding, schema: Schema, pager: Pager, row: int, record: int) -> bool:
    """Open, extend or close the key's incident. Return whether it has one that it had not."""
    ledger, causes = pager.ledger, pager.rules.allowed(_causes(finding, schema), {})[:MOST_NAMED]
    incident, (last, end) = ledger.open.get((name, Kind.UNLIKE)), finding.last.tolist()
    if not causes:
        if incident and _is_back(incident, finding, compared(schema)):
            ledger.close(name, Kind.UNLIKE, Resolution.ENDED, row, record)
        return False
    held = incident or _taken_over(name, pager)
    latest = replace(held or _opened(name, finding, causes[0], ledger), last_record=int(last), end=end)
    if (score := causes[0].blame ** 0.5) > ((incident and incident.peak_score) or 0):
        latest = replace(latest, peak_score=score, causes=causes)
    if held is None:
        ledger.begin(latest, Pace(), row, record)
    elif incident is None and pager.rules.updates:
        ledger.announce(latest, row, record, is_update=True)
    else:
        ledger.enter(latest)
    return incident is None


def close_all(ledger: Ledger, record: int) -> None:
    """A run that no longer compares its keys would leave them open for good."""
    for name in [name for name, kind in ledger.open if kind is Kind.UNLIKE]:
        ledger.close(name, Kind.UNLIKE, Resolution.FORGOTTEN, 0, record)


def _causes(finding: Finding, schema: Schema) -> list[Cause]:
    """Most to blame first. A column is named once, for its level if that is off."""
    names, distances, off = compared(schema), finding.distances.mean(axis=0), is_unlike(finding.distances)
    gain, causes = Measure.GAIN_A_RECORD if schema.time is None else Measure.GAIN_A_SECOND, []
    for column in np.flatnonzero(off.any(axis=0)).tolist():
        cell = int(off[:, column].argmax()), column
        value, expected = float(f"{finding.values[cell]:.9g}"), float(finding.expected[cell])
        symptom = SYMPTOMS[cell[0], bool(distances[cell] > 0)]
        measure = gain if names[column] in schema.counters else Measure.CELL
        blame = min(LEAST_DEVIATIONS * abs(float(distances[cell])), 1e100) ** 2
        causes.append(Cause(names[column], value, expected, symptom, measure, None, blame))
    return sorted(causes, key=lambda cause: -cause.blame)


def _is_back(incident: Incident, finding: Finding, names: tuple[str, ...]) -> bool:
    """What is unknown is not, but a column that is no longer compared is."""
    cells = [(_MEASURES[each.symptom], names.index(each.column)) for each in incident.causes if each.column in names]
    return all((np.abs(finding.distances[:, *cell]) < BACK).all() for cell in cells)


def _taken_over(name: str, pager: Pager) -> Incident | None:
    """A new key's records were outliers among its peers' already. That incident goes on, and nobody is paged twice."""
    if (incident := pager.ledger.open.get((name, Kind.OUTLIER))) is None:
        return None
    pager.watches[name].mute()
    return replace(incident, kind=Kind.UNLIKE, rows=[])


def _opened(name: str, finding: Finding, cause: Cause, ledger: Ledger) -> Incident:
    record, start = int(finding.first[0]), float(finding.first[1])
    id = incident_id(ledger.partition, name, Kind.UNLIKE, record, start)
    return Incident(id, Kind.UNLIKE, name, record, record, start, start, Severity.WARNING, first_column=cause.column)
