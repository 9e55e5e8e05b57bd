"""The commands that train many runs: `compare`, `benchmark` and `search`."""

from pathlib import Path
from typing import Any

import click

from htc_gym.cli.options import PATH, device_option, gather_settings, setting_options, settings_files, training_options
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
@click.option("--reference", metavar="AGENT", help="Gains are over this one. By default, the best baseline on dev.")
@setting_options
def compare(
    data: str, out: Path, agents: str, encoders: str, seeds: int, reference: str | None, **arguments: Any
) -> None:
    """Train several methods on one split of DATA, and show which wins. Run it again to go on where it stopped."""
    recipe = arguments.pop("recipe")
    common = gather_settings(data, recipe, ())
    typed = gather_settings(None, None, **arguments)
    if not _names_in(agents):
        raise click.UsageError("--agents names no agent")

    from htc_gym.evaluation import comparison, tables
    from htc_gym.runs.guard import locked

    inputs = settings_files(data, recipe)
    with locked(out):
        results = comparison.compare(
            common, typed, _names_in(agents), _names_in(encoders), seeds, out, inputs, reference
        )
    click.echo(tables.as_text(comparison.table_cells(results)))
    if results["failures"]:
        log.warning("%d run(s) failed. results.json says why", len(results["failures"]))
    log.info("The report is %s", out / "report.html")


@click.command()
@click.option("--out", required=True, type=PATH, metavar="DIR", help="Gets the runs, results.json and results.md.")
@click.option("--tasks", default="", metavar="A,B", help="Env ids, definitions or corpora. By default the suite.")
@click.option(
    "--agents",
    metavar="A,B",
    help="Names, module:Class or recipes. By default the reference agents, unless there is something else to show.",
)
@click.option("--encoder", help="One for all agents, and for --policy. By default each takes its own.")
@click.option(
    "--reviewers", default="perfect,specialists", show_default=True, metavar="A,B", help="For the tasks with `ask`."
)
@click.option("--seeds", default=1, show_default=True, type=click.IntRange(1), help="How many runs of each.")
@click.option("--steps", type=click.IntRange(1), help="The budget of env steps. The default is the reference's.")
@click.option("--eval-every", type=click.IntRange(1), metavar="STEPS", help="By default a tenth of the budget.")
@click.option(
    "--policy", "policies", multiple=True, metavar="FILE.py:F", help="F(name, task, seed) returns a policy to score."
)
@click.option("--predictions", multiple=True, type=PATH, metavar="DIR", help="Holds TASK.jsonl or TASK/SEED.jsonl.")
@click.option(
    "--reference",
    is_flag=False,
    flag_value="",
    metavar="[AGENT]",
    help="Alone, it adds the scores that ship with htc-gym. With an agent, gains are over that one.",
)
@device_option
def benchmark(
    out: Path,
    tasks: str,
    agents: str | None,
    encoder: str | None,
    reviewers: str,
    seeds: int,
    steps: int | None,
    eval_every: int | None,
    policies: tuple[str, ...],
    predictions: tuple[Path, ...],
    reference: str | None,
    device: str | None,
) -> None:
    """Run agents over the suite of tasks on equal terms. Run it again to go on where it stopped."""
    from htc_gym.evaluation import benchmark, leaderboard, suite, tables
    from htc_gym.runs.guard import locked

    has_other_entries = policies or predictions or reference == ""
    chosen_agents = None if agents is None and not has_other_entries else _names_in(agents or "")
    entrants = benchmark.Entrants(chosen_agents, policies, predictions, encoder, reference)
    chosen_tasks = suite.tasks_of(_names_in(tasks) or suite.IDS, _names_in(reviewers))
    with locked(out):
        results = benchmark.run(entrants, chosen_tasks, suite.Terms.of(steps, eval_every), seeds, out, device)
    for title, table in leaderboard.tables(results).items():
        click.echo(f"{title}\n{tables.as_text(table)}\n")
    if results["failures"]:
        log.warning("%d run(s) failed. results.json says why", len(results["failures"]))
    log.info("The results are in %s", out / "results.json")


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
