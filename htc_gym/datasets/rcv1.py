"""RCV1-v2 (Lewis, Yang, Rose and Li 2004): its tokens, its NewsML articles, or its official vectors."""

import socket
from collections.abc import Iterator
from dataclasses import replace
from http.client import HTTPException
from itertools import islice
from pathlib import Path

import numpy as np
from scipy import sparse

from htc_gym.corpus import SPLITS, Corpus, Documents, Split
from htc_gym.datasets.home import advice, data_home
from htc_gym.datasets.publishers import Item, find, parse_xml, restrict_taxonomy, split_of, text_of, xml_files
from htc_gym.io.documents.corpus_files import taxonomy_file
from htc_gym.io.documents.plain_text import find_qrels, read_qrels, read_tokens
from htc_gym.io.taxonomies import read_taxonomy
from htc_gym.io.text import plain_name
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log, track
from htc_gym.utils.validation import Settings

WHERE = (
    "The RCV1 articles need an agreement with NIST (https://trec.nist.gov/data/reuters/reuters.html), and their "
    "tokens are in the on-line appendices of Lewis et al. 2004. Put the NewsML files, or the LYRL2004 token files "
    "with rcv1-v2.topics.qrels, or a corpus folder's files,"
)
WHERE_THE_TOKENS_ARE = (
    "Word networks and transformers need texts. RCV1's tokens, lyrl2004_tokens_*.dat, are with rcv1-v2.topics.qrels at "
    "http://www.ai.mit.edu/projects/jmlr/papers/volume5/lewis04a/lyrl2004_rcv1v2_README.htm"
)
_TIMEOUT_SECONDS = 5
_LAST_TRAINING_ID = 26_150
# What `fetch_rcv1` keeps in RCV1/: its results, and the archives of a download that has not ended.
_DOWNLOADED = ("sample*.pkl", "topics_names*.pkl", "lyrl2004_vectors_*.dat.gz*", "rcv1v2.topics.qrels.gz*")

Options = Settings


def holds(folder: Path) -> bool:
    if find(folder, "lyrl2004_tokens*"):
        return True
    return any(b"<newsitem" in content for _, content in islice(xml_files(folder), 20))


def read(folder: Path, options: Settings, split_seed: int) -> Corpus:
    """Read the tokens or articles in LYRL2004's chronological split. A qrels file overrides the articles' labels."""
    items = _read_items(folder)
    for item in items:
        if not (item.id.isascii() and item.id.isdigit()):
            raise InputError(f"{folder}: a document's id must be a number, not {item.id[:40]!r}")
    taxonomy = _read_hierarchy(folder, sorted({code for item in items for code in item.labels}))
    items.sort(key=lambda item: int(item.id))
    train_size = sum(int(item.id) <= _LAST_TRAINING_ID for item in items)
    if not train_size:
        raise InputError(f"{folder} has none of the training documents, whose ids go up to {_LAST_TRAINING_ID}")
    test = None
    if train_size < len(items):
        test = split_of(items[train_size:], taxonomy)
    train = split_of(items[:train_size], taxonomy)
    return Corpus.from_splits(taxonomy, train, test=test, split_seed=split_seed)


def _read_items(folder: Path) -> list[Item]:
    qrels = find_qrels(folder)
    codes_by_id = None if qrels is None else read_qrels(qrels)
    token_files = find(folder, "lyrl2004_tokens*.dat*")
    if not token_files:
        return _labelled_articles(folder, codes_by_id)
    if codes_by_id is None:
        raise InputError(f"{folder} has token files, but not their labels: put rcv1-v2.topics.qrels beside them")
    distinct_files = {plain_name(file): file for file in token_files}  # A file may lie beside its own .gz.
    items = []
    for file in distinct_files.values():
        for document in read_tokens(file):
            items.append(Item(document.id, document.text, codes_by_id.get(document.id, [])))
    return items


def _labelled_articles(folder: Path, codes_by_id: dict[str, list[str]] | None) -> list[Item]:
    """One article for each id, without those that have no label."""
    articles = {}
    for article in _articles(folder):
        if codes_by_id is not None:
            article = article._replace(labels=codes_by_id.get(article.id, []))
        if article.labels:
            articles[article.id] = article
    return list(articles.values())


