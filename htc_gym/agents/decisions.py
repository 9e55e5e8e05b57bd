"""What any agent decides for a batch of documents, in a form whose size does not grow with the taxonomy."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from htc_gym.agents.base import Agent
from htc_gym.agents.episodic import EpisodicAgent
from htc_gym.encoders.base import Features
from htc_gym.rollouts.episodes import ShortlistBoard
from htc_gym.rollouts.play import decide, roll_out


class Decisions(NamedTuple):
    logits: sparse.csr_array  # An entry for each label placed, never above an ancestor's
    inconsistent: int = 0  # The documents whose labels lacked an ancestor until it was added


@torch.no_grad()
def decisions(agent: Agent, features: Features) -> Decisions:
    if type(agent).predict is not EpisodicAgent.predict:
        return from_dense(agent, *agent.predict(features))
    assert isinstance(agent, EpisodicAgent)
    logits_of, encoded = agent.actor(features)
    if encoded.candidates is None or not ShortlistBoard.fits(encoded, agent.rules):
        return from_dense(agent, *decide(logits_of, encoded, agent.rules))
    with torch.inference_mode():
        roll_out(logits_of, encoded, board := ShortlistBoard(encoded, agent.rules))
    return Decisions(board.placed(encoded.label_logits))  # Evidence is never above a parent's.


def from_dense(agent: Agent, placed: np.ndarray, logits: np.ndarray) -> Decisions:
    taxonomy, (rows, labels) = agent.encoder.taxonomy, np.nonzero(placed)
    above = taxonomy.lineage[labels]
    capped = logits[rows.repeat(np.diff(above.indptr)), above.indices]
    capped = np.minimum.reduceat(capped, above.indptr[:-1]) if len(rows) else capped
    starts = np.searchsorted(rows, np.arange(len(placed) + 1))
    lacking = taxonomy.close(logits > 0).sum(axis=1) > (logits > 0).sum(1) if agent.adds_ancestors else []
    return Decisions(sparse.csr_array((capped, labels, starts), placed.shape), int(np.sum(lacking)))
