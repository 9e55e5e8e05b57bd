"""The agents that learn by the self-critical policy gradient: `self-critical`, which is the default, and `hilap`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from htc_gym.agents.learning.loop import Stage
from htc_gym.agents.learning.losses import flat_loss, hilap_loss
from htc_gym.agents.learning.self_critical import SelfCritical
from htc_gym.agents.policies.flat import Flat
from htc_gym.agents.policies.hilap import HiLAP, ResidualHiLAP
from htc_gym.agents.policies.placement import PlacementPolicy
from htc_gym.agents.policy_agent import PolicyAgent, TrainingPlan
from htc_gym.config.settings import RewardConfig, TrainConfig
from htc_gym.corpus import ENOUGH_WITH_PEERS, coverage, share_with_peers
from htc_gym.encoders.registry import encoder_class
from htc_gym.envs.task import Task
from htc_gym.runs.tracking import Tracker
from htc_gym.taxonomy import leaves
from htc_gym.utils.progress import log

_DEFAULT_REWARD = "rare"
_DEFAULT_EPOCHS = 2
# With fewer labelled documents than this, the policy is trained only if they cover half of the taxonomy.
_FEW_DOCUMENTS = 100
# With this many, it is trained on a corpus that grew by updates, unless each document has one whole path.
_ENOUGH_FOR_LABEL_SETS = 1000
# A corpus that grew by updates covers its taxonomy once this share of the leaves have two documents or more.
_SHARE_OF_LEAVES = 0.8
# An untrained policy places the labels of at least this probability. The best threshold for F1 is half the best F1.
_THRESHOLD = 0.25
# Where every document is filed under one leaf, the whole code is what the user needs, and it costs little F1.
_THRESHOLD_ON_WHOLE_PATHS = 0.02
_SHARE_ON_WHOLE_PATHS = 0.9
# docs/results-rl.md says what each of these gains.
_HILAP_DEFAULTS = {
    "rl_epochs": 12,
    "patience": 12,  # The policy gradient gains most in its last epochs, as the learning rate falls.
    "supervised_weight": 0.02,
    "discount": 0.9,
    "temperature": 0.33,
    "word_dropout": 20,
    "rl_dropout": 0.45,
    "oversample": 0.03,
}


class SelfCriticalAgent(PolicyAgent):
    """The placement policy on shortlists of evidence. On any other encoder, HiLAP with the flat logits added.

    Attributes:
        flat_on_a_scale: Whether it uses the flat policy in place of HiLAP when the labels are an ordered scale. There
            is only one choice to make then, and F1 cannot reward a near miss.
    """

    keeps_better_stage = True
    flat_on_a_scale = True
    needs_labels = False

    @classmethod
    def defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        if not acts_on_shortlists(settings):
            return {}
        # The policy has about a thousand weights. More documents teach it more than more rollouts do, up to these.
        defaults = {
            "encoder": "evidence",
            "reward": _DEFAULT_REWARD,
            "rl_epochs": _DEFAULT_EPOCHS,
            "epoch_documents": 16_384,
            "rl_learning_rate": 0.01,
        }
        # A small corpus needs all its rollouts to explore, so only a large one has fewer. A user's own sizes stand.
        if "rollouts" not in settings and "epoch_documents" not in settings:
            defaults["epoch_rollouts"] = 65_536
        return defaults

    @property
    def cross_validates(self) -> bool:
        """The evidence for a training document is out of fold, and the policy is too small to memorise it."""
        return isinstance(self.policy, PlacementPolicy)

    def fit(self, task: Task, tracker: Tracker) -> list[Stage]:
        if not isinstance(self.policy, PlacementPolicy) or self._can_learn_from(task):
            return super().fit(task, tracker)
        log.info("There are too few labelled documents to train the policy on, so it places the likeliest labels")
        self.policy.prepare(task)
        threshold = _THRESHOLD_ON_WHOLE_PATHS if _has_whole_paths(task) else _THRESHOLD
        self.policy.set_threshold(threshold)
        return []

    def _can_learn_from(self, task: Task) -> bool:
        """Whether the training documents show how sure to be before placing a label.

        A few rows that people chose are harder than the rest. They would teach the policy to stop early on all.
        """
        gold = task.gold("train")
        n_labelled = gold.shape[0]
        if n_labelled < _FEW_DOCUMENTS and coverage(task.taxonomy, gold) < 0.5:
            return False
        # Only training can follow a reward of the user's own, and a user who sets its length wants it.
        has_own_reward = self.config.reward != RewardConfig.model_validate(_DEFAULT_REWARD)
        if has_own_reward or self.config.rl_epochs != _DEFAULT_EPOCHS or self.config.env_steps:
            return True
        if share_with_peers(task.taxonomy, gold) < ENOUGH_WITH_PEERS:
            return False
        if self.encoder.trusts_sample:
            return True
        if task.corpus.unlabelled > n_labelled:
            return False
        # A corpus with a test split came labelled, so no one chose its rows. One that grew by updates has none.
        if len(task.corpus.test):
            return True
        # A fixed threshold does as well on whole paths, but not on sets of labels.
        if n_labelled >= _ENOUGH_FOR_LABEL_SETS and not _has_whole_paths(task):
            return True
        leaf_counts = task.taxonomy.deepest(gold).sum(axis=0)[leaves(task.taxonomy)]
        return bool(np.mean(leaf_counts > 1) >= _SHARE_OF_LEAVES)

    def plan(self) -> TrainingPlan:
        if self.encoder.gives_shortlists:
            policy = PlacementPolicy(self.encoder.taxonomy, self.encoder.shortlist_size, self._backend)
            return TrainingPlan(policy, None, partial(SelfCritical, supervised_loss=None))
        if self.config.ordered and self.flat_on_a_scale:
            return TrainingPlan(Flat(self.encoder, self.config, self._backend), flat_loss)
        return _hilap_plan(ResidualHiLAP(self.encoder, self.config, self._backend), self.config)


class HiLAPAgent(PolicyAgent):
    """HiLAP (Mao et al. 2019). agents/hilap-paper.toml has the paper's own settings."""

    @classmethod
    def defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        of_encoder = encoder_class(settings.get("encoder", "sparse")).training_defaults
        return {"encoder": "sparse"} | _HILAP_DEFAULTS | of_encoder

    def plan(self) -> TrainingPlan:
        return _hilap_plan(HiLAP(self.encoder, self.config, self._backend), self.config)


class SupervisedHiLAPAgent(HiLAPAgent):
    """`hilap-sl`, which stops after the supervised stage."""

    def plan(self) -> TrainingPlan:
        return super().plan()._replace(reinforcement=None)


def _hilap_plan(policy: HiLAP, config: TrainConfig) -> TrainingPlan:
    """Supervised pre-training, and then the policy gradient with the supervised loss mixed in."""
    loss = partial(hilap_loss, policy, config.flat_weight)
    return TrainingPlan(policy, loss, partial(SelfCritical, supervised_loss=loss))


def _has_whole_paths(task: Task) -> bool:
    """Whether documents have one path each, which nearly always ends at a leaf."""
    gold = task.gold("train")
    if task.config.paths != "one" or not gold.shape[0]:
        return False
    ends_at_leaf = gold @ leaves(task.taxonomy)
    return bool(ends_at_leaf.mean() >= _SHARE_ON_WHOLE_PATHS)


def acts_on_shortlists(settings: Mapping[str, Any]) -> bool:
    """Return whether the encoder that the user names, or else the default one, gives shortlists."""
    return encoder_class(settings.get("encoder", "evidence")).gives_shortlists
