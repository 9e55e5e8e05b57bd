"""`htc-gym audit`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from htc_gym.cli.shared import PATH, gather_settings, setting_options, settings_files
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log
from htc_gym.utils.titles import label_title

if TYPE_CHECKING:
    from htc_gym.config.settings import TrainConfig
    from htc_gym.review.audit import Audit
    from htc_gym.taxonomy import Taxonomy

_SHOWN_PAIRS = 5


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
    config = _config(gather_settings(data, **arguments), is_chosen=arguments["encoder"] is not None)
    require_safe_output(out, [*input_files(config), *settings_files(data, arguments["recipe"])])
    corpus = load_corpus(config)
    if out is not None:
        check_sheet(out, corpus.train.documents)
        if filled := len(labelled_in(out)):
            raise InputError(f"{out} holds the labels of {filled} row(s), which would be lost. Write elsewhere")

    if config.data is not None and (folder := config.data.expanduser()).is_dir():
        corpus = with_distinct_ids(corpus, {name: file.name for name, file in split_files(folder).items()})
    found = audit_corpus(corpus, config, config.seed)
    _summarise(found, show_pairs=not pairs)
    if out is None:
        for line in (found.pairs if pairs else found.suspects)[:count]:
            click.echo(json.dumps(line))
    else:
        _write_sheet(out, found, count, corpus.taxonomy)


def _config(settings: dict[str, Any], is_chosen: bool) -> "TrainConfig":
    """The settings for training, with the evidence in place of any other encoder that a file of settings names."""
    from htc_gym.config.settings import TrainConfig
    from htc_gym.review.audit import for_audit
    from htc_gym.utils.validation import validate

    settings.pop("grid", None)
    config = validate(TrainConfig, settings)
    return config if is_chosen else for_audit(config)


def _summarise(found: "Audit", show_pairs: bool) -> None:
    from htc_gym.corpus import RowNumber

    doubtful = sum(row["doubt"] > 0.5 for row in found.suspects)
    log.info("%s of %s rows have a doubt above 0.5", f"{doubtful:,}", f"{len(found.suspects):,}")
    if any(isinstance(name, RowNumber) for name in found.documents.ids):
        log.info("A row with no id goes by its number among the file's documents, counted from 0")
    if found.pairs and show_pairs:
        log.info(
            "%d pair(s) of labels are confused so often that they may be one. --pairs lists all:", len(found.pairs)
        )
        for pair in found.pairs[:_SHOWN_PAIRS]:
            log.info("  %s", " and ".join(map(label_title, pair["labels"], pair["names"])))


def _write_sheet(out: Path, found: "Audit", count: int | None, taxonomy: "Taxonomy") -> None:
    from htc_gym.io.export.labelling_sheet import write_sheet
    from htc_gym.taxonomy import without_parents

    def deepest(labels: list[str]) -> list[str]:
        return [taxonomy.labels[label] for label in without_parents(taxonomy, labels)]

    rows = found.suspects[:count]
    advice = {
        "current": [deepest(row["labels"]) for row in rows],
        "suggested": [deepest(row["suggested"]) for row in rows],
        "doubt": [round(row["doubt"], 2) for row in rows],
    }
    write_sheet(out, found.documents.take(range(len(rows))), advice, taxonomy)
    log.info("Wrote %d row(s) to %s. Fill in `labels` where `current` is wrong, for `update`", len(rows), out)
