"""`htc-gym pick`."""

from pathlib import Path
from typing import Any

import click

from htc_gym.cli.reading_options import text_options
from htc_gym.cli.shared import PATH, loading_options, typed_flags
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log


@click.command()
@click.argument("run", type=PATH)
@click.argument("file", type=PATH, default="-")
@click.option("--count", type=click.IntRange(1), default=100, metavar="N", help="How many to pick. The default is 100.")
@click.option(
    "--out", type=PATH, metavar="FILE", help="Write a .csv, .tsv, .xlsx or .jsonl sheet to fill in, for `update`."
)
@loading_options
@text_options
def pick(
    run: Path,
    file: Path,
    count: int,
    out: Path | None,
    device: str | None,
    trust_code: bool,
    model_folder: Path | None,
    **flags: Any,
) -> None:
    """List the documents in FILE that are most worth labelling next, as JSON Lines, best first."""
    from htc_gym.io.documents.stream import RowStream
    from htc_gym.io.export.labelling_sheet import check_sheet, labelled_in, sheet_lines, write_sheet
    from htc_gym.io.options import ReadOptions
    from htc_gym.model.model import Model
    from htc_gym.model.sources import input_files
    from htc_gym.review.pick import is_labelled, pick_documents
    from htc_gym.runs.folder import run_files
    from htc_gym.runs.guard import require_safe_output
    from htc_gym.utils.validation import validate

    options = validate(ReadOptions, typed_flags(flags))
    model = Model.load(run, device or "auto", trust_code, model_folder)
    require_safe_output(out, [file, *run_files(run), *input_files(model.agent.config)])
    stream = RowStream(file, options, False, model.text_columns, whole=True, taxonomy=model.taxonomy)
    documents = stream.first_batch.documents
    if out is not None:
        check_sheet(out, documents)
        if unlearned := int((~is_labelled(model, labelled_in(out))).sum()):
            raise InputError(
                f"{out} holds the labels of {unlearned} row(s) that {run} has not been given, which would be lost. "
                "Give it to `update` first, or write elsewhere"
            )

    picks = pick_documents(model, documents, count)
    picked, advice = documents.take(picks.rows), {"suggested": picks.suggested}
    if out is None:
        click.echo("".join(sheet_lines(picked, advice)), nl=False)
    else:
        write_sheet(out, picked, advice, model.taxonomy)
        log.info("Wrote %d row(s) to %s. Fill in `labels`, and give it to `update`", len(picked), out)
