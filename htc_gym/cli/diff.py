"""`htc-gym diff`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from htc_gym.cli.reading_options import text_options
from htc_gym.cli.shared import PATH, json_option, loading_options, typed_flags
from htc_gym.utils.progress import count_documents, printable
from htc_gym.utils.titles import label_title

_SHOWN_LABELS = 20


@click.command()
@click.argument("run", type=PATH)
@click.argument("run2", type=PATH)
@click.argument("file", type=PATH, default="-")
@click.option(
    "--examples", type=click.IntRange(0), default=10, metavar="N", help="Changed documents to show. The default is 10."
)
@json_option
@loading_options
@text_options
def diff(
    run: Path,
    run2: Path,
    file: Path,
    examples: int,
    as_json: bool,
    device: str | None,
    trust_code: bool,
    model_folder: Path | None,
    **flags: Any,
) -> None:
    """Show how the labels of the documents in FILE would change if RUN2 replaced RUN."""
    from htc_gym.io.documents.stream import RowStream
    from htc_gym.io.options import ReadOptions
    from htc_gym.model.model import Model
    from htc_gym.review.diff import diff_models
    from htc_gym.runs.folder import run_files
    from htc_gym.runs.guard import require_safe_output
    from htc_gym.utils.validation import validate

    options = validate(ReadOptions, typed_flags(flags))
    old, new = (Model.load(folder, device or "auto", trust_code, model_folder) for folder in (run, run2))
    require_safe_output(None, [file, *run_files(run), *run_files(run2)])
    columns = old.text_columns or new.text_columns
    stream = RowStream(file, options, labelled=False, remembered=columns, taxonomy=old.taxonomy)
    found = diff_models(old, new, count_documents((rows.documents for rows in stream), "comparing"), examples)
    click.echo(json.dumps(found) if as_json else "\n".join(map(printable, _lines(found))))


def _lines(found: dict[str, Any]) -> Iterator[str]:
    titles = {row["label"]: label_title(row["label"], row["name"]) for row in found["labels"]}
    share = f" ({found['changed'] / found['documents']:.1%})" if found["changed"] else ""
    yield f"{found['changed']:,} of {found['documents']:,} documents would get other labels{share}."
    if found["renamed"]:
        yield f"{len(found['renamed']):,} label(s) have a new id, which is not counted as a change."
    if labels := found["labels"]:
        yield ""
        yield f"{'Before':>8}{'Gained':>8}{'Lost':>8}{'After':>8}  Label"
    for row in labels[:_SHOWN_LABELS]:
        counts = "".join(f"{row[key]:>8,}" for key in ("before", "gained", "lost", "after"))
        yield f"{counts}  {titles[row['label']]}"
    if len(labels) > _SHOWN_LABELS:
        yield f"{len(labels) - _SHOWN_LABELS:,} more labels change. --json lists them all."
    for example in found["examples"]:
        yield ""
        yield f"{example['id']}: {' '.join((example['text'] or '').split())}".rstrip()
        for sign, key in (("-", "lost"), ("+", "gained")):
            yield from (f"  {sign} {titles[label]}" for label in example[key])
