"""`htc-gym diff`."""

import click


@click.command()
def diff() -> None:
    raise NotImplementedError
