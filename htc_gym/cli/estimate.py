"""The commands that say where a file's labels stand: `estimate` how many are right, and the `history` of each."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from htc_gym.cli.options import PATH, json_option, loading_options, own_labels_option, text_options, typed_flags
from htc_gym.cli.shared import aligned, fast_imports


@click.command()
@click.argument("run", type=PATH)
@click.argument("file", type=PATH, default="-")
@click.option("--target", type=float, default=0.95, metavar="A", help="The accuracy to reach. The default is 0.95.")
@json_option
@loading_options
@text_options
@own_labels_option
def estimate(
    run: Path,
    file: Path,
    target: float,
    as_json: bool,
    device: str | None,
    trust_code: bool,
    model_folder: Path | None,
    **flags: Any,
) -> None:
    """Say how many rows of FILE would be right if RUN labelled it, and how many more labels a target needs."""
    with fast_imports():
        import numpy as np

        from htc_gym.io.options import ReadOptions
        from htc_gym.model.files import open_texts
        from htc_gym.model.model import Model
        from htc_gym.model.own_labels import own_labels
        from htc_gym.review.estimate import estimate_file
        from htc_gym.utils.validation import validate

    options = validate(ReadOptions, typed_flags(flags))
    model = Model.load(run, device or "auto", trust_code, model_folder)
    stream = open_texts(model, file, options, whole=True)
    documents = stream.first_batch.documents
    given = own_labels(model, stream)
    is_given = np.array([labels is not None for labels in given]) if given else None
    result = estimate_file(model, documents, target, is_given)
    click.echo(json.dumps(result) if as_json else "\n".join(_estimate_lines(result)))


def _estimate_lines(result: dict[str, Any]) -> Iterator[str]:
    by_llm = f", {result['by_llm']:,} by the language model" if result["by_llm"] else ""
    rows = f"{result['documents']:,} rows: {result['by_person']:,} by people{by_llm}"
    rows += f" and {result['by_model']:,} by the model."
    if result["accuracy"] is None:
        yield f"{rows} How many are right cannot be said yet."
        yield f"Label {result['missing_labels']:,} more from `htc-gym pick`, which draws some at random, and update."
    else:
        yield f"{rows} {result['accuracy']:.0%} are right ({_interval(result)})."
        if len(result["levels"]) > 1:
            table = {"": ["Right", "95% interval"]}
            table |= {f"level {row['level']}": [f"{row['accuracy']:.0%}", _interval(row)] for row in result["levels"]}
            yield from aligned(table)
        if result["held_out"]:
            yield f"That rests on {result['held_out']:,} held-out rows, and takes people's labels to be right."
        yield _way_to_target(result)
    if result["empty"]:
        yield f"{result['empty']:,} row(s) with no text get no label, and are not counted."


def _interval(result: dict[str, Any]) -> str:
    return f"{100 * result['low']:.0f} to {100 * result['high']:.0f}"


def _way_to_target(result: dict[str, Any]) -> str:
    target = f"{100 * result['target']:g}%"
    fewest, most = result["more_labels"]
    if most and result["accuracy"] >= result["target"]:
        return f"The target of {target} is probably reached. Up to about {most:,} more labels would make sure."
    if most:
        return f"{target} needs about {fewest:,} to {most:,} more labels, depending on how fast the model learns."
    return f"The target of {target} is reached."


@click.command()
@click.argument("run", type=PATH)
@click.argument("file", type=PATH, default="-")
@loading_options
@text_options
def history(
    run: Path, file: Path, device: str | None, trust_code: bool, model_folder: Path | None, **flags: Any
) -> None:
    """List who has told RUN what about each document in FILE, and when, as JSON Lines."""
    from htc_gym.io.options import ReadOptions
    from htc_gym.model.files import open_texts
    from htc_gym.model.model import Model
    from htc_gym.utils.validation import validate

    options = validate(ReadOptions, typed_flags(flags))
    model = Model.load(run, device or "auto", trust_code, model_folder)
    for rows in open_texts(model, file, options):
        for name, key in zip(rows.documents.ids, rows.documents.hashes(), strict=True):
            click.echo(json.dumps({"id": name, "history": model.history(key)}))
