"""Which texts say too little to be filed unchecked."""

import random
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import htc_gym
from htc_gym.corpus import Documents
from htc_gym.encoders.tokens import tokenize
from htc_gym.evidence import TermSpace
from htc_gym.model.model import Model
from htc_gym.model.options import PredictOptions
from htc_gym.model.scope import are_empty
from tests.helpers import succeed, texts

SUBJECTS = {
    "Eye": "retina cornea eyelid pupil cataract glaucoma",
    "Heart": "aorta ventricle valve murmur pulse artery",
    "Skin": "blister eczema freckle wrinkle scar pigment",
}
FILLER = "the of a in and with is that abnormal mild severe chronic present often early onset patient finding"
# Each of these happens to be in a few documents of one label.
ASIDES = {"Eye": ["see", "none", "march"], "Heart": ["above", "19.99", "dollars"], "Skin": ["unknown", "2021", "n/a"]}
JUNK = [
    *["unknown", "none", "N/A", "see above", "see the above", "as above"],
    *["2021", "2021-03-19", "3 March 2021", "$19.99", "19 dollars"],
    *["the", "of the", "that is in the", "and with that, in the"],
]
SHORT = ["retina", "cornea cataract", "aorta valve", "severe murmur", "eczema", "mild blister", "severe blister 2"]


def corpus(labels):
    rng = random.Random(0)
    found = []
    for number, label in enumerate(labels):
        words = rng.sample(SUBJECTS[label].split(), 2) + rng.sample(FILLER.split(), 10)
        if number % 17 == 0:
            words.append(rng.choice(ASIDES[label]))
        rng.shuffle(words)
        found.append(" ".join(words))
    return found


def filed(model, given, precision=0.9):
    found = model.predict(texts(given), PredictOptions(precision=precision))
    return [text for text, row in zip(given, found, strict=True) if not row["review"]]


LABELS = [*SUBJECTS] * 150


@pytest.fixture(scope="module")
def model():
    return htc_gym.HTCClassifier(device="cpu", settings={"rl_epochs": 0}).fit(corpus(LABELS), LABELS)._model


def test_junk_goes_to_review_and_short_texts_are_filed(model):
    assert filed(model, JUNK + SHORT) == SHORT


def test_a_stop_word_is_no_evidence_for_a_label_that_most_documents_have():
    labels = (["Eye"] * 9 + ["Heart"]) * 45
    model = htc_gym.HTCClassifier(agent="svm").fit(corpus(labels), labels)._model
    assert filed(model, [*JUNK, "aorta valve", "retina cornea pupil"]) == ["aorta valve", "retina cornea pupil"]


def test_a_number_is_filed_where_people_have_labelled_that_very_number():
    model = htc_gym.HTCClassifier(agent="svm").fit([*corpus(LABELS), "4711", "4711 "], [*LABELS, "Eye", "Eye"])._model
    assert "4711" in model.training_corpus.train.documents.texts
    assert filed(model, ["4711", "2021"]) == ["4711"]


def test_a_run_with_a_vocabulary_alone_still_tells_junk(model):
    bare = replace(model)
    vars(bare)["term_space"] = TermSpace(TermSpace.of(model.agent.encoder).featurizer)
    ordinary = corpus(LABELS[:6])
    assert filed(bare, [*JUNK, "qqqqqqqq zzzzzzzzz", *ordinary]) == ordinary


def test_a_bag_of_words_that_keeps_no_documents_knows_its_vocabulary():
    model = htc_gym.HTCClassifier(agent="svm", settings={"keep_documents": False}).fit(corpus(LABELS), LABELS)
    (found,) = model.predict_details(["qqqqqqqq zzzzzzzzz"], precision=0.9)
    assert (found["labels"], found["review_reason"]) == ([], "unfamiliar")
    ordinary = corpus(LABELS[:6])
    assert filed(model._model, [*JUNK, *ordinary]) == ordinary


@pytest.mark.slow
def test_junk_goes_to_review_on_a_real_corpus(real_data, tmp_path):
    succeed("train", real_data / "clinc150-5shot", "--out", tmp_path, "--device", "cpu")
    model = Model.load(tmp_path, "cpu")
    assert filed(model, [*JUNK, "not applicable", "to be determined"], 0.8) == []
    assert len(filed(model, model.training_corpus.dev.documents.texts, 0.95)) > 0.35 * 3000


def test_a_text_is_empty_just_when_it_has_no_token():
    given = ["", " \n", "?!", "\U0001f600", *map(chr, range(0, 0x20000, 7))]
    assert are_empty(Documents(given, given)).tolist() == [not tokenize(text, 2) for text in given]
    assert are_empty(Documents(["a", "b"], ["", ""], ["word", ""])).tolist() == [False, True]


@pytest.mark.parametrize(("value", "expected"), [(0.0, [True, True, False]), (2.0, [True, False, False])])
def test_a_vector_is_empty_if_it_stores_nothing_or_only_zeros(value, expected):
    vectors = sparse.csr_array((np.array([value, -1, 1]), [0, 0, 1], [0, 0, 1, 3]), (3, 2))
    assert are_empty(Documents(["a", "b", "c"], vectors=vectors)).tolist() == expected
