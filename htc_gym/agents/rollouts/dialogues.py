"""Reviews of a batch of documents, in which a reviewer simulated from the gold labels answers every question."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from htc_gym.config.settings import AskConfig
from htc_gym.envs.asking import simulated_answers

# In an array of answers, beside 1 for yes and -1 for no: the label was asked about, and the reviewer could not say.
DONT_KNOW = 2
NO_QUESTION = -1


def simulate_dialogues(
    choose: Callable[[np.ndarray, np.ndarray], np.ndarray], truths: sparse.csr_array, keys: np.ndarray, ask: AskConfig
) -> np.ndarray:
    """Return the int8 `(N, L)` answers about N documents, once `choose` stops asking or the budget is spent.

    Args:
        choose: Takes S rows of the batch and their `(S, L)` answers so far. Returns a label or `NO_QUESTION` for each.
        truths: Bool `(N, L)` gold labels, closed over ancestors.
        keys: The `(N,)` keys of the reviewer's mistakes.
    """
    answers = np.zeros(truths.shape, np.int8)
    applies = truths.toarray()
    rows = np.arange(truths.shape[0])
    for _ in range(ask.budget):
        labels = choose(rows, answers[rows])
        asks = labels != NO_QUESTION
        rows = rows[asks]
        labels = labels[asks]
        if not len(rows):
            break
        answers[rows, labels] = simulated_answers(applies[rows, labels], keys[rows], labels, ask.error_rates)
    return answers
