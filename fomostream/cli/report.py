"""`fomostream report`."""

from pathlib import Path

import click


@click.command()
@click.argument("scored_file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), default="report.html", show_default=True
)
def report(scored_file: Path, output: Path) -> None:
    """Draw the output of `run` as one page that needs no network."""
    if output.exists() and output.samefile(scored_file):
        raise click.UsageError("the report would overwrite the file that it is made from")

    from fomostream.report.page import write_report

    write_report(scored_file, output, scored_file.name)
    click.echo(f"fomostream: wrote {output}", err=True)
