"""The `htc-gym inspect` command."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from htc_gym.cli.reading_options import reading_options
from htc_gym.cli.shared import gather_settings, json_option, taxonomy_options
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

if TYPE_CHECKING:
    from htc_gym.config.settings import TrainConfig
    from htc_gym.corpus import Corpus
    from htc_gym.taxonomy import Taxonomy


@click.command()
@click.argument("data", required=False)
@taxonomy_options
@json_option
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="One setting. May be repeated.")
@reading_options
def inspect(data: str | None, as_json: bool, **arguments: Any) -> None:
    """Show what is read from DATA, or from a taxonomy alone, and what looks wrong with it."""
    from htc_gym.corpus import SPLITS, Corpus
    from htc_gym.envs.render import describe, walk
    from htc_gym.pipeline.health import label_counts, report_health, report_taxonomy_health

    if data is None and not arguments["taxonomy"]:
        raise click.UsageError("give DATA, --taxonomy FILE, or both")
    found = _read_corpus_or_taxonomy(data, arguments)
    tree, counts = (found.taxonomy, label_counts(found)) if isinstance(found, Corpus) else (found, None)
    edges = sum(bool(parent) for parent, _ in tree.edges)
    facts: dict[str, Any] = {
        "labels": len(tree),
        "edges": edges,
        "depth": tree.depth,
        "is_tree": tree.is_tree,
        "descriptions": sum(map(bool, tree.descriptions)),
        "synonyms": sum(map(len, tree.synonyms)),
        "documents": 0,
    }
    if isinstance(found, Corpus) and counts is not None:
        facts |= {
            "documents": len(found),
            "documents_unlabelled": found.unlabelled,
            "splits": {name: len(found.split(name)) for name in SPLITS},
            "labels_per_document": round(float(counts.sum()) / max(len(found), 1), 3),
        } | report_health(found)
    else:
        facts |= {"documents_unlabelled": 0} | report_taxonomy_health(tree)
    if as_json:
        click.echo(json.dumps(facts))
        return
    for depth, label in walk(tree, lambda _: True):
        click.echo("  " * depth + describe(tree, label) + ("" if counts is None else f"  ({counts[label]:,})"))
    click.echo()
    for key, value in facts.items():
        shown = ", ".join(f"{count:,} {name}" for name, count in value.items()) if isinstance(value, dict) else value
        click.echo(f"{key.replace('_', ' ')}: {shown}")


def _read_corpus_or_taxonomy(data: str | None, arguments: dict[str, Any]) -> "Corpus | Taxonomy":
    """Read DATA as a corpus, or as a taxonomy if it holds no documents. Without DATA, read --taxonomy."""
    from htc_gym.config.settings import TrainConfig
    from htc_gym.datasets.loading import load_corpus
    from htc_gym.io.taxonomies import SUFFIXES, as_taxonomy
    from htc_gym.io.text import plain_name
    from htc_gym.utils.validation import validate

    config = validate(TrainConfig, gather_settings(data, None, **arguments))
    if data is None:
        return as_taxonomy(config.taxonomy, config.taxonomy_options())
    path = Path(data)
    shared_flags = {field.name for field in fields(config.taxonomy_options())}
    is_about_documents = any(arguments[key] for key in arguments.keys() - shared_flags)
    if is_about_documents or not path.is_file() or config.data != path.resolve():
        return load_corpus(config)
    if plain_name(path).suffix in SUFFIXES:
        return _as_only_taxonomy(path, config)
    return _read_either(path, config)


def _as_only_taxonomy(path: Path, config: "TrainConfig") -> "Taxonomy":
    from htc_gym.io.taxonomies import read_taxonomy

    return read_taxonomy(path, options=config.model_copy(update={"data": None}).taxonomy_options())


def _read_either(path: Path, config: "TrainConfig") -> "Corpus | Taxonomy":
    """Read a table or a text file, which may hold either. Only the messages of the reading that is kept are shown."""
    from htc_gym.datasets.loading import load_corpus

    found: Corpus | Taxonomy | InputError
    with _held_messages() as messages:
        try:
            found = load_corpus(config)
        except InputError as error:
            found = error
    # A code list also reads as documents, but then each has a label of its own, or all have the same one.
    if isinstance(found, InputError) or not 1 < len(found.taxonomy) <= len(found) / 2:
        with _held_messages() as other_messages, suppress(InputError):
            taxonomy = _as_only_taxonomy(path, config)
            if _is_likelier(taxonomy, found):
                log.info("%s holds a taxonomy and no documents", path)
                found, messages = taxonomy, other_messages
    for message in messages:
        log.handle(message)
    if isinstance(found, InputError):
        raise found
    return found


def _is_likelier(taxonomy: "Taxonomy", as_documents: "Corpus | InputError") -> bool:
    """Almost any lines read as a flat taxonomy, and the labels of documents may be paths, so neither is enough."""
    from htc_gym.io.tables.table import LONGEST_NAME_WORDS, NotDocuments

    if taxonomy.names != taxonomy.labels and not any(" > " in label for label in taxonomy.labels):
        return taxonomy.depth > 1 or "://" in taxonomy.labels[0]
    if isinstance(as_documents, InputError):
        return taxonomy.depth > 1 and isinstance(as_documents, NotDocuments)
    short_names = {name for name in taxonomy.names if len(name.split()) <= LONGEST_NAME_WORDS}
    return taxonomy.depth > 1 and short_names.issuperset(as_documents.train.documents.texts or [""])


@contextmanager
def _held_messages() -> Iterator[list[logging.LogRecord]]:
    """Collect what is logged, and show none of it."""
    records: list[logging.LogRecord] = []

    def hold(record: logging.LogRecord) -> bool:
        records.append(record)
        return False

    log.addFilter(hold)
    try:
        yield records
    finally:
        log.removeFilter(hold)
