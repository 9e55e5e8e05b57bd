"""The commands that make a run: `train`, `update` and `strip`."""

import json
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from htc_gym.cli.options import (
    PATH,
    gather_settings,
    json_option,
    loading_options,
    model_folder_option,
    reading_options,
    taxonomy_options,
    training_options,
    typed_flags,
)
from htc_gym.cli.shared import describe_run, fast_imports, torchrun_group
from htc_gym.utils.processes import is_main_process
from htc_gym.utils.progress import list_first_few, log, printable

if TYPE_CHECKING:
    from htc_gym.model.model import Model
    from htc_gym.runs.results import UpdateReport

_EXAMPLES = 3
_MODEL_ADVICE = (
    "Only words and their parts were matched. A sentence encoder also matches texts that say the same in other words: "
    "add --encoder evidence:sentence-transformers/all-MiniLM-L6-v2, which downloads 90 MB "
    "and needs the transformers extra"
)


@click.command()
@click.argument("data", required=False)
@click.option("--out", required=True, type=PATH, metavar="RUN", help="The run folder to create.")
@training_options
@click.option("--resume", is_flag=True, help="Go on from RUN's last checkpoint, with the settings that it began with.")
@click.option("--refit", is_flag=True, default=None, help="After scoring, train again on all splits, even test.")
@click.option("--refit-dev", is_flag=True, help="Train again on train and dev, and then score the unseen test split.")
@model_folder_option
def train(
    data: str | None, out: Path, resume: bool, refit_dev: bool, model_folder: Path | None, **arguments: Any
) -> None:
    """Train on DATA, and print the scores.

    With a taxonomy, DATA may be partly labelled, unlabelled or absent.
    """
    from htc_gym.runs import folder
    from htc_gym.runs.guard import locked

    if refit_dev and arguments["refit"]:
        raise click.UsageError("give either --refit, which learns from the test split too, or --refit-dev")
    settings = gather_settings(data, **arguments)
    if refit_dev:
        settings["refit"] = "dev"
    if data is None and not resume and not settings.keys() & {"taxonomy", "data", "dataset"}:
        raise click.UsageError("give DATA, --taxonomy FILE, or both")
    with torchrun_group(settings.get("device")), locked(out):
        if not resume:
            folder.require_unused(out)

        with fast_imports():
            from htc_gym.training.train import train_or_resume

        if settings.pop("grid", None):
            log.info("Leaving the recipe's grid aside: `htc-gym search` tries it")
        try:
            model = train_or_resume(settings, out, model_folder)
        except (KeyboardInterrupt, OSError):
            if folder.is_unfinished(out):
                log.warning("Stopped. The same command with --resume goes on from the last checkpoint in %s", out)
            raise
        if not is_main_process():
            return
    if not model.agent.reads_gold:
        _show_examples(model)
    _show_scores(model)
    names_model = ":" in model.config.encoder or model.config.encoder_options.get("model")
    if not model.data_info.documents["train"] and not names_model:
        log.info(_MODEL_ADVICE)
    log.info("Saved the run in %s", out)


def _show_scores(model: "Model") -> None:
    results = model.results
    has_seen_test = model.config.refit is True
    rows = {f"dev, {stage.name}": stage.dev for stage in results.stages if stage.dev}
    if results.test:
        title = "test, before the refit" if has_seen_test else "test"
        rows[title] = results.test
    if rows:
        click.echo(describe_run(rows))
    if results.test and has_seen_test:
        log.info("The refit has seen the test split. To score a refit on train and dev alone, use --refit-dev")
    if not model.data_info.documents["dev"]:
        click.echo("There are no labelled dev documents, so this model's scores are not calibrated.")


