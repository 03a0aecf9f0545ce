"""The options that commands share, and what they make."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from fomostream.cli.config import (
    CountOrDuration,
    Decorator,
    Whole,
    client_options,
    joined,
    load_config,
    names,
    option,
    setting_options,
)
from fomostream.cli.queries import read_queries
from fomostream.errors import InputError
from fomostream.settings import Routing, Settings

if TYPE_CHECKING:
    from fomostream.io.csv_layout import CsvOptions
    from fomostream.io.http import Endpoint
    from fomostream.io.kafka.cluster import Cluster
    from fomostream.io.plan_file import PlanFile
    from fomostream.keyed import Streams

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
WAYS = "state", "topic", "url"


def _together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for each in reversed(options):
            command = each(command)
        return command

    return decorate


def _delimiter(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    text = "\t" if text in ("tab", r"\t") else text
    if text is not None and (len(text) != 1 or text.isalnum() or text in '"\r\n%.-+_'):
        raise click.BadParameter("it must be one character that no number holds, or 'tab'")
    return text


_SETTINGS = setting_options()
config = option(
    "--config", type=FILE, callback=load_config, is_eager=True, expose_value=False, help="A TOML file of options."
)
page = click.option(
    "-o", "--output", "page", type=NEW_FILE, default="report.html", show_default=True, help="The page to write."
)
paging = _together(
    _SETTINGS.pop("false_incident_every"),
    _SETTINGS.pop("close_after"),
    option("--direction", metavar="COLUMN=up|down", multiple=True, help="Only changes this way can open an incident."),
    option("--min-change", metavar="COLUMN=5|5%", multiple=True, help="Only changes this large can open an incident."),
    _SETTINGS["time"],
    _SETTINGS["timezone"],
    _SETTINGS["date_order"],
)
shaping = _together(
    *(each for name, each in _SETTINGS.items() if name not in ("time", "timezone", "date_order")),
    paging,
    option("--columns", metavar="A,B", callback=names, help="Score only these columns."),
    option("--ignore", metavar="A,B", callback=names, help="Pass these columns through unscored."),
    option(
        "--counters", metavar="A,B", callback=names, help="Totals to score by their rate, or none. [default: found]"
    ),
    option("--inputs", metavar="A,B", callback=names, help="Columns that explain the others, and are never blamed."),
    option("--feedback-column", metavar="COLUMN", help="Verdicts to learn from: 1 outlier, 0 normal, or empty."),
    option("--context", type=FILE, help="Known-good records to start from, in place of a warm-up."),
    option("--planned", type=FILE, help="A CSV of maintenance and changes: start, end, kind and any key columns."),
)
scoring = _together(
    shaping,
    option("--incidents", type=NEW_FILE, help="Append a JSON line here when an incident opens or closes."),
    option("--updates", is_flag=True, help="Also write a line when an open incident gets worse."),
    option("--bands", metavar="A,B", callback=names, help="Add A_expected, A_low and A_high to each record."),
    option(
        "--key",
        metavar="A,B",
        type=Whole(),
        multiple=True,
        callback=joined,
        help="Give each value of these columns its own context.",
    ),
    option("--peers", is_flag=True, help="The keys are alike: a new one starts from the others, and none may differ."),
    option("--max-keys", type=click.IntRange(1), default=Routing.max_keys, help="Reject records of further keys."),
    option(
        "--pivot", metavar="TAG:VALUE", help="Make one record for each key and --step of rows with one reading each."
    ),
    option("--step", metavar="DURATION", type=CountOrDuration(), default="1m", help="Of --pivot or --prometheus."),
    option("--carry", type=CountOrDuration(), help="Steps, or time, that --pivot carries a value for. [default: 10]"),
    option("--delimiter", metavar="CHAR", callback=_delimiter, help="Of CSV, if it cannot be told from the input."),
    option("--decimal", type=click.Choice([".", ","]), help="Of CSV, if it cannot be told from the input."),
    option("--header/--no-header", default=None, help="Of CSV, if it cannot be told from the input."),
)
prometheus = _together(
    option("--prometheus", metavar="URL", help="Read the series of --query from this server."),
    option(
        "--query",
        metavar="[NAME=]PROMQL",
        type=Whole(),
        multiple=True,
        callback=read_queries,
        help="The labels of each series are its key. Named queries are the columns of one record.",
    ),
    option("--since", metavar="DURATION", type=CountOrDuration(), default="30d", help="The history to start with."),
)
kafka = _together(
    option("--topic", help="The Kafka topic of the records."),
    option("--bootstrap-servers", default="localhost:9092", help="Kafka's addresses."),
    option("--group", help="[default: fomostream.TOPIC]"),
    option("--incident-topic", help="[default: TOPIC.incidents]"),
)
a_run = _together(
    option("--url", help="The address of a run that has --ui."),
    option("--state", type=click.Path(exists=True, file_okay=False, path_type=Path), help="The run's folder."),
    kafka,
)


def way_to_run(options: dict[str, Any]) -> str:
    """Which of `a_run`'s was given. A flag beats the environment and the config file, which may be the run's own."""
    source, given = click.get_current_context().get_parameter_source, [way for way in WAYS if options[way]]
    ways = [way for way in given if source(way) is ParameterSource.COMMANDLINE] or given
    if len(ways) != 1:
        raise click.UsageError("give either --state or --topic, as the run has it, or its --url")
    return ways[0]


def api_token() -> str:
    """It has no flag, so that it stays out of `ps`."""
    if not ((token := os.environ.get("FOMOSTREAM_API_TOKEN", "").strip()).isascii() and token.isprintable()):
        raise InputError("FOMOSTREAM_API_TOKEN must be one line of ASCII")
    return token


def settings_of(options: dict[str, Any]) -> Settings:
    given = {name: value for name, value in options.items() if name in Settings.__dataclass_fields__}
    given["planned"] = bool(options.get("planned"))
    return Settings(**given)


def planned_of(options: dict[str, Any], settings: Settings) -> "PlanFile":
    from fomostream.io.plan_file import PlanFile

    return PlanFile(options["planned"], options["key"], settings)


def routing_of(options: dict[str, Any]) -> Routing:
    pivoting = {name: options[name] for name in ("pivot", "step", "carry") if options.get("pivot")}
    return Routing(options["key"], options["feedback_column"], options["max_keys"], options.get("labels"), **pivoting)


def csv_options_of(options: dict[str, Any]) -> "CsvOptions":
    from fomostream.io.csv_layout import CsvOptions

    return CsvOptions(options.get("delimiter"), options.get("decimal"), options.get("header"))


def streams_of(options: dict[str, Any], settings: Settings) -> Callable[[], "Streams"]:
    """A way to make blank ones. Call it before any input is taken, so that a bad model or device costs no record."""
    from fomostream.io.source import read_known_good
    from fomostream.keyed import Streams
    from fomostream.model.scorer import load_model
    from fomostream.preload import share_compilation

    share_compilation()
    load_model(settings.model, settings.device)
    routing = routing_of(options)
    known_good = options["context"] and read_known_good(options["context"], csv_options_of(options), routing, settings)
    return lambda: Streams(settings, routing, known_good)


def cluster_of(options: dict[str, Any]) -> "Cluster":
    from fomostream.io.kafka.cluster import CLIENT_OPTIONS, Cluster

    topic = options["topic"]
    return Cluster(
        options["bootstrap_servers"],
        topic,
        options.get("output_topic") or f"{topic}.scores",
        options["group"] or f"fomostream.{topic}",
        options["incident_topic"] or f"{topic}.incidents",
        options.get("start", Cluster.start),
        client_options("kafka", CLIENT_OPTIONS),
        registry=endpoint_of("the schema registry", "schema_registry", options),
    )


def verdict_arguments(options: dict[str, Any]) -> list[str]:
    """What `fomostream verdict` needs to reach the run of these options, from any folder."""
    if not options["topic"]:
        return ["--state", str(options["state"].absolute())] if options["state"] else []
    given = {name: options[name] for name in ("topic", "bootstrap_servers", "group", "incident_topic")}
    # The file matters only if it says how to log in.
    if (meta := click.get_current_context().meta).get("kafka"):
        given["config"] = meta["config"].absolute()
    return [word for name, value in given.items() if value for word in ("--" + name.replace("_", "-"), str(value))]


@contextmanager
def reaching_kafka(options: dict[str, Any]) -> Iterator["Cluster"]:
    """For a command that does not try again."""
    from kafka.errors import KafkaError

    cluster = cluster_of(options)
    try:
        yield cluster
    except KafkaError as error:
        raise InputError(cluster.explain(error)) from None


def endpoint_of(name: str, flag: str, options: dict[str, Any]) -> "Endpoint | None":
    if not options.get(flag):
        return None
    from fomostream.io.http import ENDPOINT_OPTIONS, Endpoint

    return Endpoint(name, options[flag], client_options(flag, ENDPOINT_OPTIONS))


def refuse_to_overwrite(source: str | Path | None, *outputs: Path | None) -> None:
    source = "/dev/stdin" if source == "-" else source
    for output in filter(None, outputs):
        if source and output.is_file() and Path(source).exists() and output.samefile(source):
            raise click.UsageError(f"writing to {output} would overwrite the file that is being read")
