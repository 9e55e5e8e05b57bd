"""The flat policy: one sigmoid for each label, whatever has been placed."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.agents.policies.base import Encoded, Policy, View
from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.base import Encoder
from htc_gym.envs.task import Task
from htc_gym.utils.arrays import Backend

# On an ordered scale the likeliest label is too often the commonest. Dividing each label's probability by this power of
# its share of the training documents corrects that.
_TILT_POWER = 0.5


class Flat(Policy):
    """Places each label to which the base model gives a probability above 0.5, and the ancestors of those."""

    tilt: Tensor  # (L,): added to the logits on an ordered scale

    def __init__(self, encoder: Encoder, config: TrainConfig, backend: Backend) -> None:
        super().__init__()
        self.base = encoder.network(config)
        self._uses_tilt = config.ordered and self.base.gives_probabilities
        self.register_buffer("tilt", torch.zeros(len(encoder.taxonomy)))
        # Every pair of a label and one of its ancestors, or itself.
        descendants, ancestors = encoder.taxonomy.lineage.tocoo().coords
        self._descendants = backend.array(descendants, torch.int64)
        self._ancestors = backend.array(ancestors, torch.int64)

    def prepare(self, task: Task) -> None:
        gold = task.gold("train")
        shares = (gold.sum(axis=0) + 0.5) / (gold.shape[0] + 1)
        self.base.start_from(shares)
        if self._uses_tilt:
            self.tilt.copy_(-_TILT_POWER * torch.tensor(shares * len(shares)).log())

    def set_dropout(self, probability: float) -> None:
        self.base.dropout.p = probability

    def encode(self, observations: dict[str, Tensor]) -> Encoded:
        reading = self.base(observations)
        return Encoded(reading.embedding, reading.label_logits, flat_loss=reading.loss)

    def action_logits(self, encoded: Encoded, view: View) -> Tensor:
        # A label is worth placing if it, or any label below it, beats STOP's logit of 0.
        assert encoded.label_logits is not None
        logits = encoded.label_logits[view.documents] + self.tilt
        ancestors = self._ancestors.expand(len(logits), -1)
        best_in_subtree = logits.scatter_reduce(1, ancestors, logits[:, self._descendants], "amax")
        return pad(best_in_subtree, (0, 1))
