"""`fomostream demo --ui`: the simulated fleet through a pipe, as if it were happening now."""

import logging
import os
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path

from fomostream.cli.fleet import PER_DAY, simulated_fleet
from fomostream.cli.options import api_token
from fomostream.cli.serving import serve_view
from fomostream.io.csv_layout import CsvOptions
from fomostream.io.pipe import Pipe
from fomostream.io.sink import open_sink
from fomostream.io.source import TextSource
from fomostream.io.tally import Tally
from fomostream.keyed import Streams
from fomostream.preload import share_compilation
from fomostream.settings import Routing, Settings

log = logging.getLogger(__name__)

# So many days come at once. By then one fault is over, and the bearing has begun to run hot.
PAST_DAYS = 9.65
# Between readings from then on.
TICK_SECONDS = 1.0


def play(port: int) -> None:
    """Until it is stopped."""
    share_compilation()
    settings, routing, tally = Settings(), Routing("pump"), Tally(key_column="pump")
    live = serve_view(settings, routing, tally, token := api_token() or secrets.token_hex(4), "127.0.0.1", port)
    log.info(f"the token for verdicts is {'that in FOMOSTREAM_API_TOKEN' if api_token() else token}. End with Ctrl-C")
    reading, writing = os.pipe()
    threading.Thread(target=_feed, args=(writing, tally), daemon=True).start()
    with os.fdopen(reading, "rb") as file, open_sink(Path(os.devnull), resumed=False) as sink:
        pipe = Pipe(Streams(settings, routing, quiet=True), tally, None, lambda batch, results: None, live)
        pipe.run(TextSource(file, CsvOptions()), sink)


def _feed(descriptor: int, tally: Tally) -> None:
    """The pipe is left open, so that the view outlasts the fleet's two weeks."""
    fleet = simulated_fleet().drop(columns="fault")
    is_past = fleet["time"] < fleet["time"].unique()[int(PAST_DAYS * PER_DAY)]
    with suppress(BrokenPipeError), os.fdopen(descriptor, "w", buffering=1, closefd=False) as pipe:
        pipe.write(fleet[is_past].to_csv(index=False))
        # A first run compiles, and the fault must not pass meanwhile.
        while sum(tally.records.values()) < is_past.sum():
            time.sleep(TICK_SECONDS)
        for _, readings in fleet[~is_past].groupby("time"):
            pipe.write(readings.to_csv(index=False, header=False, date_format="%Y-%m-%d %H:%M:%S"))
            time.sleep(TICK_SECONDS)
    log.info("the fleet's last day is over")
