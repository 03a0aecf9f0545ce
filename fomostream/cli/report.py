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
def report(scored_file: Path, page: Path, key: str | None, **options: Any) -> None:
    """Draw the incidents in the output of `run` as one page that needs no network."""
    shared.refuse_to_overwrite(scored_file, page)
    settings = shared.settings_of(options)

    from fomostream.report.keys import choose_key
    from fomostream.report.page import Section, write_report
    from fomostream.report.survey import Survey
    from fomostream.report.unpacking import unpacked

    with unpacked(scored_file) as text:
        survey = Survey(text, settings, *choose_key(text, key), known=None)
        write_report(page, scored_file.name, [Section("", survey)])
    click.echo(f"fomostream: wrote {page}", err=True)
