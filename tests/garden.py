"""A small taxonomy whose labels say what they are for, and texts that only its descriptions and synonyms can file."""

import random

from htc_gym import Taxonomy

NAMES = {"T": "Tools", "P": "Plants", "t1": "Spades", "t2": "Hoses", "p1": "Roses", "p2": "Herbs", "p3": "Trees"}
EDGES = [("", "T"), ("", "P"), ("T", "t1"), ("T", "t2"), ("P", "p1"), ("P", "p2"), ("P", "p3")]
DESCRIPTIONS = {"t1": "For digging soil", "t2": "For watering a lawn", "p1": "Thorny shrubs with scented flowers"}
SYNONYMS = {"p2": ["basil", "thyme"], "p3": ["oak", "birch"]}
# The first words of each are in the taxonomy. Only documents can teach the others.
WORDS = {
    "t1": ["digging", "spades", "shaft", "trench"],
    "t2": ["watering", "hoses", "nozzle", "reel"],
    "p1": ["thorny", "roses", "petal", "bouquet"],
    "p2": ["basil", "thyme", "pesto", "sprig"],
    "p3": ["oak", "birch", "acorn", "trunk"],
}
GARDEN = Taxonomy(EDGES, NAMES, None, DESCRIPTIONS, SYNONYMS)


def garden_texts(count, seed=0, labels=tuple(WORDS)):
    """Return texts, and the one label of each."""
    rng = random.Random(seed)
    chosen = [labels[row % len(labels)] for row in range(count)]
    texts = [f"{' '.join(rng.sample(WORDS[label], 3))} lot {seed}x{row}" for row, label in enumerate(chosen)]
    return texts, [[label] for label in chosen]


def write_taxonomy(path, taxonomy=GARDEN):
    lines = ["parent\tchild\tname\tdescription\tsynonyms"]
    for parent, child in taxonomy.edges:
        at = taxonomy.index[child]
        cells = [parent, child, taxonomy.names[at], taxonomy.descriptions[at], "|".join(taxonomy.synonyms[at])]
        lines.append("\t".join(cells))
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def deepest(predictions):
    return [[label for label in labels if label.islower()] for labels in predictions]
