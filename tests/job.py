"""A generated file to deliver: a taxonomy whose names say little, and texts that overlap."""

import numpy as np

from htc_gym import HTCClassifier, Taxonomy

LEAVES = [f"{group}{number}" for group in "abc" for number in range(4)]
JOB = Taxonomy([(leaf[0], leaf) for leaf in LEAVES], {leaf: f"{leaf}word0" for leaf in LEAVES})


def job_file(count, seed=0, clarity=0.45):
    """Return texts and their labels. A word is one of its label's with the probability `clarity`."""
    rng = np.random.default_rng(seed)
    gold = rng.choice(LEAVES, count).tolist()
    texts = []
    for label in gold:
        sources = [label if rng.random() < clarity else rng.choice(LEAVES) for _ in range(6)]
        texts.append(" ".join(f"{source}word{rng.integers(6)}" for source in sources))
    return texts, gold


def started(texts):
    return HTCClassifier(taxonomy=JOB).fit(texts)


def labelled(model, rows, texts, gold, **options):
    return model.update([texts[row] for row in rows], [gold[row] for row in rows], **options)


def after_round(model, count, texts, gold):
    return labelled(model, model.pick(texts, count), texts, gold)


def accuracy(model, texts, gold):
    return np.mean([set(found) == {own[0], own} for found, own in zip(model.predict(texts), gold, strict=True)])


def gold_of(*files):
    """Return each text's labels, as a simulated language model takes them."""
    return {text: [label] for texts, gold in files for text, label in zip(texts, gold, strict=True)}
