"""The New York Times Annotated Corpus (Sandhaus 2008) from its NITF files, prepared as for the HiLAP paper."""

import heapq
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePath

from pydantic import NonNegativeInt, PositiveInt

from htc_gym.corpus import Corpus
from htc_gym.datasets.publishers import Item, draw, parse_xml, text_of, train_and_test, xml_files
from htc_gym.taxonomy import Taxonomy, clean_label
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import track
from htc_gym.utils.validation import Settings

WHERE = (
    "The New York Times Annotated Corpus needs a licence from the Linguistic Data Consortium "
    "(https://catalog.ldc.upenn.edu/LDC2008T19). Put its NITF files, or the .tgz archives of them,"
)
_TEST_SHARE = 10_828 / 36_107


class Options(Settings):
    documents: PositiveInt = 36_107
    depth: PositiveInt = 3
    skip_levels: NonNegativeInt = 0  # Levels below `Top` that are no labels, and that `depth` does not count
    min_documents: PositiveInt = 40


def holds(folder: Path) -> bool:
    return any(b"<nitf" in content for _, content in islice(xml_files(folder), 20))


def read(folder: Path, options: Options, split_seed: int) -> Corpus:
    items = _sample(folder, options)
    counts = Counter(label for item in items for label in item.labels)
    kept = {label for label, count in counts.items() if count >= options.min_documents}
    if not kept:
        raise InputError(
            f"{folder}: no label has {options.min_documents} of the {len(items)} articles. "
            "Lower data_options.min_documents for a small sample"
        )
    edges = [(parent if (parent := label.rpartition("/")[0]) in kept else "", label) for label in sorted(kept)]
    taxonomy = Taxonomy(edges, {label: label.rpartition("/")[2] for label in kept})
    items = [
        item._replace(labels=labels) for item in items if (labels := [name for name in item.labels if name in kept])
    ]
    train, test = train_and_test(items, _TEST_SHARE, split_seed, taxonomy)
    return Corpus.from_splits(taxonomy, train, test=test, split_seed=split_seed)


def _sample(folder: Path, options: Options) -> list[Item]:
    """A fixed random sample of the articles that have a text and a label. Those outside it are mostly not parsed."""
    best: list[tuple[bytes, Item]] = []
    seen = set()
    for name, content in track(xml_files(folder), "reading articles"):
        rank = draw(stem := PurePath(name).stem, "sample")
        if stem in seen or (len(best) == options.documents and rank <= best[0][0]):
            continue
        seen.add(stem)  # A folder may hold an archive beside its unpacked files.
        root = parse_xml(name, content)
        paths = root.findall("head/docdata/identified-content/classifier[@type='taxonomic_classifier']")
        labels = sorted({label for path in paths for label in _lineage(path.text or "", options)})
        blocks = root.findall("body/body.content/block[@class='full_text']")
        if labels and (text := text_of([part for block in blocks for part in block.findall("p") or [block]])):
            (heapq.heappush if len(best) < options.documents else heapq.heappushpop)(
                best, (rank, Item(stem, text, labels))
            )
    return [item for _, item in best]


def _lineage(path: str, options: Options) -> Iterator[str]:
    """`Top/News/World` and the labels above it. `Top` is the root, together with any levels that are skipped."""
    steps = [step for step in map(clean_label, path.split("/")) if step]
    start = (steps[:1] == ["Top"]) + options.skip_levels
    return ("/".join(steps[:end]) for end in range(start + 1, min(len(steps), start + options.depth) + 1))
