"""`fomostream run`."""

import logging
import re
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click

from fomostream.cli import options as shared
from fomostream.cli.config import option
from fomostream.cli.inputs import settle_input, source_of
from fomostream.cli.serving import PORT, serve_view
from fomostream.settings import KAFKA_TIME, Settings

if TYPE_CHECKING:
    from fomostream.io.tally import Tally
    from fomostream.io.viewer import Viewer

log = logging.getLogger(__name__)


def _web_address(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    if text and not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", text):
        raise click.BadParameter("it must be like https://host/prefix, with no password and no query")
    return text


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True), default="-")
@shared.scoring
@option("--output", type=shared.NEW_FILE, help="In place of stdout. A name may end in .parquet, .gz or .zst.")
@option("--state", type=shared.FOLDER, help="Save state here, and resume from it.")
@shared.prometheus
@shared.kafka
@option("--output-topic", help="[default: TOPIC.scores]")
@option("--schema-registry", metavar="URL", help="Read the topic as Avro, by the schemas of this registry.")
@option("--start", type=click.Choice(["earliest", "latest"]), default="earliest", help="Where a new group begins.")
@option("--metrics-port", type=click.IntRange(1, 65535), help="Serve /metrics, /healthz and /readyz.")
@option("--metrics-host", default="127.0.0.1", help="The address to serve them on.")
@option("--ui", is_flag=True, help=f"Serve the live view at /ui, and the API, on the metrics port or else {PORT}.")
@option("--ui-url", metavar="URL", callback=_web_address, help="Where people reach that port, for links in alerts.")
@shared.config
def run(file: str, **options: Any) -> None:
    """Score CSV, JSON Lines or Parquet from FILE or stdin, a Kafka topic, or series from Prometheus.

    Each record comes out with status, score, p_value, is_outlier and reason. Each option is also an environment
    variable: FOMOSTREAM_ALPHA for --alpha.
    """
    settle_input(file, options)
    if options["topic"] and (file != "-" or options["state"] or options["output"]):
        raise click.UsageError("with --topic, records and state are all in Kafka: leave out FILE, --state and --output")
    if options["schema_registry"] and not options["topic"]:
        raise click.UsageError("--schema-registry needs --topic")
    if options["time"] == KAFKA_TIME and not options["topic"]:
        raise click.UsageError(f"--time {KAFKA_TIME} needs --topic")
    shared.refuse_to_overwrite(file, options["incidents"], options["output"])
    shared.refuse_to_overwrite(options["context"], options["incidents"], options["output"])
    shared.refuse_to_overwrite(options["planned"], options["incidents"], options["output"])
    if options["output"] and options["incidents"] and options["output"].resolve() == options["incidents"].resolve():
        raise click.UsageError("--output and --incidents must be different files")
    settings = shared.settings_of(options)
    new_streams, planned = shared.streams_of(options, settings), shared.planned_of(options, settings)

    from fomostream.io.incident_lines import incident_file
    from fomostream.io.tally import Tally

    tally = Tally(verdict_arguments=shared.verdict_arguments(options), key_column=options["key"])
    viewer = _serve(options, settings, tally)
    with ExitStack() as stack:
        deliver = stack.enter_context(incident_file(options["incidents"], options["key"]))
        if options["topic"]:
            from fomostream.io.kafka.worker import Worker

            Worker(shared.cluster_of(options), new_streams, tally, deliver, viewer, planned).run()
        else:
            from fomostream.io.pipe import Pipe
            from fomostream.io.sink import open_sink
            from fomostream.state.folder import StateFolder

            state = options["state"] and stack.enter_context(StateFolder(options["state"], new_streams))
            streams = state.streams if state else new_streams()
            sink = stack.enter_context(open_sink(options["output"], resumed=bool(streams.keys)))
            source = stack.enter_context(source_of(file, options, follow=True))
            Pipe(streams, tally, state, deliver, viewer, planned).run(source, sink)
    log.info(tally.summary())


def _serve(options: dict[str, Any], settings: Settings, tally: "Tally") -> "Viewer":
    from fomostream.io.viewer import Viewer

    host, port = options["metrics_host"], options["metrics_port"]
    if options["ui"]:
        routing, token = shared.routing_of(options), shared.api_token()
        return serve_view(settings, routing, tally, token, host, port or PORT, options["ui_url"])
    if port:
        from fomostream.io.server import serve

        serve(tally, settings, host, port)
    return Viewer()
