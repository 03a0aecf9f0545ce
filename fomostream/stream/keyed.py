"""One engine for each key, behind one call for a whole batch."""

import logging
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from fomostream.errors import InputError
from fomostream.schema.cells import Records, as_given, show
from fomostream.schema.roles import USED, describe_roles
from fomostream.settings import Routing, Settings
from fomostream.stream.engine import Engine
from fomostream.stream.results import Results
from fomostream.stream.verdicts import read_verdicts

log = logging.getLogger(__name__)


class Batch(NamedTuple):
    """Records as a format has parsed them, with the key of each."""

    records: Records
    keys: list[str] | None
    # Why each of these records cannot be scored. Their values mean nothing.
    rejected: dict[int, str]


class Streams:
    """The engines of a run, or of one Kafka partition, by key. With no `--key` there is one, under ""."""

    def __init__(self, settings: Settings, routing: Routing, known_good: Batch | None = None) -> None:
        self.settings, self.routing = settings, routing
        self.engines: dict[str, Engine] = {}
        # What a new key starts from. Rows with no key, under "", serve every key that has none of its own.
        self._known_good = {}
        if known_good:
            records, _ = self._split(known_good.records)
            self._known_good = {key: records.take(rows) for key, rows in _group(known_good).items()}
        self._announced = ""

    def process(self, batch: Batch, with_reasons: bool = True) -> Results:
        results = Results.blank(len(batch.records.values))
        results.rejected.update(batch.rejected)
        records, verdicts = self._split(batch.records)
        if verdicts is not None:
            cells, verdicts = verdicts, read_verdicts(verdicts)
            for row in np.flatnonzero(np.isnan(verdicts)).tolist():
                seen = show(as_given(cells[row], records.labels))
                results.rejected.setdefault(row, f"{self.routing.feedback_column} is {seen!r}, not 1, 0 or empty")
        for key, rows in _group(batch._replace(rejected=results.rejected)).items():
            if key not in self.engines and len(self.engines) >= self.routing.max_keys:
                cause = f"a new key, past the limit of {self.routing.max_keys:,} keys (--max-keys)"
                results.rejected.update(dict.fromkeys(rows.tolist(), cause))
                continue
            engine = self._engine(key)
            context = engine.context
            own = engine.process(records.take(rows), None if verdicts is None else verdicts[rows], with_reasons)
            results.scores[rows], results.p_values[rows], results.flags[rows] = own.scores, own.p_values, own.flags
            results.causes.update({int(rows[row]): causes for row, causes in own.causes.items()})
            results.promotions.extend(own.promotions)
            if engine.context is not context or not self._announced:
                self._announce(engine)
        return results

    def known_names(self) -> set[str]:
        tables = [engine.reservoir.names for engine in self.engines.values()]
        return set().union(*tables, *(records.names for records in self._known_good.values()))

    def require_a_usable_column(self) -> None:
        engine = self.engines.get("")
        if (
            engine
            and engine.context
            and not engine.warming
            and not any(role in USED for role in engine.context.roles.values())
        ):
            raise InputError("no column can be scored. Name some with --columns, or set --delimiter")

    def require_time(self, ended: bool = False) -> bool:
        """Raise if the settings need a time column that the stream lacks. Return whether a key has shown one."""
        if any(engine.reservoir.timing.column is not None for engine in self.engines.values()):
            return True
        for engine in self.engines.values():
            engine.require_time(ended)
        return False

    def _engine(self, key: str) -> Engine:
        if key not in self.engines:
            self.engines[key] = Engine(self.settings)
            if start := self._known_good.get(key) or self._known_good.get(""):
                self.engines[key].start_from(start)
        return self.engines[key]

    def _split(self, records: Records) -> tuple[Records, np.ndarray | None]:
        """The features, and the cells of the feedback column."""
        names, steering = records.names, (self.routing.key, self.routing.feedback_column)
        kept = [index for index, name in enumerate(names) if name not in steering]
        if len(kept) == len(names):
            return records, None
        features = Records(tuple(names[index] for index in kept), records.values[:, kept].copy("C"), records.labels)
        return features, records.values[:, names.index(steering[1])] if steering[1] in names else None

    def _announce(self, engine: Engine) -> None:
        """The first key speaks for all, or a thousand keys would mean a thousand lines."""
        if engine.context and not (self._announced and self.routing.key):
            description = describe_roles(engine.context.roles)
            if description != self._announced:
                log.info(description)
                if doubt := engine.reservoir.timing.doubt(engine.reservoir.names, engine.reservoir.rows):
                    log.warning(f"{doubt} Settle it with --date-order dmy or mdy")
            self._announced = description


def _group(batch: Batch) -> dict[str, np.ndarray]:
    """The rows of each key, without the rejected."""
    if batch.keys is None:
        rows = np.delete(np.arange(len(batch.records.values)), list(batch.rejected))
        return {"": rows} if len(rows) else {}
    groups = defaultdict(list)
    for row, key in enumerate(batch.keys):
        if row not in batch.rejected:
            groups[key].append(row)
    return {key: np.array(rows) for key, rows in groups.items()}
