"""`htc-gym train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from htc_gym.cli.shared import PATH, gather_settings, model_folder_option, score_table, torchrun_group, training_options
from htc_gym.utils.imports import loading_for_good
from htc_gym.utils.processes import is_main_process
from htc_gym.utils.progress import log, printable

if TYPE_CHECKING:
    from htc_gym.model.model import Model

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
    from htc_gym.runs.lock import locked

    if refit_dev and arguments["refit"]:
        raise click.UsageError("give either --refit, which learns from the test split too, or --refit-dev")
    settings = gather_settings(data, **arguments) | ({"refit": "dev"} if refit_dev else {})
    if data is None and not resume and not settings.keys() & {"taxonomy", "data", "dataset"}:
        raise click.UsageError("give DATA, --taxonomy FILE, or both")
    with torchrun_group(settings.get("device")), locked(out):
        if not resume:
            folder.require_unused(out)

        with loading_for_good():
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
    config = model.agent.config
    if not model.agent.reads_gold:
        _show_examples(model)
    rows = {f"dev, {stage.name}": stage.dev for stage in model.results.stages if stage.dev}
    if model.results.test:
        rows["test, before the refit" if config.refit is True else "test"] = model.results.test
    if rows:
        click.echo(score_table(rows))
    if config.refit is True and model.results.test:
        log.info("The refit has seen the test split. To score a refit on train and dev alone, use --refit-dev")
    if not model.data_info.documents["dev"]:
        click.echo("There are no labelled dev documents, so this model's scores are not calibrated.")
    if not model.data_info.documents["train"] and ":" not in config.encoder and not config.encoder_options.get("model"):
        log.info(_MODEL_ADVICE)
    log.info("Saved the run in %s", out)


def _show_examples(model: "Model") -> None:
    import textwrap

    import numpy as np

    corpus = model.find_training_corpus().corpus
    if corpus is None or corpus.test.documents.texts is None or not len(corpus.test):
        return
    test = corpus.test
    taxonomy = model.taxonomy
    shown = test.take(np.unique(np.arange(1, 2 * _EXAMPLES, 2) * len(test) // (2 * _EXAMPLES)))
    lines = ["", "Predictions for a few test documents:"]
    rows = zip(
        shown.documents.full_texts(), model.predict(shown.documents), taxonomy.close(shown.gold).toarray(), strict=True
    )
    for text, prediction, gold in rows:
        scores = prediction["scores"]
        lines += ["", textwrap.shorten(text[:1000], 110)]
        for label in sorted(map(taxonomy.find, scores), key=lambda label: taxonomy.levels[label]):
            lines.append(
                f"  {scores[taxonomy.labels[label]]:.2f}  {taxonomy.names[label]}{'' if gold[label] else '  (wrong)'}"
            )
        lines += [
            f"        {taxonomy.names[label]}  (missed)"
            for label in np.flatnonzero(gold)
            if taxonomy.labels[label] not in scores
        ]
    click.echo("\n".join(map(printable, [*lines, ""])), err=True)
