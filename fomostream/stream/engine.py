"""What can be done with one key. `batches` takes many through their records."""

from dataclasses import replace

import numpy as np

from fomostream.block.layout import Status, Verdict
from fomostream.errors import InputError
from fomostream.incident import Incident, Judgement, Kind
from fomostream.model.scorer import load_model
from fomostream.schema.cells import Records, in_columns
from fomostream.schema.inference import measured
from fomostream.settings import NONE, Settings
from fomostream.stream.exchange import rules_of
from fomostream.stream.key import Key, note_labels
from fomostream.stream.passes import Pass, rows_per_pass
from fomostream.stream.review import FEWEST_ROWS, new_key, review
from fomostream.stream.step import Do

# A stream that has shown no time in this many records has none.
PATIENCE_ROWS = 32


class Engine:
    """The settings and the model. It holds no state: its keys do."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.model = settings, load_model(settings.model, settings.device)
        self.rules = rules_of(settings)

    def new_key(self, known_good: Records | None = None) -> Key:
        key = new_key(self.settings)
        if known_good:
            self.start_from(key, known_good)
        return key

    def start_from(self, key: Key, known_good: Records) -> None:
        """Skip the warm-up, if there are enough of these records."""
        key.meet_columns(known_good, at_once=True)
        rows, head = key.align(known_good), key.block.head
        note_labels([key], np.zeros(len(rows), int), rows, known_good.labels)
        head["records"], head["is_warm"] = len(rows), len(rows) >= FEWEST_ROWS
        if key.is_warm:
            review(key, self.settings, self.model, rows)
            self.ready(key)
        else:
            key.block.fill(rows, np.full(len(rows), Status.ADMITTED.value))

    def ready(self, key: Key) -> Key:
        while key.is_due:
            review(key, self.settings, self.model)
        return key

    def scores(self, key: Key, records: Records) -> np.ndarray:
        """As the key's next records, though none becomes a new normal. It does not change. They are 0 in warm-up."""
        rules, rows, do = self.rules.copy(), self.ready(key).align(records), Do.SCORE
        if self.settings.temporal == "auto":
            key, do = replace(key, block=key.block.copy()), Do.BOTH
            rules["adapt_records"], rules["adapt_seconds"] = np.inf, 0
        scores = np.zeros(len(rows))
        for start in range(0, len(rows), count := rows_per_pass(rows.shape[1])):
            done = Pass([key], [len(part := rows[start : start + count])], part)
            done.run(do | Do.UNREVIEWED, rules, self.model)
            scores[start : start + count] = np.fmax(done.outcomes["score"], 0)
        return scores

    def judge(self, key: Key, incident: Incident, verdict: Judgement) -> None:
        """A verdict on an open incident is one on its episode too, wherever that goes from here."""
        episode = self.ready(key).block.head["episode"]
        is_open = incident.kind is Kind.OUTLIER and incident.resolution is None and episode["held"] > 0
        can_adopt = is_open and not key.block.head["is_pinned"] and incident.verdict is None
        if verdict is Judgement.NEW_NORMAL and can_adopt:
            episode["verdict"] = Verdict.ACCEPTED
            return
        if is_open:
            episode["verdict"] = Verdict.CONFIRMED if verdict is Judgement.FAULT else Verdict.NONE
        if incident.rows:
            names = tuple(dict.fromkeys(name for row in incident.rows for name in row))
            values = np.array([[row.get(name, np.nan) for name in names] for row in incident.rows])
            is_outlier = np.full(len(values), verdict is Judgement.FAULT)
            self.take_verdicts(key, Records(names, values, {}), is_outlier, incident.rows_have_rates)

    def take_verdicts(self, key: Key, records: Records, is_outlier: np.ndarray, have_rates: bool = False) -> None:
        self.ready(key).meet_columns(records, at_once=True)
        rows, schema = key.align(records), key.schema
        if schema.counters and not have_rates:
            rows = np.array([self._with_rates(key, row) for row in rows]).reshape(rows.shape)
        feedback = key.table and key.table.feedback
        key.verdicts.add(schema.names, rows, is_outlier)
        if key.table and feedback:
            feedback.add(key.table.in_units(in_columns(rows, schema.names, tuple(schema.used))), is_outlier)
        if schema.used and key.verdicts.have_grown:
            review(key, self.settings, self.model)

    def require_time(self, key: Key, ended: bool = False) -> None:
        """Raise if the settings need a time column, and the key has shown that it has none."""
        time, durations = self.settings.time, self.settings.durations
        if key.schema.time is None and key.judged >= (1 if ended else PATIENCE_ROWS):
            if time not in (None, NONE):
                raise InputError(f"time names {time!r}, which holds no dates with a year and no epoch numbers")
            if self.settings.planned:
                raise InputError("planned needs a time column, but no one column is plainly that. Name it with --time")
            if durations:
                raise InputError(
                    f"{durations[0]} is a duration, but no one column is plainly the time. "
                    "Name it with --time, or give a count of records"
                )

    def _with_rates(self, key: Key, row: np.ndarray) -> np.ndarray:
        """Those that it had in the stream. A row that is not in the ring is taken to come next."""
        past, row, schema = key.block.rows()[0], row.copy(), key.schema
        if len(same := np.flatnonzero(((past == row) | np.isnan(row)).all(axis=1))):
            return measured(schema, past)[same[-1]]
        row[schema.places(tuple(schema.used))] = key.measure(row[None])[0]
        return row
