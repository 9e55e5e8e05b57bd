"""One text's episode, step by step."""

from typing import Any

import torch
from torch import Tensor

from htc_gym.agents.episodic import EpisodicAgent
from htc_gym.corpus import Documents
from htc_gym.pipeline.model import Model
from htc_gym.policies.base import Encoded, View
from htc_gym.rollouts.episodes import LabelBoard
from htc_gym.rollouts.play import mask_logits, roll_out
from htc_gym.utils.errors import InputError

_CHOICES = 4


@torch.no_grad()
def explain(model: Model, document: Documents) -> dict[str, Any]:
    """Each step's likeliest choices and what it placed, why the episode ended, and the labels' scores.

    A label of None is STOP.
    """
    agent, labels = model.agent, model.taxonomy.labels
    if not isinstance(agent, EpisodicAgent):
        raise InputError(f"the {agent.config.agent} agent does not choose from the text step by step")
    logits_of, encoded = agent.actor(agent.encoder.transform(document))
    offered = [*labels, None] if encoded.candidates is None else [*(labels[i] for i in encoded.candidates[0]), None]
    state, steps = agent.rules.start(1), []

    def noting(encoded: Encoded, view: View) -> Tensor:
        logits = logits_of(encoded, view)
        chances, columns = mask_logits(logits, view.mask)[0].softmax(0).topk(min(_CHOICES, int(view.mask.sum())))
        choices = [
            {"label": offered[at], "probability": chance}
            for at, chance in zip(columns.tolist(), chances.tolist(), strict=True)
        ]
        steps.append({"choices": choices, "open": int(state.mask[0, :-1].sum()), "may_stop": bool(state.mask[0, -1])})
        return logits

    def advance(rows: Tensor, actions: Tensor) -> None:
        chosen, placed = [*labels, None][int(actions)], agent.rules.step(state, rows, actions)[1].tolist()
        steps[-1] |= {"chosen": chosen, "ancestors": [labels[label] for label in placed if labels[label] != chosen]}

    roll_out(noting, encoded, LabelBoard(encoded, state, advance))
    return {
        "steps": steps,
        "stopped": _reason(model, steps[-1], int(state.count[0])),
        "scores": next(model.predict(document)),
    }


def _reason(model: Model, last: dict[str, Any], placed: int) -> str:
    config, rivals = model.agent.config, [choice for choice in last["choices"] if choice["label"] is not None]
    if rivals:
        name = model.taxonomy.names[model.taxonomy.index[rivals[0]["label"]]]
        return f"STOP was likelier than the best label left, {name}"
    if last["open"]:
        return "the evidence gave none of the labels left any chance"
    if (
        config.max_labels is not None
        and placed < len(model.taxonomy)
        and (placed >= config.max_labels or config.paths == "many")
    ):
        return f"any further label would pass max_labels={config.max_labels}"
    return "its one path could go no deeper" if config.paths == "one" else "every label is placed"
