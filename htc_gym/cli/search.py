"""`htc-gym search`."""

from pathlib import Path
from typing import Any

import click

from htc_gym.cli.shared import PATH, gather_settings, score_table, settings_files, training_options
from htc_gym.utils.progress import log, printable


@click.command()
@click.argument("data")
@click.option("--out", required=True, type=PATH, metavar="DIR", help="Gets a run for each trial, and search.json.")
@click.option(
    "--grid", "axes", multiple=True, metavar="KEY=A,B", help="The values to try for a setting. May be repeated."
)
@training_options
def search(data: str, out: Path, axes: tuple[str, ...], **arguments: Any) -> None:
    """Try every combination of settings, and score the best on dev for each agent and encoder.

    Run it again to go on where it stopped.
    """
    from htc_gym.config.layering import flatten, parse_axis

    settings = gather_settings(data, **arguments)
    grid = flatten(settings.pop("grid", {})) | dict(map(parse_axis, axes))

    from htc_gym.evaluation import search, trials
    from htc_gym.runs.lock import locked

    with locked(out):
        found = search.search(settings, grid, out, settings_files(data, arguments["recipe"]))
    rows, spreads = {}, {}
    for best in found["best"]:
        for split in ("dev", "test"):
            if best[split]["mean"]:
                title = printable(", ".join(filter(None, [trials.describe_point(best["point"]), split])))
                rows[title], spreads[title] = best[split]["mean"], best[split]["sd"]
    click.echo(score_table(rows, spreads))
    log.info("Every trial is in %s", out / "search.json")
