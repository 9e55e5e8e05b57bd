"""The commands that help to improve a model: `pick` what to label, `audit` the labels, and `diff` two runs."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from htc_gym.cli.options import (
    PATH,
    gather_settings,
    json_option,
    loading_options,
    setting_options,
    settings_files,
    text_options,
    typed_flags,
)
from htc_gym.cli.shared import fast_imports, label_title
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import count_documents, log, printable

if TYPE_CHECKING:
    from htc_gym.config.settings import TrainConfig
    from htc_gym.review.audit import Audit
    from htc_gym.taxonomy import Taxonomy

_SHOWN_PAIRS = 5
_SHOWN_LABELS = 20


@click.command()
@click.argument("data")
@click.option("--count", type=click.IntRange(1), metavar="N", help="Give only the first N. The default is all.")
@click.option("--pairs", is_flag=True, help="Print the pairs of labels that may be one, and not the rows.")
@click.option(
    "--out", type=PATH, metavar="FILE", help="Write a .csv, .tsv, .xlsx or .jsonl sheet to correct, for `update`."
)
@click.option("--encoder", help="evidence (the default) or evidence:MODEL.")
@setting_options
def audit(data: str, count: int | None, pairs: bool, out: Path | None, **arguments: Any) -> None:
    """List the rows of DATA as JSON Lines, those whose labels are most likely wrong first."""
    from htc_gym.datasets.loading import load_corpus
    from htc_gym.io.documents.corpus_files import split_files
    from htc_gym.io.export.labelling_sheet import check_sheet, labelled_in
    from htc_gym.model.sources import input_files
    from htc_gym.review.audit import audit_corpus, with_distinct_ids
    from htc_gym.runs.guard import require_safe_output

    if pairs and out is not None:
        raise InputError("--out writes a sheet of rows, so it cannot go with --pairs")
    config = _audit_config(gather_settings(data, **arguments), is_chosen=arguments["encoder"] is not None)
    require_safe_output(out, [*input_files(config), *settings_files(data, arguments["recipe"])])
    corpus = load_corpus(config)
    if out is not None:
        check_sheet(out, corpus.train.documents)
        filled = len(labelled_in(out))
        if filled:
            raise InputError(f"{out} holds the labels of {filled} row(s), which would be lost. Write elsewhere")

    if config.data is not None and config.data.expanduser().is_dir():
        files = split_files(config.data.expanduser())
        corpus = with_distinct_ids(corpus, {name: file.name for name, file in files.items()})
    result = audit_corpus(corpus, config, config.seed)
    _summarise_audit(result, show_pairs=not pairs)
    if out is None:
        lines = result.pairs if pairs else result.suspects
        for line in lines[:count]:
            click.echo(json.dumps(line))
    else:
        _write_audit_sheet(out, result, count, corpus.taxonomy)


def _audit_config(settings: dict[str, Any], is_chosen: bool) -> "TrainConfig":
    """The settings for training, with the evidence in place of any other encoder that a file of settings names."""
    from htc_gym.config.settings import TrainConfig
    from htc_gym.review.audit import for_audit
    from htc_gym.utils.validation import validate

    settings.pop("grid", None)
    config = validate(TrainConfig, settings)
    return config if is_chosen else for_audit(config)


def _summarise_audit(result: "Audit", show_pairs: bool) -> None:
    from htc_gym.corpus import RowNumber

    doubtful = sum(row["doubt"] > 0.5 for row in result.suspects)
    log.info("%s of %s rows have a doubt above 0.5", f"{doubtful:,}", f"{len(result.suspects):,}")
    if any(isinstance(name, RowNumber) for name in result.documents.ids):
        log.info("A row with no id goes by its number among the file's documents, counted from 0")
    if result.pairs and show_pairs:
        log.info(
            "%d pair(s) of labels are confused so often that they may be one. --pairs lists all:", len(result.pairs)
        )
        for pair in result.pairs[:_SHOWN_PAIRS]:
            log.info("  %s", " and ".join(map(label_title, pair["labels"], pair["names"])))


def _write_audit_sheet(out: Path, result: "Audit", count: int | None, taxonomy: "Taxonomy") -> None:
    from htc_gym.io.export.labelling_sheet import write_sheet
    from htc_gym.taxonomy import without_parents

    def deepest(labels: list[str]) -> list[str]:
        return [taxonomy.labels[label] for label in without_parents(taxonomy, labels)]

    rows = result.suspects[:count]
    advice = {
        "current": [deepest(row["labels"]) for row in rows],
        "suggested": [deepest(row["suggested"]) for row in rows],
        "doubt": [round(row["doubt"], 2) for row in rows],
    }
    write_sheet(out, result.documents.take(range(len(rows))), advice, taxonomy)
    log.info("Wrote %d row(s) to %s. Fill in `labels` where `current` is wrong, for `update`", len(rows), out)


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
    with fast_imports():
        from htc_gym.io.export.labelling_sheet import check_sheet, labelled_in, sheet_lines, write_sheet
        from htc_gym.io.options import ReadOptions
        from htc_gym.model.files import open_texts
        from htc_gym.model.model import Model
        from htc_gym.model.sources import input_files
        from htc_gym.review.pick import pick_documents
        from htc_gym.review.progress import is_labelled
        from htc_gym.runs.folder import run_files
        from htc_gym.runs.guard import require_safe_output
        from htc_gym.utils.validation import validate

    options = validate(ReadOptions, typed_flags(flags))
    model = Model.load(run, device or "auto", trust_code, model_folder)
    require_safe_output(out, [file, *run_files(run), *input_files(model.config)])
    documents = open_texts(model, file, options, whole=True).first_batch.documents
    if out is not None:
        check_sheet(out, documents)
        unlearned = int((~is_labelled(model, labelled_in(out))).sum())
        if unlearned:
            raise InputError(
                f"{out} holds the labels of {unlearned} row(s) that {run} has not been given, which would be lost. "
                "Give it to `update` first, or write elsewhere"
            )

    picks = pick_documents(model, documents, count)
    picked = documents.take(picks.rows)
    advice = {"suggested": picks.suggested}
    if out is None:
        click.echo("".join(sheet_lines(picked, advice)), nl=False)
    else:
        write_sheet(out, picked, advice, model.taxonomy)
        log.info("Wrote %d row(s) to %s. Fill in `labels`, and give it to `update`", len(picked), out)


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
    old = Model.load(run, device or "auto", trust_code, model_folder)
    new = Model.load(run2, device or "auto", trust_code, model_folder)
    require_safe_output(None, [file, *run_files(run), *run_files(run2)])
    columns = old.text_columns or new.text_columns
    stream = RowStream(file, options, labelled=False, remembered=columns, taxonomy=old.taxonomy)
    changes = diff_models(old, new, count_documents((rows.documents for rows in stream), "comparing"), examples)
    if as_json:
        click.echo(json.dumps(changes))
    else:
        click.echo("\n".join(map(printable, _diff_lines(changes))))


def _diff_lines(changes: dict[str, Any]) -> Iterator[str]:
    titles = {row["label"]: label_title(row["code"], row["name"]) for row in changes["labels"]}
    filed = {row["label"] for row in changes["labels"] if row["filed"]}
    share = f" ({changes['changed'] / changes['documents']:.1%})" if changes["changed"] else ""
    yield f"{changes['changed']:,} of {changes['documents']:,} documents would get other labels{share}."
    if changes["renamed"]:
        yield f"{len(changes['renamed']):,} label(s) have a new id, which is not counted as a change."
    labels = [row for row in changes["labels"] if row["filed"]] or changes["labels"]
    if labels:
        yield ""
        yield f"{'Before':>8}{'Gained':>8}{'Lost':>8}{'After':>8}  Label"
    for row in labels[:_SHOWN_LABELS]:
        counts = "".join(f"{row[key]:>8,}" for key in ("before", "gained", "lost", "after"))
        yield f"{counts}  {titles[row['label']]}"
    hidden = len(changes["labels"]) - min(len(labels), _SHOWN_LABELS)
    if hidden:
        yield f"{hidden:,} more labels change, counting ancestors. --json lists them all."
    for example in changes["examples"]:
        yield ""
        words = (example["text"] or "").split()
        yield f"{example['id']}: {' '.join(words)}".rstrip()
        for sign, changed in (("-", example["lost"]), ("+", example["gained"])):
            for label in [label for label in changed if label in filed] or changed:
                yield f"  {sign} {titles[label]}"
