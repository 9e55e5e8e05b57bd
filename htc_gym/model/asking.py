"""A trained model in a dialogue: the agent that chooses its questions, and the model as a policy for the envs."""

import numpy as np
from scipy import sparse

from htc_gym.agents.asking.rules import ValueOfInformation
from htc_gym.agents.base import Agent
from htc_gym.agents.rollouts.dialogues import NO_QUESTION
from htc_gym.belief.belief import Belief
from htc_gym.belief.fitting import fit_belief
from htc_gym.config.layering import merge
from htc_gym.config.settings import AskConfig, ErrorRates
from htc_gym.envs.task import require_evidence
from htc_gym.sparse.rows import row_lengths
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log
from htc_gym.utils.validation import validate


class Interviewers:
    """The agents that choose a model's questions, one for each reviewer's error rates. They are not saved."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._rules: dict[ErrorRates, Agent] = {}

    def terms(self, cost: float | None = None, budget: int | None = None, error: float | None = None) -> AskConfig:
        """Return the terms that the model was trained with, or the default ones, changed by those given."""
        trained = self._agent.config.ask or AskConfig()
        given = {"cost": cost, "budget": budget, "error": error}
        changes = {key: value for key, value in given.items() if value is not None}
        merged = merge({"ask": trained.model_dump()}, {"ask": changes})
        return validate(AskConfig, merged["ask"])

    def for_reviewer(self, error_rates: ErrorRates) -> Agent:
        """Return the model's own agent if it was trained for such a reviewer, or else the best rule on its evidence."""
        agent = self._agent
        config = agent.config
        if agent.asks and config.ask is not None and config.ask.error_rates == error_rates:
            return agent
        if error_rates not in self._rules:
            require_evidence(agent.encoder, config.encoder)
            log.info(
                "This run has no agent for these questions, so a rule will ask. Its belief is learned once, and cached"
            )
            evidence, gold = agent.encoder.held_out()
            self._add_rule(fit_belief(agent.encoder.taxonomy, evidence, gold, error_rates, config.device))
        return self._rules[error_rates]

    def borrow(self, original: "Interviewers") -> None:
        """Let a model that was only adjusted use its original's beliefs. Learning them again would take far longer."""
        for rule in list(original._rules.values()):
            self._add_rule(rule.belief)

    def _add_rule(self, belief: Belief) -> None:
        config = self._agent.config
        # A bonus for rare labels would spend the reviewer's time on unlikely ones.
        reward = config.reward.model_copy(update={"rarity": 0})
        ask = AskConfig(false_yes=belief.error_rates.false_yes, false_no=belief.error_rates.false_no)
        config = config.model_copy(update={"ask": ask, "agent_options": {}, "reward": reward})
        rule = ValueOfInformation(config, self._agent.encoder)
        rule.belief = belief
        self._rules[belief.error_rates] = rule


class EnvPolicy:
    """Asks the agent's questions, if the env allows any, and then places the labels that the agent decides on."""

    def __init__(self, agent: Agent) -> None:
        if not agent.encoder.gives_shortlists:
            raise InputError(
                f"only a model on the evidence encoder can act as a policy, not one on {agent.config.encoder}"
            )
        self._agent = agent

    def __call__(self, observations: dict[str, np.ndarray], masks: np.ndarray) -> np.ndarray:
        agent = self._agent
        stop = len(agent.encoder.taxonomy)  # The actions are the labels, then STOP, then a question for each label.
        evidence = sparse.csr_array(observations["document"])
        if evidence.shape[1] != stop or (row_lengths(evidence) != agent.encoder.shortlist_size).any():
            raise InputError(
                "these observations are not this model's. Give the env its data and its encoder's settings"
            )
        placed = observations["placed"] != 0
        answers = observations.get("answers", np.zeros_like(placed, np.int8))
        questions_left = observations.get("questions_left", [0])[0]
        budget = int(questions_left + np.count_nonzero(answers[0]))
        terms = (agent.config.ask or AskConfig()).model_copy(update={"budget": budget})

        actions = np.full(len(masks), stop)
        asking = np.flatnonzero(masks[:, stop + 1 :].any(1) & ~placed.any(1))
        if len(asking):
            labels = agent.choose_questions(evidence[asking], answers[asking], terms)
            actions[asking] = np.where(labels == NO_QUESTION, stop, stop + 1 + labels)
        placing = np.flatnonzero(actions == stop)
        if len(placing):
            decided = agent.decide_after(evidence[placing], answers[placing], terms)
            # A wanted label beats STOP, and STOP beats any other label.
            values = np.c_[2.0 * decided.placed.toarray(), np.ones(len(placing))]
            actions[placing] = np.where(masks[placing, : stop + 1], values, -1).argmax(1)
        return actions
