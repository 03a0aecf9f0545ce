"""Many keys and their pager, behind one call for a whole batch."""

import logging

import numpy as np

from fomostream.errors import InputError
from fomostream.guarded import GuardedRun, withdraw
from fomostream.incident import Judgement, Line
from fomostream.isolation import rejecting
from fomostream.paging.outliers import Scored
from fomostream.paging.pager import Pager
from fomostream.peers.cuts import until, within
from fomostream.peers.fleet import Peers
from fomostream.peers.unlike import close_all
from fomostream.schema.cells import Records, as_given, show
from fomostream.schema.keys import key_columns
from fomostream.schema.roles import Role, describe_roles
from fomostream.schema.timing import advice_on_time
from fomostream.settings import Routing, Settings
from fomostream.stream.batch import Batch
from fomostream.stream.engine import Engine
from fomostream.stream.key import Key
from fomostream.stream.planner import Planner
from fomostream.stream.plans import NO_PLANS
from fomostream.stream.results import Results
from fomostream.stream.verdicts import read_verdicts

log = logging.getLogger(__name__)


class Streams:
    """The keys and the pager of a run, or of one Kafka partition. With no `--key` the one key is ""."""

    def __init__(
        self, settings: Settings, routing: Routing, known_good: Batch | None = None, quiet: bool = False
    ) -> None:
        """Unless `quiet`, it logs which columns are used."""
        self.settings, self.routing, self.quiet = settings, routing, quiet
        if settings.peers and not routing.key:
            raise InputError("peers needs key: the column that tells one machine from another")
        self.engine = Engine(settings)
        self.keys: dict[str, Key] = {}
        self.pager = Pager(settings)
        self.suspects = self.pager.rules
        self.peers = Peers(self.engine, self.pager) if settings.peers else None
        self.plans = NO_PLANS
        # What a new key starts from. Rows with no key, under "", serve every key that has none of its own.
        self._known_good = {}
        if known_good:
            records, _ = self._split(known_good.records)
            self._known_good = {key: records.take(rows) for key, rows in known_good.groups().items()}
        self._announced: dict[str, Role] | None = None

    def process(self, batch: Batch, with_reasons: bool = True) -> Results:
        for id, verdict in batch.verdicts:
            with rejecting(0, lambda _, cause: log.warning(f"a verdict was not learned, since {cause}")):
                self._judge(id, verdict)
        size, self.plans = len(batch.records.values), batch.plans or self.plans
        results = Results.blank(size, self.settings.bands)
        results.rejected.update(batch.rejected)
        records, verdicts = self._split(batch.records)
        if verdicts is not None:
            cells, verdicts = verdicts, read_verdicts(verdicts)
            for row in np.flatnonzero(np.isnan(verdicts)).tolist():
                seen = show(as_given(cells[row], records.labels))
                results.rejected.setdefault(row, f"{self.routing.feedback_column} is {seen!r}, not 1, 0 or empty")
        scored = Scored(records, self.pager.positions(size, batch.offsets), results, self.plans)
        groups = batch._replace(rejected=results.rejected).groups()
        if self.peers:
            for start, stop in self.peers.stretches(scored, self.keys):
                self._follow(until(scored, stop), verdicts, within(groups, start, stop), start, with_reasons)
        elif size:
            close_all(self.pager.ledger, int(scored.positions[0]))
            self._follow(scored, verdicts, groups, 0, with_reasons)
        if results.rejected:
            withdraw(results, dict(results.rejected))
        results.lines.extend(self.pager.ledger.take_lines())
        return results

    def replay(self, batch: Batch, delivered: list[Line]) -> None:
        """Process a batch whose results have been delivered before."""
        self.pager.ledger.settle(self.process(batch, with_reasons=False).lines, delivered)

    def known_names(self) -> set[str]:
        tables = [schema.names for schema in {key.schema for key in self.keys.values()}]
        return set().union(*tables, *(records.names for records in self._known_good.values()))

    def require_a_usable_column(self) -> None:
        if (key := self.keys.get("")) and key.judged and not key.schema.used:
            raise InputError("no column can be scored. Name some with --columns, or set --delimiter")

    def require_time(self, ended: bool = False) -> bool:
        """Raise if the settings need a time column that the stream lacks. Return whether a key has shown one."""
        if any(key.schema.time is not None for key in self.keys.values()):
            return True
        for key in self.keys.values():
            self.engine.require_time(key, ended)
        return False

    def _follow(
        self, scored: Scored, verdicts: np.ndarray | None, groups: dict[str, np.ndarray], start: int, with_reasons: bool
    ) -> None:
        """Take the rows from `start` on through their keys and the pager."""
        records, results, unscored, peers = scored.records, scored.results, groups, self.peers
        while start < len(scored.positions):
            self._score(records, verdicts, unscored, results, with_reasons)
            known = {key: groups[key] for key in groups if key in self.keys}
            if peers:
                peers.excuse(results, unscored)
            start, gone = self.pager.follow(scored, known, start)
            if peers:
                peers.window.add(scored, within(known, 0, start) if gone else known)
                peers.forget(gone)
            for key in gone:
                self.keys.pop(key, None)
            # A forgotten key that comes back starts afresh, and one that was refused may now have room.
            groups = {key: rows[rows >= start] for key, rows in groups.items() if rows[-1] >= start}
            unscored = {key: groups[key] for key in sorted(groups.keys() - self.keys, key=lambda at: groups[at][0])}
            for rows in unscored.values():
                results.clear(rows)

    def _score(
        self,
        records: Records,
        verdicts: np.ndarray | None,
        groups: dict[str, np.ndarray],
        results: Results,
        with_reasons: bool,
    ) -> None:
        turns, refused = [], []
        for name, rows in groups.items():
            if name in self.keys or len(self.keys) < self.routing.max_keys:
                turns.append((self._key(name), rows))
            else:
                cause = f"a new key, past the limit of {self.routing.max_keys:,} keys (--max-keys)"
                results.rejected.update(dict.fromkeys(rows.tolist(), cause))
                refused += rows.tolist()
        names = {self.keys[name]: name for name in groups if name in self.keys} if self.plans.windows else {}
        planner = Planner(self.plans, names, records, results, self.engine) if names else None
        GuardedRun(self.engine, records, verdicts, results, with_reasons, self.suspects, planner).run(turns)
        # Their stamps still show that time moves on, or no key would ever be forgotten to make room for them.
        if refused and (timed := next((key for key in self.keys.values() if key.schema.time is not None), None)):
            results.instants[refused] = timed.schema.clock.stamps(timed.align(records.take(np.array(refused))))[0]
        # The first key speaks for all, or a thousand keys would mean a thousand lines.
        for key, _ in () if self.quiet or (self._announced and self.routing.key) else turns:
            if key.judged:
                self._announce(key)
                break

    def _judge(self, id: str, verdict: Judgement) -> None:
        incident = self.pager.judge(id, verdict)
        if incident and (key := self.keys.get(incident.key)):
            self.engine.judge(key, incident, verdict)
            if self.peers:
                self.peers.judge(incident, verdict)

    def _key(self, name: str) -> Key:
        if name not in self.keys:
            given = self._known_good.get(name) or self._known_good.get("")
            self.keys[name] = self.peers.new_key(name) if self.peers and not given else self.engine.new_key(given)
        return self.keys[name]

    def _split(self, records: Records) -> tuple[Records, np.ndarray | None]:
        """The features, and the cells of the feedback column."""
        names, feedback = records.names, self.routing.feedback_column
        steering = (*key_columns(self.routing.key, names), feedback, self.routing.labels)
        kept = [index for index, name in enumerate(names) if name not in steering]
        if len(kept) == len(names):
            return records, None
        features = Records(tuple(names[index] for index in kept), records.values[:, kept].copy("C"), records.labels)
        return features, records.values[:, names.index(feedback)] if feedback in names else None

    def _announce(self, key: Key) -> None:
        if (roles := key.schema.roles) != self._announced:
            log.info(describe_roles(roles) + ("" if key.schema.used else ". The warm-up goes on"))
            if doubt := key.doubt:
                log.warning(f"{doubt} Settle it with --date-order dmy or mdy")
            if advice := advice_on_time(key.schema, key.block.rows()[0], self.settings):
                log.warning(advice)
        self._announced = roles
