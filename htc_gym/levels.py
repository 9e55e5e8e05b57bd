"""The setting `level`: cutting a taxonomy off below a level, and moving a corpus's labels up to it."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy import sparse

from htc_gym.corpus import SPLITS, Corpus, Split
from htc_gym.taxonomy import Taxonomy, marked, other_names
from htc_gym.utils.errors import InputError


def taxonomy_at_level(taxonomy: Taxonomy, level: int | None) -> Taxonomy:
    """Return the taxonomy down to `level`, or the same object if it goes no deeper.

    The name and synonyms of each deeper label become synonyms of its nearest remaining ancestors. Documents may still
    name such a label, and then get those ancestors.
    """
    if level is None or taxonomy.depth <= level:
        return taxonomy
    edges = [(parent, child) for parent, child in taxonomy.edges if taxonomy.levels[taxonomy.index[child]] <= level]
    cut = taxonomy.with_edges(edges)
    cut.derived = taxonomy.derived
    moved = _moved_up(taxonomy, cut)

    aliases = defaultdict(list)
    for alias, label_id in taxonomy.aliases.items():
        aliases[label_id].append(alias)
    synonyms = [list(own) for own in cut.synonyms]
    for label in np.flatnonzero(taxonomy.levels > level).tolist():
        label_id = taxonomy.labels[label]
        name = taxonomy.names[label]
        ancestors = marked(moved, label)
        for ancestor in ancestors:
            synonyms[ancestor] += [name, *taxonomy.synonyms[label]]
        spellings = [label_id, *aliases[label_id]]
        if taxonomy.matches(name) == [label]:
            spellings.append(name)
        cut.deeper |= {spelling: [cut.labels[ancestor] for ancestor in ancestors] for spelling in spellings}
    cut.synonyms = [other_names(others, name) for name, others in zip(cut.names, synonyms, strict=True)]
    return cut


def corpus_at_level(corpus: Corpus, level: int | None) -> Corpus:
    """Return the corpus with its taxonomy and its gold cut off below `level`."""
    taxonomy = corpus.taxonomy
    if level is not None and level > taxonomy.depth:
        raise InputError(
            f"level={level}, but the taxonomy has only {taxonomy.depth} level(s). The top one is 1, and a level is "
            "a step down the hierarchy, which need not be a digit of the code"
        )
    cut = taxonomy_at_level(taxonomy, level)
    if cut is taxonomy:
        return corpus
    moved = _moved_up(taxonomy, cut)
    splits = []
    for name in SPLITS:
        split = corpus.split(name)
        gold = split.gold @ moved
        gold.sort_indices()
        splits.append(Split(split.documents, gold))
    train, dev, test = splits
    return replace(corpus, taxonomy=cut, train=train, dev=dev, test=test)


def _moved_up(taxonomy: Taxonomy, cut: Taxonomy) -> sparse.csr_array:
    """Return bool `(L, labels of cut)`: each label itself if it remains, and else its nearest remaining ancestors."""
    remaining = [taxonomy.index[label] for label in cut.labels]
    return cut.deepest(taxonomy.lineage[:, remaining])
