"""One text's episode, step by step."""

from typing import Any

import torch
from torch import Tensor

from htc_gym.agents.policies.base import View
from htc_gym.agents.rollouts.play import mask_logits, roll_out
from htc_gym.corpus import Documents
from htc_gym.envs.episode import Episode
from htc_gym.model.model import Model

_SHOWN_CHOICES = 4


@torch.no_grad()
def explain(model: Model, document: Documents) -> dict[str, Any]:
    """Return each step's likeliest choices and what it placed, why the episode ended, and the labels' scores.

    A label of None is STOP.
    """
    agent = model.agent
    actor = agent.make_actor(agent.encoder.transform(document))
    action_labels: list[str | None] = list(model.taxonomy.labels)
    if actor.candidates is not None:
        action_labels = [model.taxonomy.labels[label] for label in actor.candidates[0]]
    action_labels.append(None)
    # The actor may see only its candidates, so the episode is replayed over the whole taxonomy.
    replay = Episode(model.taxonomy, model.config)
    steps: list[dict[str, Any]] = []

    def record_step(view: View) -> Tensor:
        if steps:  # What a step chose shows only in the view of the next.
            placed = replay.place(int(view.current))
            steps[-1]["chosen"] = model.taxonomy.labels[replay.current]
            steps[-1]["ancestors"] = [model.taxonomy.labels[label] for label in placed if label != replay.current]
        logits = actor.action_logits(view)
        steps.append(
            {
                "choices": _likeliest_choices(logits, view.mask, action_labels),
                "open": int(replay.mask[:-1].sum()),
                "may_stop": bool(replay.mask[-1]),
                "chosen": None,
                "ancestors": [],
            }
        )
        return logits

    roll_out(actor._replace(action_logits=record_step, takes_frontier=False), agent.rules)
    return {
        "steps": steps,
        "stopped": _why_stopped(model, steps[-1], len(replay.labels)),
        "scores": next(model.predict(document))["scores"],
    }


def _likeliest_choices(logits: Tensor, mask: Tensor, action_labels: list[str | None]) -> list[dict[str, Any]]:
    """Return the likeliest legal actions of a batch of one episode, with their probabilities."""
    probabilities = mask_logits(logits, mask)[0].softmax(0)
    top = probabilities.topk(min(_SHOWN_CHOICES, int(mask.sum())))
    return [
        {"label": action_labels[action], "probability": probability}
        for action, probability in zip(top.indices.tolist(), top.values.tolist(), strict=True)
    ]


def _why_stopped(model: Model, last_step: dict[str, Any], placed_count: int) -> str:
    config = model.config
    labels_left = [choice["label"] for choice in last_step["choices"] if choice["label"] is not None]
    if labels_left:
        name = model.taxonomy.names[model.taxonomy.index[labels_left[0]]]
        return f"STOP was likelier than the best label left, {name}"
    if last_step["open"]:
        return "the evidence gave none of the labels left any chance"
    is_limited = config.max_labels is not None and (placed_count >= config.max_labels or config.paths == "many")
    if is_limited and placed_count < len(model.taxonomy):
        return f"any further label would pass max_labels={config.max_labels}"
    if config.paths == "one":
        return "its one path could go no deeper"
    return "every label is placed"
