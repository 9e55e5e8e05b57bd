"""How an agent that acts on the Ask env's own observations takes part in a review."""

from collections.abc import Callable

import numpy as np

from htc_gym.agents.base import Agent
from htc_gym.config.settings import AskConfig
from htc_gym.encoders.base import Features
from htc_gym.envs.asking import AskRules
from htc_gym.rollouts.dialogues import DONT_KNOW, NO_QUESTION
from htc_gym.utils.arrays import NUMPY

ActionValues = Callable[[dict[str, np.ndarray], np.ndarray], np.ndarray]


def replay(
    agent: Agent, values_of: ActionValues, features: Features, answers: np.ndarray, ask: AskConfig, finish: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Play each document's greedy episode from its start, answering its questions from the `(N, L)` answers.

    An episode ends at the first question that has no answer there. With `finish`, such questions are illegal instead.

    Returns:
        The `(N,)` questions at which the episodes ended, the bool `(N, L)` labels placed, and for each of those how
        far its value was above STOP's.
    """
    rules = AskRules(agent.encoder.taxonomy, agent.config, ask.budget)
    state, stop, observe = rules.start(len(answers)), rules.stop, agent.encoder.observer(features, NUMPY)
    questions, margins = np.full(len(answers), NO_QUESTION), np.full(answers.shape, -np.inf, np.float32)
    extra = {"belief": agent.belief.chances(features)} if agent.uses_belief else {}
    while len(rows := np.flatnonzero(~state.done)):
        seen = {key: part[rows] for key, part in (rules.observe(state) | extra).items()}
        seen["answers"][seen["answers"] == DONT_KNOW] = 0
        masks = rules.action_mask(state)[rows]
        if finish:
            masks[:, stop + 1 :] &= answers[rows] != 0
        values = values_of(observe(rows) | seen, masks)
        actions = np.where(masks, values, -np.inf).argmax(1)

        asks = actions > stop
        placing, labels = rules.step(state, rows[~asks], actions[~asks])
        margins[placing, labels] = (values[np.arange(len(rows)), actions] - values[:, stop])[rows.searchsorted(placing)]
        asking, labels = rows[asks], actions[asks] - stop - 1
        known = answers[asking, labels] != 0
        questions[asking[~known]] = labels[~known]
        rules.finish(state, asking[~known])
        asking, labels = asking[known], labels[known]
        rules.record(state, asking, labels, answers[asking, labels])
        if extra and len(asking):
            extra["belief"][asking] = agent.belief.chances(features[asking], state.answers[asking])
    return questions, state.placed, margins
