"""`htc-gym audit`."""

import click


@click.command()
def audit() -> None:
    raise NotImplementedError
