"""The commands that train many runs: `compare` and `search`."""

from pathlib import Path
from typing import Any

import click

from htc_gym.cli.options import PATH, gather_settings, setting_options, settings_files, training_options
from htc_gym.cli.shared import score_table
from htc_gym.utils.progress import log, printable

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
    if not _names_in(agents):
        raise click.UsageError("--agents names no agent")

    from htc_gym.evaluation import comparison
    from htc_gym.runs.guard import locked

    inputs = settings_files(data, arguments["recipe"])
    with locked(out):
        results = comparison.compare(settings, _names_in(agents), _names_in(encoders), seeds, out, inputs)
    click.echo(comparison.as_text(results))
    if results["failures"]:
        log.warning("%d run(s) failed. results.json says why", len(results["failures"]))
    log.info("The report is %s", out / "report.html")


def _names_in(listed: str) -> list[str]:
    return [name.strip() for name in listed.split(",") if name.strip()]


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

    from htc_gym.evaluation import trials
    from htc_gym.runs.guard import locked

    with locked(out):
        results = trials.search(settings, grid, out, settings_files(data, arguments["recipe"]))
    rows = {}
    spreads = {}
    for best in results["best"]:
        for split in ("dev", "test"):
            if best[split]["mean"]:
                title = printable(", ".join(filter(None, [trials.describe_point(best["point"]), split])))
                rows[title] = best[split]["mean"]
                spreads[title] = best[split]["sd"]
    click.echo(score_table(rows, spreads))
    log.info("Every trial is in %s", out / "search.json")
