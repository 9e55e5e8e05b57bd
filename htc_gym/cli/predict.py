"""The commands that label new documents: `predict`, and `explain` for one text step by step."""

import json
from collections import deque
from pathlib import Path
from typing import Any

import click

from htc_gym.cli.options import PATH, json_option, loading_options, own_labels_option, text_options, typed_flags
from htc_gym.cli.shared import fast_imports, torchrun_group
from htc_gym.utils.errors import InputError
from htc_gym.utils.processes import is_main_process, torchrun_size
from htc_gym.utils.progress import log, printable


class _Withdrawn(click.ClickException):
    """The predictions are written, but none is filed. A nightly job can tell this from bad input by its status."""

    exit_code = 3


@click.command()
@click.argument("run", type=PATH)
@click.argument("file", type=PATH, default="-")
@click.option("--out", type=PATH, metavar="FILE", help="Write a .csv, .tsv, .xlsx, .json or .jsonl file instead.")
@click.option("--keep-columns", is_flag=True, help="Make --out a copy of FILE, with the predictions in new columns.")
@click.option(
    "--precision",
    type=float,
    metavar="P",
    help="Such as 0.95. Go only as deep as is that often right, and flag the rest for review.",
)
@click.option("--threshold", type=float, metavar="T", help="Give every label whose score is at least T.")
@click.option("--top-k", type=int, metavar="K", help="Add the K likeliest labels that documents are filed under.")
@click.option("--why", is_flag=True, help="Add the words that counted most, and the nearest labelled documents.")
@loading_options
@text_options
@own_labels_option
def predict(
    run: Path,
    file: Path,
    out: Path | None,
    keep_columns: bool,
    device: str | None,
    trust_code: bool,
    model_folder: Path | None,
    **flags: Any,
) -> None:
    """Label the documents in FILE, or on standard input, as JSON Lines in input order."""
    with fast_imports():
        from htc_gym.io.export.predictions import json_lines
        from htc_gym.io.options import ReadOptions
        from htc_gym.model.files import FileJob, check_destination
        from htc_gym.model.model import Model
        from htc_gym.model.options import PredictOptions
        from htc_gym.model.promises import PromiseWithdrawn
        from htc_gym.model.sources import input_files
        from htc_gym.runs.folder import run_files
        from htc_gym.runs.guard import require_safe_output
        from htc_gym.utils.validation import validate

    options = validate(PredictOptions, {key: flags.pop(key) for key in PredictOptions.model_fields})
    reading = validate(ReadOptions, typed_flags(flags))
    check_destination(out, keep_columns)
    if torchrun_size() > 1 and not file.is_file():
        raise InputError("under torchrun every process reads FILE, so it must be a file and no pipe")
    with torchrun_group(device):
        model = Model.load(run, device or "auto", trust_code, model_folder)
        require_safe_output(out, [file, *run_files(run), *input_files(model.config)])
        job = FileJob(model, file, reading, options, keep_columns)
        if not is_main_process():
            deque(job.batches(), 0)
        elif out is None:
            for batch in job.batches():
                click.echo("".join(json_lines([batch])), nl=False)
        else:
            log.info("Wrote %d prediction(s) to %s", job.write(out), out)
        try:
            job.require_promise_kept()
        except PromiseWithdrawn as error:
            raise _Withdrawn(str(error)) from None


@click.command()
@click.argument("run", type=PATH)
@click.argument("text")
@click.argument("text_pair", default="")
@json_option
@loading_options
def explain(
    run: Path, text: str, text_pair: str, as_json: bool, device: str | None, trust_code: bool, model_folder: Path | None
) -> None:
    """Show how RUN labels TEXT: each step's choices with their probabilities, and why it stopped."""
    from htc_gym.envs.render import describe
    from htc_gym.evaluation import explanation
    from htc_gym.io.documents.in_memory import documents_of
    from htc_gym.model.model import Model

    model = Model.load(run, device or "auto", trust_code, model_folder)
    episode = explanation.explain(model, documents_of([(text, text_pair)], model.config))
    if as_json:
        click.echo(json.dumps(episode))
        return

    def title(label: str | None) -> str:
        return "STOP" if label is None else describe(model.taxonomy, model.taxonomy.index[label])

    for number, step in enumerate(episode["steps"], 1):
        notes = [f"with its ancestor {title(label)}" for label in step["ancestors"]]
        if not step["may_stop"]:
            notes.append("min_labels rules out STOP")
        click.echo(f"Step {number}: {title(step['chosen'])}" + "".join(f" ({note})" for note in notes))
        for choice in step["choices"]:
            click.echo(f"    {choice['probability']:6.1%}  {title(choice['label'])}")
    click.echo(f"It stopped because {printable(episode['stopped'])}.\n\nThe probability that each label is right:")
    for label, score in episode["scores"].items():
        click.echo(f"    {score:6.1%}  {title(label)}")
