import numpy as np
import pytest

from htc_gym import HTCClassifier, load
from htc_gym.evidence import encoder
from htc_gym.evidence.signals import SIGNALS
from htc_gym.evidence.signals.base import Signal


class Parity(Signal):
    """Learns which labels go with texts of odd and of even length, which no other signal can see."""

    name = "parity"

    def fit(self, batch):
        odd = self._odd(batch)
        self.set_state({"counts": np.stack([self.train.gold[odd == kind].sum(axis=0) for kind in (0, 1)])})

    def score_held_out(self, batch):
        return self._shares(batch, self.train.gold[batch.rows].toarray())

    def score(self, batch):
        return self._shares(batch, 0)

    def _shares(self, batch, own):
        counts = self.get_state()["counts"][self._odd(batch)] - own
        return {"share": 5 * counts / counts.sum(1, keepdims=True)}

    def _odd(self, batch):
        return np.array([len(text) % 2 for text in batch.documents.full_texts()])


def padded_texts(count, seed):
    rng = np.random.default_rng(seed)
    texts = [" ".join(rng.choice([*"abcdefghijkl"], 6)) + "." * rng.integers(2) for _ in range(count)]
    return texts, [["even", "odd"][len(text) % 2] for text in texts]


@pytest.mark.parametrize("among_siblings", [False, True])
def test_a_new_signal_is_one_class_and_one_line(among_siblings, monkeypatch, tmp_path):
    def fitted(folder):
        monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path / f"{folder}-cache"))
        taxonomy = {"even": [], "odd": [], **{f"unused{number}": [] for number in range(10)}}
        options = {"among_siblings": among_siblings, "shortlist": 2}
        model = HTCClassifier(taxonomy=taxonomy, settings={"rl_epochs": 0, "encoder_options": options})
        model.fit(*padded_texts(150, 0)).save(tmp_path / folder)
        return model

    new = padded_texts(100, 1)
    before = fitted("before")
    monkeypatch.setattr(encoder, "SIGNALS", [*SIGNALS, Parity])
    after = fitted("after")
    assert before.score(*new) < 0.7
    assert after.score(*new) == 1
    # A run keeps the signals that it was trained with, whichever have been added since.
    for name, model in (("before", before), ("after", after)):
        assert load(tmp_path / name).predict_scores(new[0]) == model.predict_scores(new[0])
