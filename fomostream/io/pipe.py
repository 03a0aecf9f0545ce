"""Score a file or a pipe: read, parse, process, write."""

import logging
import os
import time
from typing import IO

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from fomostream.errors import InputError
from fomostream.io.csv_format import CsvFormat
from fomostream.io.csv_layout import CsvOptions
from fomostream.io.lines import LineReader
from fomostream.io.names import NameCheck, require_columns
from fomostream.io.signals import on_stop_signal
from fomostream.io.source import Format, read_batches
from fomostream.io.state_folder import StateFolder
from fomostream.io.tally import Tally
from fomostream.stream.keyed import Streams

log = logging.getLogger(__name__)


def run_pipe(
    source: IO[bytes],
    sink: IO[bytes],
    streams: Streams,
    options: CsvOptions,
    tally: Tally,
    state: StateFolder | None = None,
) -> None:
    reader, check_names = LineReader(source.fileno()), NameCheck()
    form: Format | None = None
    # Where results go to the terminal too, their own `warmup` status is the progress.
    bar = tqdm(
        total=os.fstat(source.fileno()).st_size or None,
        unit="B",
        unit_scale=True,
        leave=False,
        miniters=0,
        disable=sink.isatty() or None,
    )
    tally.ready = True
    with bar, logging_redirect_tqdm([logging.getLogger("fomostream")]), on_stop_signal(reader.stop):
        try:
            for item in read_batches(reader, options, streams.routing.key):
                if item:
                    arrived, first, (form, parsed) = time.monotonic(), form is None, item
                    if not isinstance(form, CsvFormat):
                        check_names(streams, form.names, len(parsed.originals), keyless=True)
                    elif first:
                        require_columns(streams, form.names, ["--columns", "--ignore", "--key", "--feedback-column"])
                    if first:
                        _introduce(streams, form)
                    results = streams.process(parsed.batch)
                    streams.require_a_usable_column()
                    if state:
                        state.changed = True
                    sink.write(form.preamble * first + form.render(parsed, results))
                    sink.flush()
                    tally.count(results, arrived)
                    bar.set_description_str(_stage(streams, tally), refresh=False)
                bar.update(reader.bytes_read - bar.n)
                tally.turn([streams])
                if state:
                    state.save_if_due()
        except (BrokenPipeError, InputError):
            # Both come between batches, so the state is whole.
            if state:
                state.save()
            raise
        if state:
            state.save()
    if form and not isinstance(form, CsvFormat):
        check_names(streams, form.names, 0, keyless=False, ended=True)
    if tally.records["warmup"] and not tally.records["scored"]:
        log.info(
            f"the input ended within the warm-up of {streams.settings.warmup:,} records: try --warmup or --context"
        )


def _introduce(streams: Streams, form: Format) -> None:
    known = {name for engine in streams.engines.values() for name in engine.history.names} | streams.known_good_names
    if known and form.names and known.isdisjoint(form.names):
        raise InputError(
            f"the input has none of the columns of its context or saved state: {', '.join(sorted(known)[:60])}"
        )
    if not known:
        log.info(
            f"warming up on the first {streams.settings.warmup:,} records" + " of each key" * bool(streams.routing.key)
        )


def _stage(streams: Streams, tally: Tally) -> str:
    if tally.records["scored"] or streams.routing.key or "" not in streams.engines:
        return f"{tally.outliers:,} flagged"
    return f"warm-up {streams.engines[''].history.size:,}/{streams.settings.warmup:,}"
