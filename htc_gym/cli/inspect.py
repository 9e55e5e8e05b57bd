"""The commands that only look: `inspect` for data, and `cache` for encoded documents."""

import json
import shutil
from typing import TYPE_CHECKING, Any

import click

from htc_gym.cli.options import gather_settings, json_option, reading_options, taxonomy_options
from htc_gym.utils.progress import log, printable

if TYPE_CHECKING:
    from htc_gym.corpus import Corpus
    from htc_gym.taxonomy import Taxonomy


@click.command()
@click.argument("data", required=False)
@taxonomy_options
@json_option
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="One setting. May be repeated.")
@reading_options
def inspect(data: str | None, as_json: bool, **arguments: Any) -> None:
    """Show what `train` reads from DATA, or what --taxonomy alone holds, and what looks wrong with it."""
    from htc_gym.config.settings import TrainConfig
    from htc_gym.datasets.loading import load_corpus
    from htc_gym.envs.render import describe, walk
    from htc_gym.io.taxonomies import as_taxonomy
    from htc_gym.training.health import label_counts, report_taxonomy_health
    from htc_gym.utils.validation import validate

    if data is None and not arguments["taxonomy"]:
        raise click.UsageError("give DATA, --taxonomy FILE, or both")
    config = validate(TrainConfig, gather_settings(data, None, **arguments))
    if data is None:
        taxonomy = as_taxonomy(config.taxonomy, config.taxonomy_options())
        counts = None
        of_documents = {"documents": 0, "documents_unlabelled": 0} | report_taxonomy_health(taxonomy)
    else:
        corpus = load_corpus(config)
        taxonomy = corpus.taxonomy
        counts = label_counts(corpus)
        of_documents = _corpus_facts(corpus, int(counts.sum()))
    facts = _taxonomy_facts(taxonomy) | of_documents
    if as_json:
        click.echo(json.dumps(facts))
        return

    for depth, label in walk(taxonomy, lambda _: True):
        count = "" if counts is None else f"  ({counts[label]:,})"
        click.echo("  " * depth + describe(taxonomy, label) + count)
    click.echo()
    for key, value in facts.items():
        if isinstance(value, dict):
            value = ", ".join(f"{size:,} {name}" for name, size in value.items())
        click.echo(f"{key.replace('_', ' ')}: {value}")


def _taxonomy_facts(taxonomy: "Taxonomy") -> dict[str, Any]:
    return {
        "labels": len(taxonomy),
        "edges": sum(bool(parent) for parent, _ in taxonomy.edges),
        "depth": taxonomy.depth,
        "is_tree": taxonomy.is_tree,
        "descriptions": sum(map(bool, taxonomy.descriptions)),
        "synonyms": sum(map(len, taxonomy.synonyms)),
    }


def _corpus_facts(corpus: "Corpus", label_total: int) -> dict[str, Any]:
    from htc_gym.corpus import SPLITS
    from htc_gym.training.health import report_health

    sizes = {
        "documents": len(corpus),
        "documents_unlabelled": corpus.unlabelled,
        "splits": {name: len(corpus.split(name)) for name in SPLITS},
        "labels_per_document": round(label_total / max(len(corpus), 1), 3),
    }
    return sizes | report_health(corpus)


@click.command()
@click.option("--clear", is_flag=True, help="Delete every entry. Runs, data sets and pretrained models stay.")
@json_option
def cache(clear: bool, as_json: bool) -> None:
    """Show where encoded documents are cached, and how much room they take."""
    from htc_gym.encoders.cache import cache_entries, cache_folder

    if clear:
        deleted = cache_entries()
        for entry in deleted:
            shutil.rmtree(entry)
        log.info("Deleted %s", _describe_cache(len(deleted), sum(deleted.values())))
    sizes = cache_entries().values()
    if as_json:
        click.echo(json.dumps({"folder": str(cache_folder()), "entries": len(sizes), "bytes": sum(sizes)}))
    else:
        click.echo(printable(f"{cache_folder()}: {_describe_cache(len(sizes), sum(sizes))}"))


def _describe_cache(entries: int, size: int) -> str:
    noun = "entry" if entries == 1 else "entries"
    return f"{entries:,} {noun}, {size / 1e6:,.1f} MB"
