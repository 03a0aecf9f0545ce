"""`fomostream run`."""

import logging
import sys
from contextlib import ExitStack
from typing import Any

import click

from fomostream.cli import options as shared
from fomostream.cli.config import option
from fomostream.errors import InputError
from fomostream.settings import KAFKA_TIME

log = logging.getLogger(__name__)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True), default="-")
@shared.scoring
@option("--state", type=shared.FOLDER, help="Save state here, and resume from it.")
@shared.kafka
@option("--output-topic", help="[default: TOPIC.scores]")
@option("--schema-registry", metavar="URL", help="Read the topic as Avro, by the schemas of this registry.")
@option("--start", type=click.Choice(["earliest", "latest"]), default="earliest", help="Where a new group begins.")
@option("--metrics-port", type=click.IntRange(1, 65535), help="Serve /metrics, /healthz and /readyz.")
@option("--metrics-host", default="127.0.0.1", help="The address to serve them on.")
@shared.config
def run(file: str, **options: Any) -> None:
    """Score CSV or JSON Lines from FILE or stdin, or JSON from a Kafka topic.

    Each record comes out with status, score, p_value, is_outlier and reason. Each option is also an environment
    variable: FOMOSTREAM_ALPHA for --alpha.
    """
    if options["topic"] and (file != "-" or options["state"]):
        raise click.UsageError("with --topic, records and state are both in Kafka: leave out FILE and --state")
    if options["time"] == KAFKA_TIME and not options["topic"]:
        raise click.UsageError(f"--time {KAFKA_TIME} needs --topic")
    shared.refuse_to_overwrite(file, options["incidents"])
    settings = shared.settings_of(options)
    new_streams = shared.streams_of(options, settings)

    from fomostream.io.incident_lines import incident_file
    from fomostream.io.tally import Tally

    tally = Tally()
    if options["metrics_port"]:
        from fomostream.io.prometheus import serve_metrics

        serve_metrics(tally, settings, options["metrics_host"], options["metrics_port"])
    with ExitStack() as stack:
        deliver = stack.enter_context(incident_file(options["incidents"], options["key"]))
        if options["topic"]:
            from fomostream.io.kafka.worker import Worker

            Worker(shared.cluster_of(options), new_streams, tally, deliver).run()
        else:
            from fomostream.io.pipe import Pipe
            from fomostream.state.folder import StateFolder

            if sys.stdout is None:
                raise InputError("stdout is closed. To do without the scores, send them to /dev/null")
            state = options["state"] and stack.enter_context(StateFolder(options["state"], new_streams))
            streams = state.streams if state else new_streams()
            source = stack.enter_context(click.open_file(file, "rb"))
            if source.isatty():
                log.info("reading from the terminal: type CSV with a header, or JSON Lines, and end with Ctrl-D")
            Pipe(streams, tally, state, deliver).run(source, sys.stdout.buffer, shared.csv_options_of(options))
    log.info(tally.summary())