def _articles(folder: Path) -> Iterator[Item]:
    for name, content in track(xml_files(folder), "reading articles"):
        root = parse_xml(name, content)
        if root.tag != "newsitem":
            continue
        text = text_of([*root.findall("headline"), *root.findall("text/p")])
        topics = root.findall("metadata/codes[@class='bip:topics:1.0']/code")
        codes = [topic.attrib["code"] for topic in topics if topic.get("code")]
        yield Item(root.get("itemid", ""), text, codes)


def _read_hierarchy(folder: Path, codes: list[str]) -> Taxonomy:
    """The folder's own taxonomy file, else the published hierarchy, else the tree that the `codes` spell."""
    if not codes:
        raise InputError(f"{folder}: no document has a label")
    own_file = taxonomy_file(folder)
    if own_file is not None:
        return read_taxonomy(own_file)
    published = find(folder, "rcv1.topics.hier.orig*")
    if not published:
        return topic_taxonomy(codes)
    # It lists codes that no document has, which the benchmark leaves out.
    whole = read_taxonomy(published[0])
    positions = [whole.find(code) for code in codes]
    used = {whole.labels[label] for label in whole.lineage[positions].indices}
    return restrict_taxonomy(whole, used)


def download(split_seed: int) -> Corpus:
    """The official tf-idf vectors, through scikit-learn."""
    log.warning(
        "No corpus folder at %s, so using only the official RCV1 vectors. "
        "scikit-learn downloads them once (about 656 MB) into %s. %s",
        data_home() / "rcv1",
        data_home(),
        WHERE_THE_TOKENS_ARE,
    )
    codes, train = _fetch("train")
    _, test = _fetch("test")
    return Corpus.from_splits(topic_taxonomy(codes), train, test=test, split_seed=split_seed)


def in_order_of_codes(corpus: Corpus) -> Corpus:
    """Give the labels the order that the download and the tokens have, whatever a taxonomy's file lists first."""
    listed = corpus.taxonomy
    if listed.labels == sorted(listed.labels):
        return corpus
    taxonomy = listed.with_edges(sorted(listed.edges, key=lambda edge: edge[1]))
    taxonomy.derived = listed.derived
    columns = [listed.index[label] for label in taxonomy.labels]
    splits = {}
    for name in SPLITS:
        split = corpus.split(name)
        splits[name] = Split(split.documents, split.gold[:, columns].sorted_indices())
    return replace(corpus, taxonomy=taxonomy, train=splits["train"], dev=splits["dev"], test=splits["test"])


def is_downloaded(file: Path) -> bool:
    """Whether `download` put it there. Where file names ignore case, scikit-learn's RCV1/ is the user's rcv1/."""
    return any(file.match(pattern) for pattern in _DOWNLOADED)


def topic_taxonomy(codes: list[str]) -> Taxonomy:
    """The tree that the codes spell: C151 is under its longest prefix C15, which is under its letter's CCAT."""

    def parent_of(code: str) -> str | None:
        prefixes = [code[:end] for end in range(len(code) - 1, 1, -1)]
        for candidate in [*prefixes, f"{code[0]}CAT"]:
            if candidate in codes and candidate != code:
                return candidate
        return None

    return Taxonomy((parent_of(code), code) for code in codes)


def _fetch(subset: str) -> tuple[list[str], Split]:
    """The topic codes, and the vectors and labels of "train" or "test"."""
    import sklearn.datasets

    # fetch_rcv1 takes no timeout, and would wait for minutes on a network that drops packets.
    previous = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)
    try:
        bunch = sklearn.datasets.fetch_rcv1(data_home=str(data_home()), subset=subset, n_retries=1)
    except (OSError, HTTPException) as error:
        raise InputError(
            f"RCV1 is not on this machine, and the download failed ({error}). Run this again with a network. "
            + advice("rcv1", WHERE)
        ) from None
    finally:
        socket.setdefaulttimeout(previous)
    codes = [str(code) for code in bunch.target_names]
    ids = [str(name) for name in bunch.sample_id]
    vectors = sparse.csr_array(bunch.data, dtype=np.float32)
    gold = sparse.csr_array(bunch.target, dtype=bool)
    return codes, Split(Documents(ids, vectors=vectors), gold)
