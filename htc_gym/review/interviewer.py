"""The agent that chooses a model's questions, and the terms on which it asks."""

from htc_gym.agents.asking.rules import ValueOfInformation
from htc_gym.agents.base import Agent
from htc_gym.belief.fitting import fit_belief
from htc_gym.config.settings import AskConfig
from htc_gym.envs.task import require_evidence
from htc_gym.model.model import Model
from htc_gym.utils.progress import log
from htc_gym.utils.validation import validate


def terms_for(model: Model, **given: float | None) -> AskConfig:
    """Return the terms that the model was trained with, or the default ones, changed by those given."""
    trained = (model.agent.config.ask or AskConfig()).model_dump()
    return validate(AskConfig, trained | {key: value for key, value in given.items() if value is not None})


def interviewer_for(model: Model, error: float) -> Agent:
    """Return the model's own agent if it was trained for such a reviewer, or else the best rule on its evidence."""
    agent, config = model.agent, model.agent.config
    if agent.asks and config.ask is not None and config.ask.error == error:
        return agent
    if error not in model.interviewers:
        require_evidence(agent.encoder, config.encoder)
        log.info(
            "This run has no agent for these questions, so a rule will ask. Its belief is learned once, and cached"
        )
        # A bonus for rare labels would spend the reviewer's time on unlikely ones.
        changes = {
            "ask": AskConfig(error=error),
            "agent_options": {},
            "reward": config.reward.model_copy(update={"rarity": 0}),
        }
        rule = ValueOfInformation(config.model_copy(update=changes), agent.encoder)
        rule.belief = fit_belief(model.taxonomy, *agent.encoder.held_out(), error, config.device)
        model.interviewers[error] = rule
    return model.interviewers[error]
