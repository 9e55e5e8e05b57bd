"""The `htc-gym inspect` command."""

import json
from typing import Any

import click

from htc_gym.cli.reading_options import reading_options
from htc_gym.cli.shared import gather_settings, json_option, taxonomy_options


@click.command()
@click.argument("data", required=False)
@taxonomy_options
@json_option
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="One setting. May be repeated.")
@reading_options
def inspect(data: str | None, as_json: bool, **arguments: Any) -> None:
    """Show what `train` reads from DATA, or what --taxonomy alone holds, and what looks wrong with it."""
    from htc_gym.config.settings import TrainConfig
    from htc_gym.corpus import SPLITS
    from htc_gym.datasets.loading import load_corpus
    from htc_gym.envs.render import describe, walk
    from htc_gym.io.taxonomies import as_taxonomy
    from htc_gym.training.health import label_counts, report_health, report_taxonomy_health
    from htc_gym.utils.validation import validate

    if data is None and not arguments["taxonomy"]:
        raise click.UsageError("give DATA, --taxonomy FILE, or both")
    config = validate(TrainConfig, gather_settings(data, None, **arguments))
    corpus = None if data is None else load_corpus(config)
    tree = as_taxonomy(config.taxonomy, config.taxonomy_options()) if corpus is None else corpus.taxonomy
    counts = None if corpus is None else label_counts(corpus)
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
    if corpus is not None and counts is not None:
        facts |= {
            "documents": len(corpus),
            "documents_unlabelled": corpus.unlabelled,
            "splits": {name: len(corpus.split(name)) for name in SPLITS},
            "labels_per_document": round(float(counts.sum()) / max(len(corpus), 1), 3),
        } | report_health(corpus)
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
