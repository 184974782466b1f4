"""The reminder to share a change of the champion."""

import os
from shlex import quote

import click

from riskflock.tracking.records import find_registry_directory


def show_registry_hint() -> None:
    """In a project with its own store, print the command that commits its registry/."""
    if directory := find_registry_directory():
        path = quote(os.path.relpath(directory))
        click.echo(f"To share this with other clones: git add {path} && git commit")
