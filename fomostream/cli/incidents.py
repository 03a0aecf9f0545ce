"""`fomostream incidents`."""

import json
from typing import Any

import click

from fomostream.cli import options as shared
from fomostream.cli.terminal import printable

HEADER = "ID", "SEVERITY", "STATE", "VERDICT", "START", "GROUP", "KEY", "WHAT"


@click.command()
@shared.a_run
@click.option("--json", "as_json", is_flag=True, help="One JSON line for each, in place of a table.")
@shared.config
def incidents(as_json: bool, **options: Any) -> None:
    """List a run's open incidents, and then those that closed lately."""
    way = shared.way_to_run(options)
    from fomostream.ui import client, stored

    if way == "url":
        entries = client.ask_for_incidents(options["url"])
    elif way == "state":
        entries = stored.incidents_in_folder(options["state"])
    else:
        with shared.reaching_kafka(options) as cluster:
            entries = stored.incidents_in_topic(cluster)
    if as_json:
        click.echo("".join(json.dumps(each, separators=(",", ":")) + "\n" for each in entries), nl=False)
        return
    rows = [HEADER, *map(_row, entries)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def _row(entry: dict[str, Any]) -> tuple[str, ...]:
    from fomostream.schema.keys import spell_labels
    from fomostream.ui.entries import what_happened

    parts = entry["key"] or {"": "-"}
    key = spell_labels(parts) if len(parts) > 1 else next(iter(parts.values()))
    state, start = entry["resolution"] or "open", entry["start"] or f"record {entry['first_record']}"
    verdict, what = entry["verdict"] or "-", what_happened(entry)
    cells = entry["id"], entry["severity"], state, verdict, start, entry["group"], key, what
    return tuple(printable(cell).encode(errors="backslashreplace").decode() for cell in cells)
