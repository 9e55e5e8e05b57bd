"""The Yelp Open Dataset's businesses, each as its first reviews, prepared as for the HiLAP paper."""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from pydantic import PositiveInt

from htc_gym.corpus import Corpus
from htc_gym.datasets.publishers import Item, find, restrict_taxonomy, train_and_test
from htc_gym.io.documents.separators import known_parts
from htc_gym.io.tables.records import stream_records
from htc_gym.io.taxonomies import read_taxonomy
from htc_gym.taxonomy import Taxonomy, indicator
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log, track
from htc_gym.utils.validation import Settings

WHERE = (
    "The Yelp Open Dataset needs Yelp's terms to be accepted (https://www.yelp.com/dataset). Put its business and "
    "review files, with the categories.json of Yelp's developer site,"
)
_TEST_SHARE = 0.3


class Options(Settings):
    min_businesses: PositiveInt = 100
    min_reviews: PositiveInt = 5
    max_reviews: PositiveInt = 10


def holds(folder: Path) -> bool:
    return bool(find(folder, "*business*.json*"))


def read(folder: Path, options: Options, split_seed: int) -> Corpus:
    businesses, reviews, categories = (find(folder, f"*{name}*.json*") for name in ("business", "review", "categories"))
    if not reviews or not categories:
        raise InputError(f"{folder} has no {'categories' if reviews else 'review'} file. {WHERE} in that folder")
    whole = read_taxonomy(categories[0])
    listed = _categories(businesses[0], whole)
    closed = whole.close(indicator(list(listed.values()), len(whole)))
    kept = {whole.labels[label] for label in np.flatnonzero(closed.sum(axis=0) >= options.min_businesses)}
    if not kept:
        raise InputError(
            f"{folder}: no category has {options.min_businesses} businesses. "
            "Lower data_options.min_businesses for a small sample"
        )
    # A parent has at least its child's businesses, so it is kept whenever that is.
    taxonomy = restrict_taxonomy(whole, kept)

    texts: dict[str, list[str]] = defaultdict(list)
    counts: Counter[str] = Counter()
    for _, review in track(stream_records(reviews[0], "business_id", "text"), "reading reviews"):
        counts[name := str(review["business_id"])] += 1
        if counts[name] <= options.max_reviews and name in listed:
            texts[name].append(str(review["text"]))
    items = []
    for name, row in zip(listed, np.split(closed.indices, closed.indptr[1:-1]), strict=True):
        labels = [whole.labels[label] for label in row if whole.labels[label] in kept]
        if labels and counts[name] >= options.min_reviews:
            items.append(Item(name, "\n".join(texts[name]), labels))
    if not items:
        raise InputError(f"{folder}: no business has {options.min_reviews} reviews. Lower data_options.min_reviews")
    train, test = train_and_test(items, _TEST_SHARE, split_seed, taxonomy)
    return Corpus.from_splits(taxonomy, train, test=test, split_seed=split_seed)


def _categories(path: Path, taxonomy: Taxonomy) -> dict[str, list[int]]:
    """Each business's categories: a list of titles in old releases, and one string of them in new ones."""
    found = {}
    unknown: set[str] = set()
    for _, business in stream_records(path, "business_id", "categories"):
        titles = business["categories"]
        if not isinstance(titles, list):
            titles = known_parts(str(titles), ",", taxonomy.matches)
        found[str(business["business_id"])] = [label for title in titles for label in taxonomy.matches(str(title))]
        unknown.update(str(title) for title in titles if not taxonomy.matches(str(title)))
    if unknown:
        log.warning("%d categories are not in the hierarchy, and are left out: %r is one", len(unknown), min(unknown))
    return found
