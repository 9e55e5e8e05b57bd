"""`htc-gym cache`."""

import json
import shutil

import click

from htc_gym.cli.shared import json_option
from htc_gym.utils.progress import log, printable


@click.command()
@click.option("--clear", is_flag=True, help="Delete every entry. Runs, data sets and pretrained models stay.")
@json_option
def cache(clear: bool, as_json: bool) -> None:
    """Show where encoded documents are cached, and how much room they take."""
    from htc_gym.encoders.cache import cache_entries, cache_folder

    if clear:
        for entry in (deleted := cache_entries()):
            shutil.rmtree(entry)
        log.info("Deleted %s", _describe(len(deleted), sum(deleted.values())))
    sizes = cache_entries().values()
    found = {"folder": str(cache_folder()), "entries": len(sizes), "bytes": sum(sizes)}
    click.echo(json.dumps(found) if as_json else printable(f"{cache_folder()}: {_describe(len(sizes), sum(sizes))}"))


def _describe(entries: int, size: int) -> str:
    return f"{entries:,} {'entry' if entries == 1 else 'entries'}, {size / 1e6:,.1f} MB"
