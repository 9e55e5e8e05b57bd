"""Floors under the default model on a sample of HTC-HPO-v0, set just below what it reaches.

F1 falls under them without the calibrator, kernel ridge or the names. The SVMs and the neighbours add less to F1 than
the policy's seed does, so every signal also has a floor of its own.
"""

import numpy as np
from sklearn.metrics import average_precision_score

from htc_gym.corpus import Corpus
from htc_gym.datasets import hpo
from htc_gym.encoders.evidence.blend import score_batch
from htc_gym.encoders.evidence.signals.base import Batch
from tests.helpers import run

F1_FLOORS = {"micro_f1": 0.80, "macro_f1": 0.673, "samples_f1": 0.763}
AVERAGE_PRECISION_FLOORS = {"svm": 0.84, "kernel_ridge": 0.85, "neighbours": 0.79, "names": 0.08}  # Of the first column


def test_the_default_model_and_each_of_its_signals_are_as_good_as_they_were():
    whole = hpo.load(0)
    train, dev, test = (
        split.take(np.random.default_rng(0).permutation(len(split))[:count])
        for split, count in ((whole.train, 1500), (whole.dev, 300), (whole.test, 2000))
    )
    model = run(corpus=Corpus(whole.taxonomy, train, dev, test))
    for name, floor in F1_FLOORS.items():
        assert model.results["test"][name] >= floor, name

    encoder, gold = model.agent.encoder, whole.taxonomy.close(test.gold).toarray().ravel()
    batch = Batch.of(test.documents, encoder._train.featurizer.transform(test.documents, None), encoder._train.index)
    scores, blend = score_batch(encoder._signals, batch, held_out=False), encoder.get_state()["blend"]
    for name, floor in AVERAGE_PRECISION_FLOORS.items():
        own = [at for at, (signal, _) in enumerate(scores.columns) if signal.name == name]
        assert blend[own].sum() > 0, f"the blend makes no use of {name}"
        assert average_precision_score(gold, scores.values[..., own[0]].flatten()) >= floor, name
