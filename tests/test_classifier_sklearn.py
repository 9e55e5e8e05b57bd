"""What scikit-learn's scorers, cross-validation and estimator checks expect of an estimator."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import estimator_checks_generator

import htc_gym
from htc_gym import HTCClassifier, InputError

WORDS = ["mud lace hike", "never seen", "beach toe summer", "peg camp pole"]
KINDS = [[0], [2], [3], [0, 3]] * 9
TEXTS = [" ".join([*(WORDS[kind] for kind in kinds), f"w{row % 5}"]) for row, kinds in enumerate(KINDS)]
# The second column is all zeros.
Y = np.array([[int(column in kinds) for column in range(4)] for kinds in KINDS])
NAMES = ["Shoes > Boots", "Bags", "Shoes > Sandals", "Camping"]


def quick(**arguments):
    return HTCClassifier(agent="svm", **arguments)


@pytest.mark.parametrize(
    ("y", "arguments", "classes"),
    [
        (Y, {}, [*"0123"]),
        (Y.tolist(), {}, [*"0123"]),
        (sparse.csr_array(Y), {}, [*"0123"]),
        (Y, {"taxonomy": [*"3120"]}, [*"3120"]),
        (pd.DataFrame(Y.astype(bool), columns=NAMES), {}, NAMES),
        (pd.DataFrame(Y, columns=[name.replace(" > ", "::") for name in NAMES]), {}, NAMES),
        (pd.DataFrame(Y, columns=["Boots", "Bags", "Sandals", "Camping"]), {"taxonomy": sorted(NAMES)}, NAMES),
    ],
    ids=["array", "lists", "sparse", "taxonomy", "frame", "other-sign", "names"],
)
def test_answers_have_the_columns_of_an_indicator_y_and_a_run_keeps_them(tmp_path, y, arguments, classes):
    fitted = quick(**arguments).fit(TEXTS, y)
    fitted.save(tmp_path)
    for model in (fitted, htc_gym.load(tmp_path), pickle.loads(pickle.dumps(fitted))):
        assert model.classes_.tolist() == classes
        np.testing.assert_array_equal(model.predict_proba(TEXTS) > 0.5, Y)
        np.testing.assert_array_equal(np.asarray(model.predict(TEXTS)), Y)
        assert model.score(TEXTS, y) == model.score(TEXTS, Y) == 1


def test_predictions_are_still_lists_of_ids():
    model = quick().fit(TEXTS, pd.DataFrame(Y, columns=NAMES))
    found, expected = model.predict(TEXTS[1:3]), [["Shoes", "Shoes > Sandals"], ["Camping"]]
    assert isinstance(found, list)
    assert (found, found[1], repr(found), json.dumps(found)) == (
        expected,
        ["Camping"],
        repr(expected),
        json.dumps(expected),
    )
    assert pd.Series(found).tolist() == pd.DataFrame({"a": [1, 2]}).assign(b=found)["b"].tolist() == expected
    for same in (found[:], copy.deepcopy(found), pickle.loads(pickle.dumps(found))):
        assert same == expected
        assert f1_score(Y[1:3], same, average="micro") == 1
    assert np.asarray(model.predict([])).shape == model.predict_proba([]).shape == (0, 4)


def test_a_later_fit_forgets_the_shapes_of_an_earlier_one():
    model = quick().fit(np.eye(36), Y).fit(TEXTS, [NAMES[kinds[0]] for kinds in KINDS])
    assert type(model.predict(TEXTS)) is list
    assert not hasattr(model, "n_features_in_")


def test_cross_validation_with_a_label_that_only_one_fold_has():
    texts, y = [f"{WORDS[0]} {WORDS[1]}", *TEXTS[1:]], Y.copy()
    y[0, 1] = 1
    scores = cross_val_score(quick(), texts, y, scoring="f1_micro", cv=3, error_score="raise")
    # The first fold has 16 labels, of which its model cannot know one.
    assert scores.tolist() == pytest.approx([30 / 31, 1, 1])
    probabilities = cross_val_predict(quick(), texts, y, method="predict_proba", cv=3)
    np.testing.assert_array_equal(probabilities > 0.5, Y)
    np.testing.assert_array_equal(cross_val_predict(quick(), texts, y, cv=3), Y)


def test_the_default_agent_takes_scorers_of_labels_and_of_probabilities():
    model, scoring = HTCClassifier(settings={"rl_epochs": 1}), ["f1_micro", "accuracy", "roc_auc"]
    scores = cross_validate(model, TEXTS, Y[:, [3, 0]], scoring=scoring, cv=2, error_score="raise")
    assert min(scores[f"test_{name}"].min() for name in scoring) > 0.9


def test_grid_search_over_a_pipeline():
    pipeline, grid = make_pipeline(TfidfVectorizer(), quick()), {"htcclassifier__agent": ["random", "svm"]}
    search = GridSearchCV(pipeline, grid, scoring="f1_samples", cv=2, error_score="raise").fit(TEXTS, Y)
    assert (search.best_params_, search.best_score_) == ({"htcclassifier__agent": "svm"}, 1)


def test_a_dense_matrix_must_keep_its_width_and_a_sparse_one_need_not(tmp_path):
    quick().fit(Y, Y).save(tmp_path)
    model = htc_gym.load(tmp_path)
    with pytest.raises(InputError, match="X has 3 features, but HTCClassifier is expecting 4"):
        model.predict(Y[:, :3])
    assert model.predict(sparse.csr_array(Y[:2, :3])) == model.predict(Y[:2].astype(object)) == [["0"], ["2"]]


class WithNumericPredictions(HTCClassifier):
    """Gives the first id of each prediction as a number."""

    def predict(self, X):
        return np.array([float(labels[0]) for labels in super().predict(X)])


# These compare `predict` with an array of one number for each row, while it gives lists of label ids.
NEED_NUMBERS = {
    "check_estimator_sparse_array",
    "check_estimator_sparse_matrix",
    "check_estimators_pickle",
    "check_fit_idempotent",
    "check_methods_sample_order_invariance",
    "check_methods_subset_invariance",
}
CHECKS = [check for _, check in estimator_checks_generator(quick())]


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.func.__name__)
def test_estimator_checks(check):
    """A check that needs numbers must fail for that reason alone, and so pass once it is given them."""
    if check.func.__name__ in NEED_NUMBERS:
        with pytest.raises((AssertionError, TypeError)):
            check(quick())
        check(WithNumericPredictions(agent="svm"))
    else:
        check(quick())
