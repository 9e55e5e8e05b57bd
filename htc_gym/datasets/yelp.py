"""The Yelp Open Dataset's businesses, each as its first reviews, prepared as for the HiLAP paper."""

from collections import Counter, defaultdict
from collections.abc import Container
from pathlib import Path

import numpy as np
from pydantic import PositiveInt

from htc_gym.corpus import Corpus
from htc_gym.datasets.publishers import Item, find, restrict_taxonomy, train_and_test
from htc_gym.io.documents.label_cells import known_parts
from htc_gym.io.tables.records import stream_records
from htc_gym.io.taxonomies import read_taxonomy
from htc_gym.taxonomy import Taxonomy, indicator, marked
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
    business_files = find(folder, "*business*.json*")
    review_files = find(folder, "*review*.json*")
    category_files = find(folder, "*categories*.json*")
    if not review_files or not category_files:
        missing = "categories" if review_files else "review"
        raise InputError(f"{folder} has no {missing} file. {WHERE} in that folder")

    whole = read_taxonomy(category_files[0])
    businesses = _read_categories(business_files[0], whole)
    gold = whole.close(indicator(list(businesses.values()), len(whole)))
    kept = {whole.labels[label] for label in np.flatnonzero(gold.sum(axis=0) >= options.min_businesses)}
    if not kept:
        raise InputError(
            f"{folder}: no category has {options.min_businesses} businesses. "
            "Lower data_options.min_businesses for a small sample"
        )
    # A parent has at least its child's businesses, so it is kept whenever that is.
    taxonomy = restrict_taxonomy(whole, kept)

    texts = _read_texts(review_files[0], businesses, options)
    items = []
    for row, business in enumerate(businesses):
        labels = [whole.labels[label] for label in marked(gold, row) if whole.labels[label] in kept]
        if labels and business in texts:
            items.append(Item(business, texts[business], labels))
    if not items:
        raise InputError(f"{folder}: no business has {options.min_reviews} reviews. Lower data_options.min_reviews")
    train, test = train_and_test(items, _TEST_SHARE, split_seed, taxonomy)
    return Corpus.from_splits(taxonomy, train, test=test, split_seed=split_seed)


def _read_texts(path: Path, businesses: Container[str], options: Options) -> dict[str, str]:
    """The first reviews, joined, of each of the `businesses` that has enough."""
    reviews: dict[str, list[str]] = defaultdict(list)
    counts: Counter[str] = Counter()
    for _, review in track(stream_records(path, "business_id", "text"), "reading reviews"):
        business = str(review["business_id"])
        counts[business] += 1
        if counts[business] <= options.max_reviews and business in businesses:
            reviews[business].append(str(review["text"]))
    texts = {}
    for business in list(reviews):
        first_reviews = reviews.pop(business)  # So that the texts are never held twice
        if counts[business] >= options.min_reviews:
            texts[business] = "\n".join(first_reviews)
    return texts


def _read_categories(path: Path, taxonomy: Taxonomy) -> dict[str, list[int]]:
    """Each business's categories, which are a list of titles in old releases, and one string of them in new ones."""
    categories = {}
    unknown: set[str] = set()
    for _, business in stream_records(path, "business_id", "categories"):
        titles = business["categories"]
        if not isinstance(titles, list):
            titles = known_parts(str(titles), ",", taxonomy.matches)
        labels = []
        for title in map(str, titles):
            matches = taxonomy.matches(title)
            if not matches:
                unknown.add(title)
            labels += matches
        categories[str(business["business_id"])] = labels
    if unknown:
        log.warning("%d categories are not in the hierarchy, and are left out: %r is one", len(unknown), min(unknown))
    return categories
