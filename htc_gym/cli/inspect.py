"""The `htc-gym inspect` command."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from htc_gym.cli.reading_options import reading_options
from htc_gym.cli.shared import gather_settings, json_option, taxonomy_option
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

if TYPE_CHECKING:
    from htc_gym.corpus import Corpus
    from htc_gym.taxonomy import Taxonomy


@click.command()
@click.argument("data", required=False)
@taxonomy_option
@json_option
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="One setting. May be repeated.")
@reading_options
def inspect(data: str | None, as_json: bool, **arguments: Any) -> None:
    """Show what is read from DATA, or from a taxonomy alone, and what looks wrong with it."""
    from htc_gym.corpus import SPLITS, Corpus
    from htc_gym.envs.render import describe, walk
    from htc_gym.formats.taxonomies import read_taxonomy
    from htc_gym.pipeline.health import label_counts, report_health

    if data is None and arguments["taxonomy"] is None:
        raise click.UsageError("give DATA, --taxonomy FILE, or both")
    found = read_taxonomy(arguments["taxonomy"]) if data is None else _read_corpus_or_taxonomy(data, arguments)
    tree, counts = (found.taxonomy, label_counts(found)) if isinstance(found, Corpus) else (found, None)
    edges = sum(bool(parent) for parent, _ in tree.edges)
    facts: dict[str, Any] = {
        "labels": len(tree),
        "edges": edges,
        "depth": tree.depth,
        "is_tree": tree.is_tree,
        "documents": 0,
    }
    if isinstance(found, Corpus) and counts is not None:
        facts |= {
            "documents": len(found),
            "splits": {name: len(found.split(name)) for name in SPLITS},
            "labels_per_document": round(float(counts.sum()) / len(found), 3),
        } | report_health(found)
    if as_json:
        click.echo(json.dumps(facts))
        return
    for depth, label in walk(tree, lambda _: True):
        click.echo("  " * depth + describe(tree, label) + ("" if counts is None else f"  ({counts[label]:,})"))
    click.echo()
    for key, value in facts.items():
        shown = ", ".join(f"{count:,} {name}" for name, count in value.items()) if isinstance(value, dict) else value
        click.echo(f"{key.replace('_', ' ')}: {shown}")


def _read_corpus_or_taxonomy(data: str, arguments: dict[str, Any]) -> "Corpus | Taxonomy":
    """Read DATA as a corpus, or as a taxonomy if it is a file that holds no documents."""
    from htc_gym.config.settings import TrainConfig
    from htc_gym.datasets.loading import load_corpus
    from htc_gym.formats.table import NotDocuments
    from htc_gym.formats.taxonomies import SUFFIXES, read_taxonomy
    from htc_gym.formats.text import plain_name
    from htc_gym.utils.validation import validate

    path, may_be_taxonomy = Path(data), Path(data).is_file() and not any(arguments.values())
    if may_be_taxonomy and plain_name(path).suffix in SUFFIXES:
        return read_taxonomy(path)
    try:
        return load_corpus(validate(TrainConfig, gather_settings(data, None, **arguments)))
    except NotDocuments:
        # Almost any list of lines reads as a flat taxonomy, so only a deeper one shows that the file is one.
        with suppress(InputError):
            if may_be_taxonomy and (taxonomy := read_taxonomy(path)).depth > 1:
                log.info("%s holds a taxonomy and no documents", path)
                return taxonomy
        raise
