"""`fomostream demo`."""

import tempfile
from pathlib import Path

import click

from fomostream.settings import Routing, Settings

LABEL, VERDICT = "anomaly", "verdict"
VERDICTS = 10
EXAMPLES = 5


@click.command()
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), default="demo.html", show_default=True)
def demo(output: Path) -> None:
    """Score a real stream, say what was caught, and write a report."""
    import pandas as pd
    from river.datasets import Shuttle
    from sklearn.metrics import roc_auc_score

    from fomostream.io.csv_layout import CsvOptions
    from fomostream.io.pipe import Pipe
    from fomostream.io.tally import Tally
    from fomostream.report.page import write_report
    from fomostream.stream.keyed import Streams

    click.echo(
        "NASA's Statlog Shuttle telemetry (UCI, as bundled with River). One record in 14 is a fault, and what keeps\n"
        f"coming back is learned as normal. So the first {VERDICTS} faults get a verdict, as from an operator.\n"
        "The detector sees no other label."
    )
    table = pd.read_csv(Shuttle().path)
    confirmed = table.index[table[LABEL] == 1][:VERDICTS]
    table[VERDICT] = pd.Series("outlier", confirmed)
    with tempfile.TemporaryDirectory() as folder:
        readings, scored_file, tally = Path(folder, "shuttle.csv"), Path(folder, "scored.csv"), Tally()
        table.to_csv(readings, index=False)
        streams = Streams(Settings(ignore=(LABEL,)), Routing(feedback_column=VERDICT))
        with readings.open("rb") as source, scored_file.open("wb") as sink:
            Pipe(streams, tally).run(source, sink, CsvOptions())
        click.echo(tally.summary())
        scored = pd.read_csv(scored_file, low_memory=False).drop(confirmed).query("status == 'scored'")
        write_report(scored_file, output, "Shuttle telemetry")
    faults, normal = scored[scored[LABEL] == 1], scored[scored[LABEL] == 0]
    click.echo(
        f"Caught {faults.is_outlier.sum():,.0f} of {len(faults):,} labelled faults ({faults.is_outlier.mean():.1%}), "
        f"with false alarms on {normal.is_outlier.mean():.1%} of normal records. "
        f"AUROC {roc_auc_score(scored[LABEL], scored.score):.3f}."
    )
    click.echo("\nThe highest scores:")
    for row in scored.nlargest(EXAMPLES, "score").itertuples():
        click.echo(f"  record {row.Index + 1:>6,}  score {row.score:5.1f}  {row.reason}")
    click.echo(f"\nOpen {output} for the report.")
