"""The source that `run` or `backtest` was given: a file, a pipe or Prometheus."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from fomostream.cli import options as shared
from fomostream.settings import NONE

if TYPE_CHECKING:
    from fomostream.io.protocols import Source

log = logging.getLogger(__name__)


def settle_input(file: str, options: dict[str, Any]) -> None:
    """Refuse more than one. Prometheus brings its own key."""
    if bool(options["prometheus"]) != bool(options["query"]):
        raise click.UsageError("--prometheus and --query go together")
    if options["prometheus"]:
        if file != "-" or options.get("topic") or options["key"]:
            raise click.UsageError("with --prometheus, each series is a key: leave out FILE, --topic and --key")
        from fomostream.schema.keys import SERIES

        options["key"] = SERIES
    if options["pivot"]:
        if options["prometheus"]:
            raise click.UsageError("with --prometheus, leave out --pivot: --query NAME=PROMQL makes the columns")
        # No default would suit: too short a step repeats values, and too long a one drops them.
        if click.get_current_context().get_parameter_source("step") is ParameterSource.DEFAULT:
            raise click.UsageError("--pivot needs --step, such as 10m: the time between a key's records")
        if options["time"] == NONE:
            raise click.UsageError(f"--pivot needs the time of each reading: leave out --time {NONE}")
    elif options["carry"] is not None:
        raise click.UsageError("--carry needs --pivot")
    for flag, least in ("step", timedelta(seconds=1)), ("since", timedelta()):
        if not isinstance(options[flag], timedelta) or options[flag] < least:
            raise click.UsageError(f"--{flag} must be a duration such as 30s, 5m or 14d" + ", from 1s up" * bool(least))


@contextmanager
def source_of(file: str, options: dict[str, Any], follow: bool) -> Iterator["Source"]:
    output: Path | None = options.get("output")
    if endpoint := shared.endpoint_of("Prometheus", "prometheus", options):
        from fomostream.io.prometheus_source import PrometheusSource

        yield PrometheusSource(endpoint, options["query"], options["step"], options["since"], follow, output)
        return
    from fomostream.io.source import is_file, open_source

    with click.open_file(file, "rb") as opened:
        if opened.isatty():
            log.info("reading from the terminal: type CSV with a header, or JSON Lines, and end with Ctrl-D")
        source = open_source(opened, shared.csv_options_of(options), output, options["bands"])
        if options["pivot"]:
            from fomostream.io.pivot_source import PivotSource

            routing, settings = shared.routing_of(options), shared.settings_of(options)
            # A backtest reads its own output back, and must find every tag there.
            as_json = None if follow else True
            source = PivotSource(
                source, routing, settings, is_file(opened), bool(options.get("state")), output, as_json
            )
        yield source
