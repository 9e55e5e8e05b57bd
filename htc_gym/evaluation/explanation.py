"""One text's episode, step by step."""

from typing import Any

import torch
from torch import Tensor

from htc_gym.agents.policies.base import View
from htc_gym.agents.rollouts.play import mask_logits, roll_out
from htc_gym.corpus import Documents
from htc_gym.envs.episode import Episode
from htc_gym.model.model import Model

_CHOICES = 4


@torch.no_grad()
def explain(model: Model, document: Documents) -> dict[str, Any]:
    """Return each step's likeliest choices and what it placed, why the episode ended, and the labels' scores.

    A label of None is STOP.
    """
    agent, labels = model.agent, model.taxonomy.labels
    actor = agent.make_actor(agent.encoder.transform(document))
    offered = [*labels, None] if actor.candidates is None else [*(labels[i] for i in actor.candidates[0]), None]
    # The actor may see only its candidates, so the episode is replayed over the whole taxonomy.
    replay, steps = Episode(model.taxonomy, agent.config), list[dict[str, Any]]()

    def recording(view: View) -> Tensor:
        if steps:
            ancestors = [labels[label] for label in replay.place(int(view.current)) if label != replay.current]
            steps[-1] |= {"chosen": labels[replay.current], "ancestors": ancestors}
        logits = actor.action_logits(view)
        best = mask_logits(logits, view.mask)[0].softmax(0).topk(min(_CHOICES, int(view.mask.sum())))
        choices = [{"label": offered[at], "probability": float(value)} for value, at in zip(*best, strict=True)]
        legal = {"open": int(replay.mask[:-1].sum()), "may_stop": bool(replay.mask[-1])}
        steps.append({"choices": choices, **legal, "chosen": None, "ancestors": []})
        return logits

    roll_out(actor._replace(action_logits=recording, takes_frontier=False), agent.rules)
    stopped = _reason(model, steps[-1], len(replay.labels))
    return {"steps": steps, "stopped": stopped, "scores": next(model.predict(document))["scores"]}


def _reason(model: Model, last: dict[str, Any], placed: int) -> str:
    config, rivals = model.agent.config, [choice for choice in last["choices"] if choice["label"] is not None]
    if rivals:
        name = model.taxonomy.names[model.taxonomy.index[rivals[0]["label"]]]
        return f"STOP was likelier than the best label left, {name}"
    if last["open"]:
        return "the evidence gave none of the labels left any chance"
    limited = config.max_labels is not None and (placed >= config.max_labels or config.paths == "many")
    if limited and placed < len(model.taxonomy):
        return f"any further label would pass max_labels={config.max_labels}"
    return "its one path could go no deeper" if config.paths == "one" else "every label is placed"
