"""`htc-gym inspect`."""

import json
from pathlib import Path
from typing import Any

import click

from htc_gym.cli.shared import json_option, taxonomy_option


@click.command()
@click.argument("data", required=False)
@taxonomy_option
@json_option
def inspect(data: str | None, taxonomy: Path | None, as_json: bool) -> None:
    """Describe DATA, or a taxonomy alone."""
    import numpy as np

    from htc_gym.corpus import SPLITS
    from htc_gym.datasets.loading import load_corpus
    from htc_gym.envs.definitions import settings_for
    from htc_gym.envs.render import describe, walk
    from htc_gym.formats.taxonomy_tsv import read_taxonomy
    from htc_gym.runs.config import TrainConfig
    from htc_gym.settings import validate

    if data is not None:
        corpus = load_corpus(validate(TrainConfig, settings_for(data) | ({"taxonomy": taxonomy} if taxonomy else {})))
        tree, sizes = corpus.taxonomy, {name: len(corpus.split(name)) for name in SPLITS}
        counts = np.sum([tree.close(corpus.split(name).gold).sum(axis=0) for name in SPLITS], axis=0)
        about = {
            "documents": len(corpus),
            "splits": sizes,
            "labels_per_document": round(float(counts.sum()) / len(corpus), 3),
            "labels_without_documents": int((counts == 0).sum()),
        }
    elif taxonomy is not None:
        tree, counts, about = read_taxonomy(taxonomy), None, {"documents": 0}
    else:
        raise click.UsageError("give DATA, --taxonomy FILE, or both")

    edges = sum(bool(parent) for parent, _ in tree.edges)
    facts: dict[str, Any] = {"labels": len(tree), "edges": edges, "depth": tree.depth, "is_tree": tree.is_tree} | about
    if as_json:
        click.echo(json.dumps(facts))
        return
    for depth, label in walk(tree, lambda _: True):
        click.echo("  " * depth + describe(tree, label) + ("" if counts is None else f"  ({counts[label]:,})"))
    click.echo()
    for key, value in facts.items():
        shown = ", ".join(f"{count:,} {name}" for name, count in value.items()) if isinstance(value, dict) else value
        click.echo(f"{key.replace('_', ' ')}: {shown}")
