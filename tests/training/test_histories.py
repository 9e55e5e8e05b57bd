"""Random histories of fit, update, save, load and predict, with odd rows among them."""

import tempfile

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from sklearn.base import clone

from htc_gym import HTCClassifier, load
from tests.garden import GARDEN, WORDS, deepest, garden_texts
from tests.helpers import with_ancestors

PROBES, TRUTH = garden_texts(50, seed=999)
# The taxonomy alone files nearly all of the probes. A collapse would lose a whole label, which is a fifth of them.
LEAST_ACCURACY = 0.85
LEAVES = st.sampled_from(sorted(WORDS))
ODD_LABELS = st.sampled_from([[], ["t1", "p2"], ["p1", "p3"], ["T"]])


class History(RuleBasedStateMachine):
    @initialize(count=st.sampled_from([0, 5, 40, 180, 290]))
    def fit(self, count):
        texts, labels = garden_texts(count)
        self.model = HTCClassifier(taxonomy=GARDEN).fit(texts, labels or None)
        self.batches = 0
        self.odd = []
        self.given = {}  # All the labels of a text, with their ancestors
        self.answered = {}  # The last answer about a text

    def new_rows(self, count, labels=tuple(WORDS)):
        self.batches += 1
        return garden_texts(count, self.batches, labels)

    def update(self, texts, labels):
        self.model = self.model.update(texts, labels)
        for text, row in zip(texts, labels, strict=True):
            if text:
                self.given[text] = with_ancestors(GARDEN, row)
                self.answered.pop(text, None)

    @rule(count=st.sampled_from([1, 8, 30, 120]), labels=st.lists(LEAVES, min_size=1, unique=True))
    def label_rows_of_some_labels(self, count, labels):
        self.update(*self.new_rows(count, labels))

    def odd_text(self, about):
        """It has one word of a label's own. What is said of it need not be true, and so may mislead."""
        self.batches += 1
        self.odd.append(f"{WORDS[about][0]} sundries oddment{self.batches}")
        return self.odd[-1]

    @rule(about=LEAVES, labels=ODD_LABELS)
    def label_an_odd_row(self, about, labels):
        self.update([self.odd_text(about)], [labels])

    @rule(label=LEAVES)
    def label_a_blank_row_beside_a_real_one(self, label):
        texts, labels = self.new_rows(1, [label])
        self.update(["", *texts], labels * 2)

    @precondition(lambda self: self.odd)
    @rule(data=st.data(), label=LEAVES)
    def change_ones_mind(self, data, label):
        self.update([data.draw(st.sampled_from(self.odd))], [[label]])

    @rule(data=st.data(), about=LEAVES, label=st.sampled_from(GARDEN.labels), reply=st.booleans())
    def answer_a_question(self, data, about, label, reply):
        self.odd_text(about)
        text = data.draw(st.sampled_from(self.odd))
        self.model = self.model.update([text], answers=[{label: reply}])
        self.given.pop(text, None)
        self.answered[text] = label, reply

    @precondition(lambda self: self.batches)
    @rule()
    def train_again(self):
        self.model = self.model.update(retrain=True)

    @rule()
    def fit_a_clone(self):
        self.model = clone(self.model).fit(*self.new_rows(40))
        self.given.clear()
        self.answered.clear()

    @rule()
    def save_and_load(self):
        texts = [*PROBES, *self.given, *self.answered]
        with tempfile.TemporaryDirectory() as folder:
            self.model.save(folder)
            loaded = load(folder)
        assert loaded.predict(texts) == self.model.predict(texts)
        assert np.allclose(loaded.predict_proba(texts), self.model.predict_proba(texts), atol=2e-4)
        self.model = loaded

    @invariant()
    def accuracy_holds(self):
        found = deepest(self.model.predict(PROBES))
        assert np.mean([ours == theirs for ours, theirs in zip(found, TRUTH, strict=True)]) >= LEAST_ACCURACY

    @invariant()
    def the_latest_answer_stands(self):
        blank, *found = self.model.predict(["", *self.given, *self.answered])
        assert blank == []
        assert [set(labels) for labels in found[: len(self.given)]] == list(self.given.values())
        for labels, (label, reply) in zip(found[len(self.given) :], self.answered.values(), strict=True):
            assert (label in labels) == reply


TestHistory = pytest.mark.slow(History.TestCase)
TestHistory.settings = settings(max_examples=15, stateful_step_count=10)
