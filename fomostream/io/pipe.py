"""Score a source: read, parse, process, write."""

import logging
import time
from datetime import timedelta
from functools import partial

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from fomostream.errors import InputError
from fomostream.incident import Judgement
from fomostream.io.fields import Parsed
from fomostream.io.handover import Handover
from fomostream.io.incident_lines import Deliver
from fomostream.io.json_format import JsonFormat
from fomostream.io.names import NameCheck
from fomostream.io.plan_file import PlanFile
from fomostream.io.protocols import Format, Sink, Source
from fomostream.io.signals import on_stop_signal
from fomostream.io.tally import Tally
from fomostream.io.viewer import NotTaken, Viewer
from fomostream.keyed import Streams
from fomostream.settings import show_span
from fomostream.state.dialect import Dialect
from fomostream.state.folder import StateFolder
from fomostream.state.inbox import waiting_verdicts
from fomostream.stream.batch import Batch
from fomostream.stream.results import Results

log = logging.getLogger(__name__)


class Pipe:
    """One run over a file, a pipe or Prometheus."""

    def __init__(
        self,
        streams: Streams,
        tally: Tally,
        state: StateFolder | None,
        deliver: Deliver,
        viewer: Viewer | None = None,
        planned: PlanFile | None = None,
    ) -> None:
        self.streams, self.tally, self.state, self.deliver = streams, tally, state, deliver
        self.names, self.viewer, self._handover = NameCheck(streams), viewer or Viewer(), Handover()
        self.planned, self._begun, self._undelivered = planned or PlanFile(), False, False

    def run(self, source: Source, sink: Sink) -> None:
        self.tally.ready = source.is_current
        with on_stop_signal(source.stop):
            self._take_verdicts()
            if self.state and not sink.is_durable:
                self.state.hold()
            try:
                self._pump(source, sink)
            except (BrokenPipeError, InputError):
                if sink.is_durable or (self._begun and not self._undelivered):
                    sink.finish()
                    self._save()
                raise
            sink.finish()
            self.names.finish()
            self.names.see_time(self.streams, ended=True)
            self._save()
        if self.tally.records["warmup"] and not self.tally.records["scored"]:
            # With state, the input may be the start of a stream that began in an outage.
            if not self.state:
                self.streams.require_a_usable_column()
            log.info("the input ended within the warm-up: try a smaller --warmup, or --context")

    def _pump(self, source: Source, sink: Sink) -> None:
        # Where results go to the terminal too, their own `warmup` status is the progress.
        bar = tqdm(unit=source.unit, unit_scale=True, leave=False, miniters=0, disable=sink.is_terminal or None)
        dialect = self.state.dialect if self.state else Dialect()
        takes_verdicts = sink.is_durable or not self.state
        show = partial(self.viewer.show, {None: self.streams}, self._handover.give if takes_verdicts else _refuse)
        show()
        with bar, logging_redirect_tqdm([logging.getLogger("fomostream")]):
            for item in source.batches(self.streams.routing.key, dialect, self.streams.known_names()):
                self.tally.ready, self.tally.connected = source.is_current, source.connected
                if takes_verdicts:
                    self._take_verdicts()
                plans = self.planned.current()
                if item:
                    form, parsed = item
                    self._take(form, parsed._replace(batch=parsed.batch._replace(plans=plans)), sink, dialect)
                    bar.set_description_str(self._stage(), refresh=False)
                bar.total = source.total
                bar.update(source.position - bar.n)
                self.tally.note_progress()
                self.tally.read_gauges([self.streams])
                show()
                if self.state:
                    self.state.save_if_due(idle=not item)

    def _take(self, form: Format, parsed: Parsed, sink: Sink, dialect: Dialect) -> None:
        """What the source has settled becomes state only once its records are out."""
        made = parsed.made
        if made is None or made.records:
            self._score(form, parsed, sink)
        elif self.state and made.changes:
            self.state.note(parsed.batch, [])
        dialect.bookmark = parsed.bookmark
        if made:
            dialect.change_half_made(made.changes)
            self.tally.readings.count(made, "line")

    def _score(self, form: Format, parsed: Parsed, sink: Sink) -> None:
        streams, arrived = self.streams, time.monotonic()
        self.names.see(parsed.batch, is_header=not isinstance(form, JsonFormat))
        if not (self._begun or streams.known_names()):
            warmup = streams.settings.warmup
            length = show_span(warmup) if isinstance(warmup, timedelta) else f"{warmup:,} records"
            log.info(f"warming up on the first {length}" + " of each key" * bool(parsed.batch.keys))
        self._undelivered = True
        results = self.viewer.process(streams, parsed.batch)
        self.names.see_time(streams)
        form.bands = streams.settings.bands
        sink.write(form, parsed, results)
        self._begun = True
        self._delivered(parsed.batch, results, arrived)

    def _take_verdicts(self) -> None:
        waiting = waiting_verdicts(self.state.folder) if self.state else {}
        with self._handover.taking() as given:
            if waiting or given:
                batch, self._undelivered = Batch.of_verdicts([*waiting.values(), *given]), True
                self._delivered(batch, self.viewer.process(self.streams, batch), time.monotonic())
                if self.state:
                    self.state.save()
        for path in waiting:
            path.unlink()

    def _delivered(self, batch: Batch, results: Results, arrived: float) -> None:
        self.deliver(batch, results)
        self.tally.count(batch, results, arrived)
        self._undelivered = False
        if self.state:
            self.state.note(batch, results.lines)

    def _stage(self) -> str:
        key, warmup = self.streams.keys.get(""), self.streams.settings.warmup
        if key is None or self.tally.records["scored"] or key.is_warm:
            return f"{self.tally.records['scored']:,} scored, {self.tally.outliers:,} flagged"
        records = int(key.block.head["records"])
        return f"warm-up {records:,}" + ("" if isinstance(warmup, timedelta) or records > warmup else f"/{warmup:,}")

    def _save(self) -> None:
        if self.state and self._undelivered:
            self.state.save_delivered()
            count = sum(self.tally.records.values())
            log.warning(f"the state in {self.state.folder} ends after the first {count:,} records of this input")
        elif self.state:
            self.state.save()


def _refuse(id: str, verdict: Judgement) -> None:
    raise NotTaken("a run that writes Parquet saves its state only at its end. Use `fomostream verdict --state` then")
