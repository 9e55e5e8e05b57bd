"""A trained model as a policy for the envs."""

import numpy as np
from scipy import sparse

from htc_gym.agents.base import Agent
from htc_gym.agents.rollouts.dialogues import NO_QUESTION
from htc_gym.config.settings import AskConfig
from htc_gym.utils.errors import InputError


class EnvPolicy:
    """Asks the agent's questions, if the env allows any, and then places the labels that the agent decides on."""

    def __init__(self, agent: Agent) -> None:
        if not agent.encoder.gives_shortlists:
            raise InputError(
                f"only a model on the evidence encoder can act as a policy, not one on {agent.config.encoder}"
            )
        self._agent = agent

    def __call__(self, observations: dict[str, np.ndarray], masks: np.ndarray) -> np.ndarray:
        agent, stop = self._agent, len(self._agent.encoder.taxonomy)
        evidence, placed = sparse.csr_array(observations["document"]), observations["placed"] != 0
        if evidence.shape[1] != stop or (np.diff(evidence.indptr) != agent.encoder.shortlist_size).any():
            raise InputError(
                "these observations are not this model's. Give the env its data and its encoder's settings"
            )
        answers = observations.get("answers", np.zeros_like(placed, np.int8))
        budget = int(observations.get("questions_left", [0])[0] + np.count_nonzero(answers[0]))
        terms = (agent.config.ask or AskConfig()).model_copy(update={"budget": budget})

        actions = np.full(len(masks), stop)
        if len(rows := np.flatnonzero(masks[:, stop + 1 :].any(1) & ~placed.any(1))):
            labels = agent.choose_questions(evidence[rows], answers[rows], terms)
            actions[rows] = np.where(labels == NO_QUESTION, stop, stop + 1 + labels)
        if len(rows := np.flatnonzero(actions == stop)):
            decided = agent.decide_after(evidence[rows], answers[rows], terms)
            # A wanted label beats STOP, and STOP beats any other label.
            values = np.c_[2.0 * decided.placed.toarray(), np.ones(len(rows))]
            actions[rows] = np.where(masks[rows, : stop + 1], values, -1).argmax(1)
        return actions
