"""`fomostream verdict`."""

from typing import Any

import click

from fomostream.cli import options as shared
from fomostream.incident import Judgement


@click.command()
@click.argument("incident_id")
@click.argument("judgement", metavar="|".join(Judgement), type=click.Choice([each.value for each in Judgement]))
@shared.a_run
@shared.config
def verdict(incident_id: str, judgement: str, **options: Any) -> None:
    """Say whether an incident was a fault.

    What is like a normal one opens no more incidents. What is like a fault is never learned as normal. After
    new-normal, the key goes by its present values.

    With --state or --topic the run need not be running. With --url, set FOMOSTREAM_API_TOKEN as the run has it.
    """
    if (way := shared.way_to_run(options)) == "url":
        from fomostream.ui.client import post_verdict

        post_verdict(options["url"], shared.api_token(), incident_id, Judgement(judgement))
    elif way == "state":
        from fomostream.state.inbox import leave_verdict

        leave_verdict(options["state"], incident_id, Judgement(judgement))
    else:
        from fomostream.io.kafka.verdicts import send_verdict

        with shared.reaching_kafka(options) as cluster:
            send_verdict(cluster, incident_id, Judgement(judgement))
    click.echo(f"fomostream: {incident_id} is marked {judgement}, from the run's next record on", err=True)
