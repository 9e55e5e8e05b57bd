"""`htc-gym predict`."""

from collections import deque
from pathlib import Path
from typing import Any

import click

from htc_gym.cli.reading_options import text_options
from htc_gym.cli.shared import PATH, loading_options, torchrun_group, typed_flags
from htc_gym.utils.errors import InputError
from htc_gym.utils.imports import loading_for_good
from htc_gym.utils.processes import is_main_process, torchrun_size
from htc_gym.utils.progress import log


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
    with loading_for_good():
        from htc_gym.io.export.predictions import json_lines
        from htc_gym.io.options import ReadOptions
        from htc_gym.model.files import FileJob, check_destination
        from htc_gym.model.model import Model
        from htc_gym.model.options import PredictOptions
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
        require_safe_output(out, [file, *run_files(run), *input_files(model.agent.config)])
        job = FileJob(model, file, reading, options, keep_columns)
        if not is_main_process():
            deque(job.batches(), 0)
        elif out is None:
            for batch in job.batches():
                click.echo("".join(json_lines([batch])), nl=False)
        else:
            log.info("Wrote %d prediction(s) to %s", job.write(out), out)
