"""The New York Times Annotated Corpus (Sandhaus 2008) from its NITF files, prepared as for the HiLAP paper."""

import heapq
from collections import Counter
from itertools import islice
from pathlib import Path, PurePath
from xml.etree.ElementTree import Element

from pydantic import NonNegativeInt, PositiveInt

from htc_gym.corpus import Corpus
from htc_gym.datasets.publishers import Item, parse_xml, shuffle_key, text_of, train_and_test, xml_files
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
    taxonomy = _taxonomy_of(kept)
    labelled = []
    for item in items:
        labels = [label for label in item.labels if label in kept]
        if labels:
            labelled.append(item._replace(labels=labels))
    train, test = train_and_test(labelled, _TEST_SHARE, split_seed, taxonomy)
    return Corpus.from_splits(taxonomy, train, test=test, split_seed=split_seed)


def _taxonomy_of(labels: set[str]) -> Taxonomy:
    """The tree of labels such as `Top/News/World`, each of which is named by its last step."""
    edges = []
    names = {}
    for label in sorted(labels):
        parent, _, name = label.rpartition("/")
        if parent not in labels:
            parent = ""
        edges.append((parent, label))
        names[label] = name
    return Taxonomy(edges, names)


def _sample(folder: Path, options: Options) -> list[Item]:
    """A fixed random sample of the articles that have a text and a label. Those outside it are mostly not parsed."""
    heap: list[tuple[bytes, Item]] = []  # The articles with the highest keys so far, with the lowest of them first
    seen = set()
    for name, content in track(xml_files(folder), "reading articles"):
        article_id = PurePath(name).stem
        key = shuffle_key(article_id, "sample")
        is_full = len(heap) == options.documents
        if article_id in seen or (is_full and key <= heap[0][0]):
            continue
        seen.add(article_id)  # A folder may hold an archive beside its unpacked files.
        root = parse_xml(name, content)
        item = Item(article_id, _full_text(root), _labels(root, options))
        if not item.labels or not item.text:
            continue
        heapq.heappush(heap, (key, item))
        if is_full:
            heapq.heappop(heap)
    return [item for _, item in heap]


def _full_text(article: Element) -> str:
    """The article's paragraphs. A block that has none counts as one."""
    paragraphs = []
    for block in article.findall("body/body.content/block[@class='full_text']"):
        paragraphs += block.findall("p") or [block]
    return text_of(paragraphs)


def _labels(article: Element, options: Options) -> list[str]:
    labels = set()
    for path in article.findall("head/docdata/identified-content/classifier[@type='taxonomic_classifier']"):
        labels.update(_lineage(path.text or "", options))
    return sorted(labels)


def _lineage(path: str, options: Options) -> list[str]:
    """`Top/News/World` and the labels above it. `Top` is the root, together with any levels that are skipped."""
    steps = [step for step in map(clean_label, path.split("/")) if step]
    root_steps = options.skip_levels
    if steps[:1] == ["Top"]:
        root_steps += 1
    most_steps = min(len(steps), root_steps + options.depth)
    return ["/".join(steps[:end]) for end in range(root_steps + 1, most_steps + 1)]
