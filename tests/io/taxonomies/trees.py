"""Short ways to state a taxonomy's file and its expected tree."""

import pytest

from htc_gym.datasets.loading import CorpusConfig
from htc_gym.io.detect.readings import Ambiguous
from htc_gym.io.taxonomies import read_taxonomy
from htc_gym.io.taxonomies.options import TaxonomyOptions
from tests.io.samples import save


def read(folder, name, content, **settings):
    return read_taxonomy(save(folder, name, content), options=CorpusConfig(**settings).taxonomy_options())


def offered_shapes(*paths):
    """The tree that each reading on offer gives, for files that must be refused. Every one of them must work."""
    with pytest.raises(Ambiguous) as refusal:
        read_taxonomy(*paths)
    shapes = []
    for reading in refusal.value.readings[:10]:
        try:
            shapes.append(shape(read_taxonomy(*paths, options=TaxonomyOptions(flags=tuple(reading.flags)))))
        except ValueError as error:
            pytest.fail(f"{reading.flags} was offered, but: {error}")
    return shapes


def shape(taxonomy):
    """The names as `Shoes(Boots, Sandals), Bags`. A label with several parents comes under each."""

    def below(parent):
        children = [child for above, child in taxonomy.edges if above == parent]
        names = [taxonomy.names[taxonomy.index[child]] for child in children]
        return ", ".join(
            f"{name}({rest})" if (rest := below(child)) else name for name, child in zip(names, children, strict=True)
        )

    return below("")


def details(taxonomy, label):
    position = taxonomy.find(label)
    return taxonomy.descriptions[position], taxonomy.synonyms[position]


def warnings_in(caplog):
    return "\n".join(record.getMessage() for record in caplog.records if record.levelname == "WARNING")
