"""The command that starts MLflow's UI."""

import click

from riskflock.cli import options
lazy from riskflock.lifecycle.ui import open_ui


@click.command()
@click.argument("name", required=False)
@click.option("--port", type=options.PORT, default=5000, show_default=True)
def ui(name: str | None, port: int) -> None:
    """Compare the models of a study, by default the latest, in MLflow."""

    def show_local_url(url: str) -> None:
        click.echo(f"In a few seconds, open this link. Ctrl-C stops the server.\n\n{url}\n")

    click.echo(open_ui(name, port, show_local_url))
