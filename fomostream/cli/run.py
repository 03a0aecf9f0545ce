"""`fomostream run`."""

import logging
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from fomostream.cli.config import kafka_options, load_config, names, option, settings_options
from fomostream.settings import KAFKA_TIME, Routing, Settings

log = logging.getLogger(__name__)

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _delimiter(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    text = "\t" if text in ("tab", r"\t") else text
    if text is not None and (len(text) != 1 or text.isalnum() or text in '"\r\n%.-+_'):
        raise click.BadParameter("it must be one character that no number holds, or 'tab'")
    return text


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True), default="-")
@settings_options
@option("--columns", metavar="A,B", callback=names, help="Score only these columns.")
@option("--ignore", metavar="A,B", callback=names, help="Pass these columns through unscored.")
@option("--counters", metavar="A,B", callback=names, help="Totals to score by their rate, or none. [default: found]")
@option("--key", metavar="COLUMN", help="Give each value of this column its own context.")
@option("--max-keys", type=click.IntRange(1), default=Routing.max_keys, help="Reject records of further keys.")
@option("--feedback-column", metavar="COLUMN", help="Verdicts to learn from: 1 outlier, 0 normal, or empty.")
@option("--context", type=_FILE, help="Known-good records to start from, in place of a warm-up.")
@option("--state", type=click.Path(file_okay=False, path_type=Path), help="Save state here, and resume from it.")
@option("--delimiter", metavar="CHAR", callback=_delimiter, help="Of CSV, if it cannot be told from the input.")
@option("--decimal", type=click.Choice([".", ","]), help="Of CSV, if it cannot be told from the input.")
@option("--header/--no-header", default=None, help="Of CSV, if it cannot be told from the input.")
@option("--topic", help="Read this Kafka topic instead of FILE.")
@option("--bootstrap-servers", default="localhost:9092", help="Kafka's addresses.")
@option("--output-topic", help="[default: TOPIC.scores]")
@option("--group", help="[default: fomostream.TOPIC]")
@option("--start", type=click.Choice(["earliest", "latest"]), default="earliest", help="Where a new group begins.")
@option("--metrics-port", type=click.IntRange(1, 65535), help="Serve /metrics, /healthz and /readyz.")
@option("--metrics-host", default="127.0.0.1", help="The address to serve them on.")
@option("--config", type=_FILE, callback=load_config, is_eager=True, expose_value=False, help="A TOML file of options.")
def run(file: str, **options: Any) -> None:
    """Score CSV or JSON Lines from FILE or stdin, or JSON from a Kafka topic.

    Each record comes out with status, score, p_value, is_outlier and reason. Each option is also an environment
    variable: FOMOSTREAM_ALPHA for --alpha.
    """
    if options["topic"] and (file != "-" or options["state"]):
        raise click.UsageError("with --topic, records and state are both in Kafka: leave out FILE and --state")
    if options["time"] == KAFKA_TIME and not options["topic"]:
        raise click.UsageError(f"--time {KAFKA_TIME} needs --topic")
    settings = Settings(**{name: options[name] for name in Settings.__dataclass_fields__})
    routing = Routing(options["key"], options["feedback_column"], options["max_keys"])

    from fomostream.io.csv_layout import CsvOptions
    from fomostream.io.source import read_known_good
    from fomostream.io.tally import Tally
    from fomostream.model.scorer import load_model
    from fomostream.stream.keyed import Streams

    # Before any input is taken, so that a bad model or device costs no record.
    load_model(settings.model, settings.device)
    csv_options, tally = CsvOptions(options["delimiter"], options["decimal"], options["header"]), Tally()
    known_good = options["context"] and read_known_good(options["context"], csv_options, routing.key)
    if options["metrics_port"]:
        from fomostream.io.prometheus import serve_metrics

        serve_metrics(tally, settings, options["metrics_host"], options["metrics_port"])
    if topic := options["topic"]:
        from fomostream.io.kafka.cluster import CLIENT_OPTIONS, Cluster
        from fomostream.io.kafka.worker import Worker

        output_topic, group = options["output_topic"] or f"{topic}.scores", options["group"] or f"fomostream.{topic}"
        client_options = kafka_options(click.get_current_context(), CLIENT_OPTIONS)
        cluster = Cluster(options["bootstrap_servers"], topic, output_topic, group, options["start"], client_options)
        Worker(cluster, lambda: Streams(settings, routing, known_good), tally).run()
    else:
        from fomostream.io.pipe import Pipe
        from fomostream.state.folder import StateFolder

        streams = Streams(settings, routing, known_good)
        saving = StateFolder(options["state"], streams) if options["state"] else nullcontext()
        with saving as state, click.open_file(file, "rb") as source:
            if source.isatty():
                log.info("reading from the terminal: type CSV with a header, or JSON Lines, and end with Ctrl-D")
            Pipe(streams, tally, state).run(source, sys.stdout.buffer, csv_options)
    log.info(tally.summary())
