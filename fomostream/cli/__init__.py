"""The command line. Commands import the engine only when they run, so that `--help` is instant."""

import os
import sys
from typing import Any

import click

from fomostream.cli.backtest import backtest
from fomostream.cli.demo import demo
from fomostream.cli.incidents import incidents
from fomostream.cli.report import report
from fomostream.cli.run import run
from fomostream.cli.terminal import log_to_stderr, printable
from fomostream.cli.verdict import verdict
from fomostream.errors import InputError


class _Commands(click.Group):
    """Shows an error that is the user's to fix as one line."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            # As after `| head`. Python would complain again when it flushes stdout on the way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except KeyboardInterrupt:
            context.exit(130)
        except (InputError, OSError) as error:
            raise click.ClickException(printable(str(error))) from None


@click.group(cls=_Commands, commands=[run, backtest, report, incidents, verdict, demo])
@click.version_option(package_name="fomostream")
def main() -> None:
    """Outlier scores and incidents for streams: no labels, no training, no tuning."""
    log_to_stderr()
