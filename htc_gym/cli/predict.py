"""`htc-gym predict`."""

from collections import deque
from pathlib import Path
from typing import Any

import click

from htc_gym.cli.reading_options import text_options
from htc_gym.cli.shared import PATH, loading_options, torchrun_group, typed_flags
from htc_gym.utils.errors import InputError
from htc_gym.utils.processes import is_main_process, torchrun_size
from htc_gym.utils.progress import count_documents, log


@click.command()
@click.argument("run", type=PATH)
@click.argument("file", type=PATH, default="-")
@click.option("--out", type=PATH, metavar="FILE", help="Write a .csv, .tsv, .xlsx, .json or .jsonl file instead.")
@loading_options
@text_options
def predict(
    run: Path,
    file: Path,
    out: Path | None,
    device: str | None,
    trust_code: bool,
    model_folder: Path | None,
    **flags: Any,
) -> None:
    """Label the documents in FILE, or on standard input, as JSON Lines in input order."""
    from htc_gym.formats.documents import RowStream
    from htc_gym.formats.options import ReadOptions
    from htc_gym.formats.predictions import check_output, json_lines, write_predictions
    from htc_gym.pipeline.model import Model
    from htc_gym.pipeline.sources import input_files
    from htc_gym.runs.folder import run_files
    from htc_gym.runs.guard import require_safe_output
    from htc_gym.utils.validation import validate

    options = validate(ReadOptions, typed_flags(flags))
    if out is not None:
        check_output(out)
    if torchrun_size() > 1 and not file.is_file():
        raise InputError("under torchrun every process reads FILE, so it must be a file and no pipe")
    with torchrun_group(device):
        model = Model.load(run, device or "auto", trust_code, model_folder)
        require_safe_output(out, [file, *run_files(run), *input_files(model.agent.config)])
        stream = RowStream(file, options, labelled=False, remembered=model.text_columns, taxonomy=model.taxonomy)
        parts = count_documents((rows.documents for rows in stream), "predicting")
        batches = ((documents, list(model.predict(documents))) for documents in parts)
        if not is_main_process():
            deque(batches, 0)
        elif out is None:
            for batch in batches:
                click.echo("".join(json_lines([batch])), nl=False)
        else:
            log.info("Wrote %d prediction(s) to %s", write_predictions(out, batches, model.taxonomy), out)
