"""Floors under the default model on a sample of HTC-HPO-v0, set just below what it reaches.

The floors on F1 are under the untrained policy, which cuts the evidence at 0.5 and so does not depend on a seed. It
falls under them without the calibrator, kernel ridge, the names or the neighbours. The SVMs add too little to show
there, so every signal also has a floor of its own. Training, whose seed alone moves F1 by 0.01, must then add to it.
"""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from htc_gym.corpus import Corpus
from htc_gym.datasets import hpo
from htc_gym.evidence.blend import score_batch
from htc_gym.evidence.signals.base import Batch
from tests.helpers import run

F1_FLOORS = {"micro_f1": 0.808, "macro_f1": 0.665, "samples_f1": 0.740}
LEAST_GAINS = {"micro_f1": -0.02, "macro_f1": 0.004, "samples_f1": 0.015}  # The default reward gives up some Micro-F1
AVERAGE_PRECISION_FLOORS = {"svm": 0.84, "kernel_ridge": 0.85, "neighbours": 0.79, "names": 0.08}  # Of the first column


@pytest.mark.slow
def test_the_default_model_and_each_of_its_signals_are_as_good_as_they_were():
    whole = hpo.load(0)
    train, dev, test = (
        split.take(np.random.default_rng(0).permutation(len(split))[:count])
        for split, count in ((whole.train, 1500), (whole.dev, 300), (whole.test, 2000))
    )
    corpus = Corpus(whole.taxonomy, train, dev, test)
    untrained, model = run(corpus=corpus, rl_epochs=0).results.test, run(corpus=corpus)
    for name, floor in F1_FLOORS.items():
        assert untrained[name] >= floor, name
        assert model.results.test[name] - untrained[name] >= LEAST_GAINS[name], name

    encoder, gold = model.agent.encoder, whole.taxonomy.close(test.gold).toarray().ravel()
    batch = Batch.of(test.documents, encoder._train.featurizer.transform(test.documents, None), encoder._train.index)
    scores, blend = score_batch(encoder._signals, batch, held_out=False), encoder.get_state()["blend"]
    for name, floor in AVERAGE_PRECISION_FLOORS.items():
        own = [at for at, (signal, _) in enumerate(scores.columns) if signal.name == name]
        assert blend[own].sum() > 0, f"the blend makes no use of {name}"
        assert average_precision_score(gold, scores.values[..., own[0]].flatten()) >= floor, name
