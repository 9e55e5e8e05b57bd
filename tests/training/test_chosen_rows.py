"""Updates with the rows that people choose to label, which are never a fair sample."""

import random

import numpy as np
import pytest

from htc_gym import HTCClassifier, Taxonomy
from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.taxonomy import leaves

LABELS = [f"topic{number}" for number in range(40)]
# Texts mention the names of all but the first ten labels, so the model doubts exactly the rows of those.
UNNAMED = LABELS[:10]


def word(*key):
    return "".join(random.Random(repr(key)).choices("abcdefghijklmnopqrstuvwxyz", k=7))


def rows(count, seed):
    rng = random.Random(seed)
    labels = [LABELS[row % len(LABELS)] for row in range(count)]
    texts = []
    for label in labels:
        words = [word(label, rng.randrange(4)), *(word("filler", rng.randrange(60)) for _ in range(3))]
        texts.append(" ".join(words if label in UNNAMED else [word(label), *words]))
    return np.array(texts, object), np.array(labels, object)


def accuracy(model, texts, labels):
    return np.mean([found[-1:] == [label] for found, label in zip(model.predict(texts), labels, strict=True)])


@pytest.mark.slow
@pytest.mark.parametrize("count", [40, 150, 260])
@pytest.mark.parametrize("has_unlabelled", [True, False])
def test_labelling_the_doubted_rows_keeps_what_the_taxonomy_got_right(count, has_unlabelled):
    taxonomy = Taxonomy([("", label) for label in LABELS], {label: word(label) for label in LABELS})
    texts, labels = rows(1200, 0)
    new_texts, new_labels = rows(400, 1)
    is_named = ~np.isin(new_labels, UNNAMED)
    start = HTCClassifier(taxonomy=taxonomy).fit(texts if has_unlabelled else [])
    doubted = np.argsort(start.predict_proba(texts).max(1), kind="stable")[:count]
    model = start.update(texts[doubted], labels[doubted])
    assert accuracy(model, new_texts[is_named], new_labels[is_named]) > 0.95
    assert accuracy(model, new_texts, new_labels) > accuracy(start, new_texts, new_labels) + 0.1


@pytest.mark.slow
def test_the_150_most_doubted_rows_of_clinc150_gain_5_points_on_the_rest(real_data):
    corpus = read_corpus(real_data / "clinc150")
    taxonomy = corpus.taxonomy
    texts = np.array(corpus.test.documents.texts, object)
    gold = corpus.test.gold.indices[corpus.test.gold.indptr[:-1]]
    start = HTCClassifier(taxonomy=taxonomy).fit(texts)
    before = start.predict_proba(texts) * leaves(taxonomy)
    doubted, rest = np.split(np.argsort(before.max(1), kind="stable"), [150])
    model = start.update(texts[doubted], [taxonomy.labels[label] for label in gold[doubted]])
    after = model.predict_proba(texts[rest]) * leaves(taxonomy)
    assert np.mean(after.argmax(1) == gold[rest]) >= np.mean(before[rest].argmax(1) == gold[rest]) + 0.05
