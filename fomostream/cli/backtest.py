"""`fomostream backtest`."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import click

from fomostream.cli import options as shared
from fomostream.cli.config import option
from fomostream.cli.inputs import settle_input, source_of

log = logging.getLogger(__name__)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True), required=False)
@option("--labels", metavar="COLUMN", help="1 for a record in a known fault. It is not scored.")
@shared.page
@shared.scoring
@shared.prometheus
@shared.config
def backtest(file: str | None, page: Path, **options: Any) -> None:
    """What would have paged you? Count the incidents in FILE or Prometheus at three sensitivities, and draw them."""
    if not (file or options["prometheus"]):
        raise click.UsageError("give FILE, or --prometheus and --query")
    settle_input(file := file or "-", options)
    shared.refuse_to_overwrite(file, page, options["incidents"])
    shared.refuse_to_overwrite(options["planned"], page, options["incidents"])
    streams = shared.streams_of(options, shared.settings_of(options))()
    planned = shared.planned_of(options, streams.settings)

    from fomostream.io.incident_lines import incident_file
    from fomostream.io.prometheus_source import show_queries
    from fomostream.report.backtest import Backtest
    from fomostream.report.page import Section, as_text, write_report

    with tempfile.TemporaryDirectory() as folder, incident_file(options["incidents"], options["key"]) as deliver:
        trial = Backtest(streams, deliver)
        with source_of(file, options, follow=False) as source:
            survey = trial.run(source, Path(folder, "scored"), planned)
        log.info(trial.tally.summary())
        table = trial.table(survey)
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for first, *cells in table:
            click.echo("   ".join([first.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
        if worst := as_text(survey):
            click.echo("\n".join(["", f"The worst {len(worst)}, at the middle sensitivity:", *worst]))
        write_report(page, show_queries(options["query"]) or Path(file).name, [Section("", survey, table=table)])
    log.info(f"wrote {page}")