def _show_examples(model: "Model") -> None:
    """Print the predictions for a few test documents, which are spread evenly over the split."""
    import numpy as np

    from htc_gym.taxonomy import marked

    corpus = model.find_training_corpus().corpus
    if corpus is None or corpus.test.documents.texts is None or not len(corpus.test):
        return
    taxonomy = model.taxonomy
    middles = np.arange(1, 2 * _EXAMPLES, 2) * len(corpus.test) // (2 * _EXAMPLES)
    shown = corpus.test.take(np.unique(middles))
    texts = shown.documents.full_texts()
    all_gold = taxonomy.close(shown.gold)

    lines = ["", "Predictions for a few test documents:"]
    for row, prediction in enumerate(model.predict(shown.documents)):
        scores = {taxonomy.index[label]: score for label, score in prediction["scores"].items()}
        gold = sorted(marked(all_gold, row))
        lines += ["", textwrap.shorten(texts[row][:1000], 110)]
        for label in sorted(scores, key=lambda label: taxonomy.levels[label]):
            note = "" if label in gold else "  (wrong)"
            lines.append(f"  {scores[label]:.2f}  {taxonomy.names[label]}{note}")
        lines += [f"        {taxonomy.names[label]}  (missed)" for label in gold if label not in scores]
    click.echo("\n".join(map(printable, [*lines, ""])), err=True)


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
@click.option("--by", default="", metavar="NAME", help="Who gave the labels in NEW. The run records it.")
@click.option("--take-back", type=PATH, metavar="FILE", help="Withdraw the latest label or answer of each text in it.")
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
    by: str,
    take_back: Path | None,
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
    from htc_gym.runs.guard import locked

    if new is None and not (taxonomy or mapping or retrain or take_back):
        raise click.UsageError("give NEW, --taxonomy FILE or --take-back FILE")
    with locked(out):
        require_unused(out)

        with fast_imports():
            from htc_gym.datasets.loading import read_new_taxonomy
            from htc_gym.io.options import ReadOptions
            from htc_gym.io.taxonomies.options import TaxonomyOptions, TaxonomySettings, own_flags
            from htc_gym.model.files import open_texts
            from htc_gym.model.model import Model
            from htc_gym.training.feedback import feedback_in_file
            from htc_gym.training.update import update_model
            from htc_gym.utils.validation import validate

        typed = typed_flags(flags)
        options = validate(ReadOptions, {key: typed[key] for key in typed.keys() - TaxonomySettings.model_fields})
        model = Model.load(run, device or "auto", trust_code, model_folder)
        config = model.config
        documents = ReadOptions(path_separator=options.path_separator or config.path_separator)
        stored = TaxonomyOptions(language or config.language, own_flags(dict(config)), documents)
        new_taxonomy = read_new_taxonomy(list(taxonomy), stored, own_flags(typed)) if taxonomy else None
        feedback = None if new is None else feedback_in_file(new, options, model, new_taxonomy, by)
        taken_back = None
        if take_back is not None:
            taken_back = open_texts(model, take_back, options, whole=True).first_batch.documents
        updated = update_model(
            model, feedback, new_taxonomy, mapping, retrain, allow_worse=allow_worse, taken_back=taken_back
        )
        updated.write(out)
    report = updated.results.update
    assert report is not None
    if as_json:
        click.echo(json.dumps(report.model_dump()))
    else:
        click.echo(_describe_update(report))
    if report.at_random:
        log.info("`htc-gym estimate` says how much of a file the new run gets right")
    elif not report.after:
        reason = model.why_no_corpus or "it holds no labelled documents out"
        log.info("There are no scores to compare, because %s", reason)
    log.info("Saved the run in %s", out)


def _describe_update(report: "UpdateReport") -> str:
    lines = [_describe_label_change(change) for change in report.labels]
    counts = [
        (report.new, "new document(s) were learned"),
        (report.at_random, "of the documents were drawn at random, and show how often the model is right"),
        (report.from_llm, "document(s) are learned with a language model's labels"),
        (report.taken_back, "document(s) had their latest labels taken back"),
        (report.relabelled, "document(s) that the run had were relabelled"),
        (report.held_out, "document(s) are in dev or test: they are predicted as corrected, but are not learned from"),
        (report.answered, "of the documents have only answers, so their other labels are the model's guess"),
        (report.unlabelled, "document(s) are not labelled yet"),
    ]
    lines += [f"{count:,} {words}." for count, words in counts if count]
    if report.odd:
        lines.append(f"{len(report.odd):,} document(s) break a limit that stays: {list_first_few(report.odd)}.")
    lines += [f"The limit was lifted, so now {key}={value}." for key, value in report.lifted.items()]
    lines.append("The model was trained again." if report.retrained else "The model was adjusted.")
    lines = [printable(line) for line in lines]

    rows = {}
    for split in ("dev", "test"):
        for when, scores in (("before", report.before), ("after", report.after)):
            if split in scores:
                rows[f"{split}, {when}"] = scores[split]
    if rows and report.labels:
        lines.append("The scores before are over the old labels.")
    if rows:
        lines.append(describe_run(rows))
    return "\n".join(lines)


def _describe_label_change(change: dict[str, Any]) -> str:
    new = " | ".join(change["new"])
    if not change["old"]:
        return f"{change['change']}: {new}"
    labels = f"{change['old']} -> {new}" if new else change["old"]
    return f"{change['change']}: {labels}, {change['documents']:,} document(s)"


@click.command()
@click.argument("run", type=PATH)
@click.option("--out", required=True, type=PATH, metavar="RUN2", help="The run folder to create.")
@loading_options
def strip(run: Path, out: Path, device: str | None, trust_code: bool, model_folder: Path | None) -> None:
    """Make a copy of RUN to share, which holds nothing of any single document.

    It is trained again on RUN's documents, with keep_documents=false. RUN stays as it is: keep it for updates.
    """
    from htc_gym.runs.folder import require_unused
    from htc_gym.runs.guard import locked

    with locked(out):
        require_unused(out)

        from htc_gym.model.model import Model
        from htc_gym.training.retrain import stripped

        model = Model.load(run, device or "auto", trust_code, model_folder)
        copy = stripped(model)
        copy.write(out)
    if model.results.test and copy.results.test:
        click.echo(describe_run({"test, before": model.results.test, "test, after": copy.results.test}))
    log.info("Saved the run in %s", out)
