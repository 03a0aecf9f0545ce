"""`fomostream demo`."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fomostream.cli.options import NEW_FILE
from fomostream.cli.serving import PORT
from fomostream.settings import WARMUP, Routing, Settings

if TYPE_CHECKING:
    from fomostream.report.page import Section

WATER = (
    "Two months of hourly flow through a branch of a water main, from Tecnojest s.r.l., as bundled with River. Its "
    "publishers note three spells of low flow, and one small peak from pumping."
)


@click.command()
@click.option("-o", "--output", type=NEW_FILE, default="demo.html", show_default=True)
@click.option("--ui", is_flag=True, help="Play the fleet in the live view instead, until Ctrl-C.")
@click.option("--metrics-port", type=click.IntRange(1, 65535), default=PORT, show_default=True, help="Of that view.")
def demo(output: Path, ui: bool, metrics_port: int) -> None:
    """Find the incidents in a simulated fleet and in a real series, and write a report."""
    if ui:
        from fomostream.cli.live_demo import play

        play(metrics_port)
        return
    from river.datasets import WaterFlow

    from fomostream.cli.fleet import DAYS, PLANTED, PUMPS, simulated_fleet
    from fomostream.report.page import write_report

    note = f"{PUMPS} simulated pumps, read every 5 minutes for {DAYS} days. Four faults are planted: {PLANTED}."
    with tempfile.TemporaryDirectory() as folder:
        simulated_fleet().to_csv(pumps := Path(folder, "pumps.csv"), index=False)
        sections = [
            _tried("A simulated fleet", note, pumps, Routing("pump", labels="fault"), WARMUP, folder),
            _tried("A real water main", WATER, Path(WaterFlow().path), Routing(), 72, folder),
        ]
        write_report(output, "What would have paged you", sections)
    click.echo(f"\nOpen {output} for the report.")


def _tried(title: str, note: str, file: Path, routing: Routing, warmup: int, folder: str) -> "Section":
    from fomostream.io.csv_layout import CsvOptions
    from fomostream.io.source import TextSource
    from fomostream.keyed import Streams
    from fomostream.preload import share_compilation
    from fomostream.report.backtest import Backtest
    from fomostream.report.page import Section, as_text

    share_compilation()
    click.echo(f"\n{title}\n{click.wrap_text(note, 100)}\n")
    backtest = Backtest(Streams(Settings(warmup=warmup), routing, quiet=True))
    with file.open("rb") as source:
        survey = backtest.run(TextSource(source, CsvOptions()), Path(folder, f"{file.stem}.scored"))
    for line in as_text(survey):
        click.echo(f"  {line}")
    return Section(title, survey, note, backtest.table(survey) if routing.labels else ())
