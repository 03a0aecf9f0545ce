"""From a partition's messages to their results, and to the messages that deliver those."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fomostream.errors import InputError
from fomostream.incident import Judgement
from fomostream.io.fields import ADDED, Parsed
from fomostream.io.incident_lines import render
from fomostream.io.json_format import SOURCE, JsonFormat
from fomostream.io.kafka.answers import Answers
from fomostream.io.kafka.cluster import Cluster
from fomostream.io.kafka.limits import Limits
from fomostream.io.kafka.reading import Read
from fomostream.io.kafka.state_log import StateLog
from fomostream.io.kafka.topics import Topics
from fomostream.io.kafka.transactions import Message, Refused
from fomostream.io.names import NameCheck
from fomostream.io.pivot_format import as_parsed
from fomostream.io.plan_file import PlanFile
from fomostream.io.viewer import Viewer
from fomostream.pivot.account import ColumnCheck
from fomostream.pivot.records import Made
from fomostream.settings import KAFKA_TIME
from fomostream.stream.batch import Batch
from fomostream.stream.results import Results

log = logging.getLogger(__name__)


class Step(NamedTuple):
    """A batch that has been processed."""

    batch: Batch
    results: Results
    messages: list[Message]
    # With `--pivot`, and where its readings were.
    made: Made | None = None
    unit: str = ""


class Scoring:
    """Owned by a worker. What it learns of the topics outlasts a session."""

    def __init__(self, cluster: Cluster, viewer: Viewer, planned: PlanFile) -> None:
        self.planned = planned
        self.cluster, self.viewer, self.topics = cluster, viewer, Topics({}, {})
        self.limits: dict[str, Limits] = {}
        self.names: NameCheck | None = None
        self.columns: ColumnCheck | None = None
        # Topics that the ACLs do not allow.
        self.forbidden: set[str] = set()

    def use(self, topics: Topics) -> None:
        for name, settings in topics.settings.items():
            if settings != self.topics.settings.get(name):
                self.limits[name] = Limits.of(settings, self.cluster.request_bytes)
        self.topics = topics
        for name in sorted({self.cluster.incident_topic, self.cluster.verdict_topic} - topics.described.keys()):
            self.do_without(name)

    def do_without(self, name: str) -> None:
        if name not in self.forbidden:
            log.warning(
                f"the broker's ACLs do not allow the topic {name!r}. Scoring goes on without it, until a restart"
            )
        self.forbidden.add(name)

    def learn_from(self, refusal: Refused) -> None:
        limits = self.limits[refusal.topic]
        if (tighter := limits.after(refusal)) == limits:
            raise InputError(self.cluster.explain(refusal)) from None
        self.limits[refusal.topic] = tighter

    def steps(self, state: StateLog, read: Read, verdicts: Mapping[str, Judgement], is_new: bool) -> Iterator[Step]:
        """Only the first records of a group that `is_new` are checked. After them, no message can stop a worker."""
        streams, messages = state.streams, read.messages
        if news := streams.pager.new_verdicts(verdicts):
            batch = Batch.of_verdicts(news)
            yield self._step(state, batch, self.viewer.process(streams, batch), [])
        if messages and is_new:
            self.names = self.names or NameCheck(streams)
            self.columns = self.columns or ColumnCheck(streams.routing, streams.settings)
        form = JsonFormat(streams.routing.key, state.dialect, streams.settings.bands, ADDED + SOURCE)
        for parsed in form.parse_objects(read.texts, range(len(messages)), read.keys):
            own = [messages[row] for row in parsed.line_numbers]
            batch = _with_timestamps(parsed.batch, own) if streams.settings.time == KAFKA_TIME else parsed.batch
            if streams.routing.pivot:
                yield from self._pivoted(state, form, parsed._replace(batch=batch), own)
            else:
                offsets = np.array([message.offset for message in own])
                yield self._scored(state, parsed, batch._replace(offsets=offsets), own)

    def _pivoted(self, state: StateLog, form: JsonFormat, rows: Parsed, messages: list[Any]) -> Iterator[Step]:
        """A record answers the message that closed it. One message may close many, so records are counted."""
        by_offset, unit = {message.offset: message for message in messages}, f"partition {state.partition}, offset"
        found = state.pivot.finder.find(rows.batch, form.as_written(rows), list(by_offset))
        if self.columns:
            self.columns.see(found, unit)
        for made in state.pivot.take(found):
            parsed = as_parsed(made, form.added)
            own = [
                by_offset[offset]._replace(
                    key=key.encode(errors="backslashreplace") or None, value=opened, headers=[], timestamp=-1
                )
                for offset, key, (opened, _) in zip(made.places, made.keys, parsed.originals, strict=True)
            ]
            step = self._scored(state, parsed, parsed.batch, own) if own else Step(parsed.batch, Results.blank(0), [])
            state.record_half_made(made.changes)
            yield step._replace(made=made, unit=unit)

    def _scored(self, state: StateLog, parsed: Parsed, batch: Batch, messages: list[Any]) -> Step:
        streams, output = state.streams, self.cluster.output_topic
        partition, bands = self._partition(output, state), streams.settings.bands
        answers = Answers(messages, parsed, output, partition, self.limits[output], bands)
        if self.names:
            self.names.see(parsed.batch)
        batch = batch._replace(rejected=batch.rejected | answers.refusals(), plans=state.news_of(self.planned.plans))
        results = self.viewer.process(streams, batch)
        if self.names:
            self.names.see_time(streams)
        return self._step(state, batch, results, answers.render(results))

    def _step(self, state: StateLog, batch: Batch, results: Results, messages: list[Message]) -> Step:
        """Add the incidents to `messages`, and the batch to the journal."""
        if (topic := self.cluster.incident_topic) not in self.forbidden:
            for line in results.lines:
                value, key = render(line, state.streams.routing.key), line.incident.id.encode()
                messages.append(Message(topic, value, key, [], self._partition(topic, state)))
        state.record(batch, results.lines)
        return Step(batch, results, messages)

    def _partition(self, topic: str, state: StateLog) -> int:
        return state.partition % self.topics.described[topic].partitions


def _with_timestamps(batch: Batch, messages: list[Any]) -> Batch:
    """As one more column, so that the journal has them too."""
    names, values, _ = batch.records
    seconds = [message.timestamp / 1000 if message.timestamp > 0 else np.nan for message in messages]
    kept = [index for index, name in enumerate(names) if name != KAFKA_TIME]
    names, values = (
        (*(names[index] for index in kept), KAFKA_TIME),
        np.column_stack([values[:, kept], seconds]).copy("C"),
    )
    return batch._replace(records=batch.records._replace(names=names, values=values))
