"""The base classes of the agents, and the form of their decisions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from scipy import sparse

from htc_gym.agents.learning.loop import Stage
from htc_gym.agents.policies.base import Actor
from htc_gym.agents.rollouts.dialogues import NO_QUESTION, simulate_dialogues
from htc_gym.agents.rollouts.play import predict_greedily, roll_out
from htc_gym.belief.belief import Belief
from htc_gym.config.settings import AskConfig, TrainConfig
from htc_gym.encoders.base import Encoder, Features
from htc_gym.envs.rules import Rules
from htc_gym.envs.task import Task
from htc_gym.runs.store import State
from htc_gym.runs.tracking import Tracker
from htc_gym.sparse.rows import row_lengths, stored
from htc_gym.utils.arrays import NUMPY, Backend, backend_of, take_flat
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import Settings, validate


class Decisions(NamedTuple):
    """What an agent decides for N documents, in a form whose size does not grow with the taxonomy."""

    logits: sparse.csr_array  # (N, L), with an entry for each label placed, which is never above an ancestor's
    inconsistent: int = 0  # How many documents lacked the ancestor of a label until the agent added it
    questions: np.ndarray | None = None  # (N,): how many it asked, if it had a reviewer
    # The (N, K) logits of all the labels that it considered, placed or not, and those labels, or None for all L.
    # They are computed anyway, and save ranking a second pass. A caller that keeps many decisions should drop them.
    considered: tuple[np.ndarray, np.ndarray | None] | None = None

    @property
    def placed(self) -> sparse.csr_array:
        """Bool `(N, L)`. A logit of 0 is an entry too."""
        return stored(self.logits)


class Agent(ABC):
    """The base class of an agent: something that learns to choose labels from an encoder's features.

    Training builds an agent and calls `fit`. Loading a run builds one and calls `set_state`. Name a subclass as
    `file.py:Class` or `module:Class` wherever a built-in agent can be named. One that acts step by step can subclass
    `StepwiseAgent` instead.

    Args:
        config: Every setting of the run.
        encoder: The fitted encoder. Its `taxonomy` has the L labels.

    Attributes:
        Options: A pydantic model of the settings that `agent_options` may hold.
        options: The values of those settings.
        adds_ancestors: Whether it takes every label with a positive logit, and then adds any missing ancestors.
            Reports then count the documents for which it had to.
        asks: Whether it chooses questions for a reviewer, where the task has `ask`.
        is_baseline: Whether `htc-gym compare` may set the other agents against it.
        reads_gold: Whether it is shown the gold labels when it is scored. Only the oracle is.
        shares_training: Whether several processes under torchrun can train it together.
        needs_labels: Whether it needs labelled documents. If not, `fit` may be given a task that has none.
        documents_per_batch: How many documents it is asked to predict at once.

    Raises:
        InputError: If `agent_options` do not fit `Options`.

    Example:
        >>> import sys, types, numpy as np, htc_gym
        >>> class Majority(htc_gym.Agent):
        ...     def fit(self, task, tracker):
        ...         self.logits = task.gold("train").mean(axis=0) - 0.5
        ...     def predict(self, features):
        ...         logits = np.tile(self.logits, (features.shape[0], 1))
        ...         return logits > 0, logits
        ...     def get_state(self):
        ...         return {"logits": self.logits}
        ...     def set_state(self, state):
        ...         self.logits = state["logits"]
        >>> sys.modules["mine"] = types.SimpleNamespace(Majority=Majority)  # As if it were saved in mine.py
        >>> model = htc_gym.HTCClassifier(agent="mine:Majority")
        >>> model.fit(["mud boots", "snow boots", "a tote"], ["Shoes", "Shoes", "Bags"]).predict(["a satchel"])
        [['Shoes']]
    """

    Options: ClassVar[type[Settings]] = Settings
    adds_ancestors = False
    asks = False
    is_baseline = False
    reads_gold = False
    shares_training = False
    needs_labels = True
    documents_per_batch = 512
    rules: Rules  # What its actor plays under, if it has one
    belief: Belief  # Training and loading set it, if the agent `uses_belief`

    def __init__(self, config: TrainConfig, encoder: Encoder) -> None:
        self.config = config
        self.encoder = encoder
        self.options: Any = validate(self.Options, config.agent_options, "agent_options")

    @classmethod
    def defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the agent's default settings.

        Args:
            settings: The settings that the user gave. They win over the defaults.
        """
        return {"encoder": "sparse"}

    @abstractmethod
    def fit(self, task: Task, tracker: Tracker) -> list[Stage] | None:
        """Train on the task's train split. Choose among models only by its dev split.

        Args:
            task: Has `taxonomy`, `gold(split)` and `features(split)`. It can stand wherever data is named, as in
                `make_vec(task, 64)` or `TorchEnv(task, 64)`.
            tracker: Has `log(scalars, step)` for curves against env steps, and `checkpoints.save(name, state)`
                and `checkpoints.load(name)` for resuming. The last step logged counts as the agent's total, which must
                keep to `config.env_steps` if that is set.

        Returns:
            Nothing. Built-in agents that train in stages return how each ended.
        """

    @abstractmethod
    def predict(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """Choose the labels of N documents.

        Args:
            features: N rows from the encoder's `transform`.

        Returns:
            The labels placed, bool `(N, L)`, and each label's logit of being gold, float `(N, L)`.
        """

    @abstractmethod
    def get_state(self) -> State:
        """Return all that `fit` learned, as JSON values and NumPy arrays in dicts and lists."""

    @abstractmethod
    def set_state(self, state: State) -> None:
        """Restore the agent in place of fitting it.

        Args:
            state: What `get_state` returned.
        """

    def decide_batch(self, features: Features, gold: sparse.csr_array | None = None) -> Decisions:
        """Return the agent's decisions. The rest of the package gets them in no other way.

        An agent overrides this to avoid the dense arrays of `predict`. `gold` is None unless it `reads_gold`.
        """
        placed, logits = self.predict(features)
        return self._as_decisions(placed, logits)

    @property
    def uses_belief(self) -> bool:
        return self.config.ask is not None and self.config.ask.belief

    @property
    def cross_validates(self) -> bool:
        """Whether it answers the features that `fit` gave for the training documents as it would new documents."""
        return False

    def choose_questions(
        self, features: Features, answers: np.ndarray, ask: AskConfig, gold: sparse.csr_array | None = None
    ) -> np.ndarray:
        """Return the label to ask about next for each document, or `NO_QUESTION`. The caller keeps to the budget.

        It depends only on its arguments, so a review can be taken up again from its int8 `(N, L)` answers.
        """
        return np.full(len(answers), NO_QUESTION)

    def decide_after(
        self, features: Features, answers: np.ndarray, ask: AskConfig, gold: sparse.csr_array | None = None
    ) -> Decisions:
        """Return the agent's decisions, given these answers and no more."""
        return self.decide_batch(features, gold)

    def decide_with_reviewer(
        self, features: Features, gold: sparse.csr_array, keys: np.ndarray, ask: AskConfig
    ) -> Decisions:
        """Return the decisions after as many questions as the agent likes, which are answered from `gold`."""

        def choose(rows: np.ndarray, answers: np.ndarray) -> np.ndarray:
            visible_gold = gold[rows] if self.reads_gold else None
            return self.choose_questions(features[rows], answers, ask, visible_gold)

        answers = simulate_dialogues(choose, self.encoder.taxonomy.close(gold), keys, ask)
        visible_gold = gold if self.reads_gold else None
        decided = self.decide_after(features, answers, ask, visible_gold)
        return decided._replace(questions=np.count_nonzero(answers, axis=1))

    def make_actor(self, features: Features) -> Actor:
        """Return what gives the action logits for one episode on each of these documents."""
        raise InputError(f"the {self.config.agent} agent does not choose from the text step by step")

    def config_for_refit(self, stages: list[Stage]) -> TrainConfig:
        """Return the settings for training again with no dev split, given what `fit` returned."""
        return self.config

    def _as_decisions(self, placed: np.ndarray, logits: np.ndarray) -> Decisions:
        """Keep the logits of the labels placed, each capped by those of its ancestors."""
        taxonomy = self.encoder.taxonomy
        rows, labels = np.nonzero(placed)
        lineages = taxonomy.lineage[labels]
        capped_logits = logits[rows.repeat(row_lengths(lineages)), lineages.indices]
        if len(rows):
            capped_logits = np.minimum.reduceat(capped_logits, lineages.indptr[:-1])
        indptr = np.searchsorted(rows, np.arange(len(placed) + 1))
        placed_logits = sparse.csr_array((capped_logits, labels, indptr), placed.shape)

        n_inconsistent = 0
        if self.adds_ancestors:
            positive = logits > 0
            lacks_ancestor = taxonomy.close(positive).sum(axis=1) > positive.sum(axis=1)
            n_inconsistent = int(lacks_ancestor.sum())
        return Decisions(placed_logits, n_inconsistent, considered=(logits, None))


class EpisodicAgent(Agent):
    """An agent that predicts by playing one greedy episode, which can then be explained step by step.

    A subclass gives `make_actor`. Since it plays under the env's rules, it obeys the limits on labels.
    """

    def __init__(self, config: TrainConfig, encoder: Encoder, device: torch.device | None = None) -> None:
        super().__init__(config, encoder)
        if device is None:
            device = torch.device("cpu")
        self._backend = Backend(device)
        self.rules = Rules(encoder.taxonomy, config, self._backend)

    @torch.no_grad()
    def predict(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        return predict_greedily(self.make_actor(features), self.rules)

    def decide_with(self, actor: Actor) -> Decisions:
        """Play one greedy episode. An actor that names candidates decides without any array as wide as the taxonomy."""
        if actor.candidates is None or actor.label_logits is None:
            placed, logits = predict_greedily(actor, self.rules)
            return self._as_decisions(placed, logits)
        backend = backend_of(actor.candidates)
        rules = self.rules.on_numpy if backend is NUMPY else self.rules
        with torch.inference_mode():
            rollout = roll_out(actor, rules)
        # No candidate's logit is above a parent's, so they need no cap. `min_labels` can force a label off the list.
        positions, is_candidate = backend.find_in_rows(actor.candidates, rollout.episodes, rollout.labels)
        placed_logits = backend.xp.where(is_candidate, take_flat(actor.label_logits, positions), -np.inf)
        considered = (backend.to_numpy(actor.label_logits), backend.to_numpy(actor.candidates))
        return Decisions(rollout.as_matrix(placed_logits), considered=considered)


class LearnsNothing(Agent):
    """The base of the agents that are not trained, whose scores serve as references."""

    def fit(self, task: Task, tracker: Tracker) -> None:
        """There is nothing to learn."""

    def get_state(self) -> State:
        return {}

    def set_state(self, state: State) -> None:
        """There is nothing to restore."""
