"""`fomostream report`."""

import sys
from pathlib import Path
from typing import Any

import click

from fomostream.cli import options as shared


@click.command()
@click.argument("scored_file", type=shared.FILE)
@shared.page
@click.option(
    "--key",
    metavar="VALUE|COLUMN|COLUMN=VALUE",
    help="Draw one device, or name the run's key column where its warm-ups do not show it.",
)
@shared.shaping
def report(scored_file: Path, page: Path, key: str | None, **options: Any) -> None:
    """Draw the incidents in the output of `run` as one page that needs no network."""
    shared.refuse_to_overwrite(scored_file, page)
    settings = shared.settings_of(options)

    from fomostream.report.keys import choose_key
    from fomostream.report.page import ESTIMATED, Section, write_report
    from fomostream.report.survey import Survey
    from fomostream.report.unpacking import unpacked

    with unpacked(scored_file) as text:
        column, only = choose_key(text, key)
        streams = shared.streams_of(options | {"key": column, "max_keys": sys.maxsize}, settings)()
        streams.quiet, streams.plans = True, shared.planned_of(options | {"key": column}, settings).plans
        survey = Survey(text, settings, column, only, streams)
        write_report(page, scored_file.name, [Section("", survey, ESTIMATED * survey.is_estimated)])
    if survey.is_estimated:
        click.echo(f"fomostream: {ESTIMATED}", err=True)
    click.echo(f"fomostream: wrote {page}", err=True)
