"""What the benchmark commands share."""

from pathlib import Path

import click
import pandas as pd

data_option = click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    required=True,
    help="The folder of data sets that docs/benchmarks.md describes.",
)


def show(title: str, table: pd.DataFrame) -> None:
    click.echo(
        f"\n{title}\n{table.to_string(float_format=lambda value: f'{value:,.4g}' if value < 1000 else f'{value:,.0f}')}"
    )
