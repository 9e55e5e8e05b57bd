"""`htc-gym update`."""

import json
from pathlib import Path
from typing import Any

import click

from htc_gym.cli.reading_options import reading_options
from htc_gym.cli.shared import PATH, json_option, loading_options, score_table, taxonomy_options, typed_flags
from htc_gym.utils.progress import list_first_few, log, printable


@click.command()
@click.argument("run", type=PATH)
@click.argument("new", type=PATH, required=False)
@click.option("--out", required=True, type=PATH, metavar="RUN2", help="The run folder to create.")
@taxonomy_options
@click.option("--map", "mapping", type=PATH, metavar="FILE", help="What became of old labels: columns old and new.")
@click.option(
    "--retrain/--adjust",
    default=None,
    help="Train again on all the run's documents, or only adjust it. The default adjusts while that is as good.",
)
@click.option("--allow-worse", is_flag=True, help="Save the new run even if it is clearly worse on held-out documents.")
@json_option
@loading_options
@reading_options
def update(
    run: Path,
    new: Path | None,
    out: Path,
    taxonomy: tuple[Path, ...],
    language: str | None,
    mapping: Path | None,
    retrain: bool | None,
    allow_worse: bool,
    as_json: bool,
    device: str | None,
    trust_code: bool,
    model_folder: Path | None,
    **flags: Any,
) -> None:
    """Make a new run from RUN and NEW, which holds labelled documents, corrections or yes/no answers.

    RUN stays as it is. With --taxonomy, the new run follows that, and NEW uses its labels.
    """
    from htc_gym.runs.folder import require_unused
    from htc_gym.runs.lock import locked

    if new is None and not (taxonomy or mapping or retrain):
        raise click.UsageError("give NEW, --taxonomy FILE, or both")
    with locked(out):
        require_unused(out)

        from htc_gym.datasets.loading import read_new_taxonomy
        from htc_gym.io.options import ReadOptions
        from htc_gym.io.taxonomies.options import TaxonomyOptions, TaxonomySettings, own_flags
        from htc_gym.model.model import Model
        from htc_gym.training.feedback import feedback_in_file
        from htc_gym.training.update import update_model
        from htc_gym.utils.validation import validate

        typed = typed_flags(flags)
        options = validate(ReadOptions, {key: typed[key] for key in typed.keys() - TaxonomySettings.model_fields})
        model = Model.load(run, device or "auto", trust_code, model_folder)
        config = model.agent.config
        documents = ReadOptions(path_separator=options.path_separator or config.path_separator)
        stored = TaxonomyOptions(language or config.language, own_flags(dict(config)), documents)
        tree = read_new_taxonomy(list(taxonomy), stored, own_flags(typed)) if taxonomy else None
        feedback = None if new is None else feedback_in_file(new, options, model, tree)
        updated = update_model(model, feedback, tree, mapping, retrain, allow_worse=allow_worse)
        updated.write(out)
    assert updated.results.update is not None
    report = updated.results.update.model_dump()
    click.echo(json.dumps(report) if as_json else _describe(report))
    if not report["after"]:
        reason = model.why_no_corpus or "it holds no labelled documents out"
        log.info("There are no scores to compare, because %s", reason)
    log.info("Saved the run in %s", out)


def _describe(report: dict[str, Any]) -> str:
    lines = []
    for change in report["labels"]:
        shown = " -> ".join(filter(None, [change["old"], " | ".join(change["new"])]))
        lines.append(f"{change['change']}: {shown}" + f", {change['documents']:,} document(s)" * bool(change["old"]))
    counted = {
        "new": "new document(s) were learned",
        "relabelled": "document(s) that the run had were relabelled",
        "held_out": "document(s) are in dev or test: they are predicted as corrected, but are not learned from",
        "answered": "of the documents have only answers, so their other labels are the model's guess",
        "unlabelled": "document(s) are not labelled yet",
    }
    lines += [f"{report[key]:,} {words}." for key, words in counted.items() if report[key]]
    if report["odd"]:
        lines.append(f"{len(report['odd']):,} document(s) break a limit that stays: {list_first_few(report['odd'])}.")
    lines += [f"The limit was lifted, so now {key}={value}." for key, value in report["lifted"].items()]
    lines.append("The model was trained again." if report["retrained"] else "The model was adjusted.")
    rows = {
        f"{split}, {when}": report[when][split]
        for split in ("dev", "test")
        for when in ("before", "after")
        if split in report[when]
    }
    if rows and report["labels"]:
        lines.append("The scores before are over the old labels.")
    return "\n".join([*map(printable, lines), *([score_table(rows)] if rows else [])])
