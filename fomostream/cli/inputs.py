"""The source that `run` or `backtest` was given: a file, a pipe or Prometheus."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fomostream.cli import options as shared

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
    from fomostream.io.source import open_source

    with click.open_file(file, "rb") as opened:
        if opened.isatty():
            log.info("reading from the terminal: type CSV with a header, or JSON Lines, and end with Ctrl-D")
        yield open_source(opened, shared.csv_options_of(options), output, options["bands"])
