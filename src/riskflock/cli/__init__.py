"""The command line. Commands import lazily, so that --help loads no numerical library."""

import gc
import io
import signal
import sys
from typing import Any

import click

from riskflock.cli import (
    history,
    monitoring,
    promotion,
    replication,
    scoring,
    stages,
    studies,
    ui,
    validation,
)
from riskflock.errors import RiskflockError, convert_os_errors

GC_ALLOCATION_THRESHOLD = 100_000


class _CommandGroup(click.Group):
    """A group that prints expected errors without a traceback, and lists commands in order."""

    def invoke(self, ctx: click.Context) -> Any:
        # SIGTERM raises SystemExit, so that a command stops its workers and ends its MLflow runs.
        previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            with convert_os_errors():
                return super().invoke(ctx)
        except RiskflockError as error:
            raise click.ClickException(str(error)) from error
        finally:
            signal.signal(signal.SIGTERM, previous_handler)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_CommandGroup,
    commands=[
        studies.check_command,
        studies.run_command,
        studies.init_command,
        studies.publish_command,
        ui.ui,
        promotion.promote,
        promotion.rollback,
        history.history,
        scoring.predict,
        scoring.explain,
        scoring.serve,
        scoring.export,
        validation.validate,
        monitoring.monitor,
        replication.replicate,
        studies.dataset_command,
        stages.stage_group,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="riskflock")
def main() -> None:
    """Compare swarm-initialised networks with strong baselines on a table of patients.

    A research tool, not a medical device.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a name's characters
        sys.stdout.reconfigure(errors="backslashreplace")


def run_program() -> None:
    """Run the `riskflock` executable.

    The libraries create about a million long-lived objects. Garbage collection during their import
    and at exit would add one or two seconds to every command.
    """
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    try:
        main()
    finally:
        gc.freeze()
