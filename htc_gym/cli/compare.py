"""`htc-gym compare`."""

from pathlib import Path
from typing import Any

import click

from htc_gym.cli.shared import PATH, gather_settings, setting_options, settings_files
from htc_gym.utils.progress import log

_DEFAULT_AGENTS = "svm,td-svm,flat,hilap,self-critical"


@click.command()
@click.argument("data")
@click.option("--out", required=True, type=PATH, metavar="DIR", help="Gets the runs, results.json and report.html.")
@click.option(
    "--agents", default=_DEFAULT_AGENTS, show_default=True, metavar="A,B", help="Names, module:Class or recipes."
)
@click.option("--encoders", default="", metavar="E,F", help="By default each agent takes its own.")
@click.option("--seeds", default=1, show_default=True, type=click.IntRange(1), help="How many runs of each.")
@setting_options
def compare(data: str, out: Path, agents: str, encoders: str, seeds: int, **arguments: Any) -> None:
    """Train several methods on one split of DATA, and show which wins. Run it again to go on where it stopped."""
    settings = gather_settings(data, **arguments)
    names, kinds = ([part.strip() for part in listed.split(",") if part.strip()] for listed in (agents, encoders))
    if not names:
        raise click.UsageError("--agents names no agent")

    from htc_gym.evaluation import comparison, tables
    from htc_gym.runs.lock import locked

    with locked(out):
        results = comparison.compare(settings, names, kinds, seeds, out, settings_files(data, arguments["recipe"]))
    click.echo(tables.as_text(results))
    if results["failures"]:
        log.warning("%d run(s) failed. results.json says why", len(results["failures"]))
    log.info("The report is %s", out / "report.html")
