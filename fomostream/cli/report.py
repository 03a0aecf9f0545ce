"""`fomostream report`."""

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
@shared.paging
def report(scored_file: Path, output: Path, key: str | None, **options: Any) -> None:
    """Draw the incidents in the output of `run` as one page that needs no network."""
    shared.refuse_to_overwrite(scored_file, output)
    settings = shared.settings_of(options)

    from fomostream.report.keys import choose_key
    from fomostream.report.page import Section, write_report
    from fomostream.report.survey import Survey

    survey = Survey(scored_file, settings, *choose_key(scored_file, key), known=None)
    write_report(output, scored_file.name, [Section("", survey)])
    click.echo(f"fomostream: wrote {output}", err=True)
