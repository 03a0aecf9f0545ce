"""`fomostream verdict`."""

from pathlib import Path
from typing import Any

import click

from fomostream.cli import options as shared
from fomostream.cli.config import option
from fomostream.errors import InputError
from fomostream.incident import Judgement


@click.command()
@click.argument("incident_id")
@click.argument("judgement", metavar="|".join(Judgement), type=click.Choice([each.value for each in Judgement]))
@option("--state", type=click.Path(exists=True, file_okay=False, path_type=Path), help="The run's folder.")
@shared.kafka
@shared.config
def verdict(incident_id: str, judgement: str, **options: Any) -> None:
    """Say whether an incident was a fault. The run need not be running.

    What is like a normal one opens no more incidents. What is like a fault is never learned as normal. After
    new-normal, the key goes by its present values.
    """
    if bool(options["state"]) == bool(options["topic"]):
        raise click.UsageError("give either --state or --topic, as the run has it")
    if options["state"]:
        from fomostream.state.inbox import leave_verdict

        leave_verdict(options["state"], incident_id, Judgement(judgement))
    else:
        from kafka.errors import KafkaError

        from fomostream.io.kafka.verdicts import send_verdict

        cluster = shared.cluster_of(options)
        try:
            send_verdict(cluster, incident_id, Judgement(judgement))
        except KafkaError as error:
            raise InputError(cluster.explain(error)) from None
    click.echo(f"fomostream: {incident_id} is marked {judgement}, from the run's next record on", err=True)
