"""Tianshou's DQN, which finds the mask in the observation. Needs `pip install "tianshou>=2"`.

python agents/tianshou_dqn.py HTC-HPO-v0 --out runs/tianshou
"""

import argparse
import json

import gymnasium as gym
import numpy as np
import torch
from tianshou.algorithm import DQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Batch, Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils.torch_utils import policy_within_training_step
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

import htc_gym

N_ENVS = 8
STEPS_PER_UPDATE = 16
BATCH_SIZE = 64
BUFFER_SIZE = 20_000
N_EVALUATIONS = 10


class QNetwork(nn.Module):
    """Values each label from its own evidence and the episode so far. STOP pays nothing, so its value is 0."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, obs: Batch, state: None = None, info: Batch | None = None) -> tuple[Tensor, None]:
        evidence = torch.as_tensor(obs.document)
        placed = torch.as_tensor(obs.placed)
        log_count = placed.sum(1, keepdim=True).log1p()
        log_evidence_left = (evidence * (1 - placed)).sum(1, keepdim=True).log1p()
        inputs = torch.stack(torch.broadcast_tensors(4 * evidence - 2, log_count, log_evidence_left), -1)
        # One more label moves F1 less the more there are.
        label_values = self.layers(inputs)[..., 0] / log_count.exp()
        return nn.functional.pad(label_values, (0, 1)), state


def train(data: str, out: str, steps: int, seed: int = 0) -> dict[str, float]:
    """Train for `steps` env steps, log dev curves to `out`, and return the test scores."""
    torch.manual_seed(seed)
    np.random.seed(seed)
    htc_gym.register("HTC-Tianshou-v0", data, encoder="evidence")

    def make_env() -> gym.Env:
        return htc_gym.wrappers.MaskInObservation(gym.make("HTC-Tianshou-v0"), "tianshou")

    envs = DummyVectorEnv([make_env] * N_ENVS)
    envs.seed(seed)
    policy = DiscreteQLearningPolicy(model=QNetwork(), action_space=envs.action_space[0])
    # Undiscounted, since only then do the rewards add up to F1.
    dqn = DQN(policy=policy, optim=AdamOptimizerFactory(lr=3e-3), gamma=1, target_update_freq=10)
    collector = Collector(dqn, envs, VectorReplayBuffer(BUFFER_SIZE, N_ENVS), exploration_noise=True)
    collector.reset()

    @torch.no_grad()
    def greedy(observations: dict[str, np.ndarray], masks: np.ndarray) -> np.ndarray:
        return policy(Batch(obs=Batch(obs=observations, mask=masks), info=None)).act

    updates = steps // STEPS_PER_UPDATE
    with SummaryWriter(out) as writer:
        for update in range(1, updates + 1):
            policy.set_eps_training(max(0.1, 1 - 3 * update / updates))
            with policy_within_training_step(policy):
                collector.collect(n_step=STEPS_PER_UPDATE)
                dqn.update(collector.buffer, BATCH_SIZE)
            if update % max(1, updates // N_EVALUATIONS) == 0:
                for name, value in htc_gym.evaluate(greedy, "HTC-Tianshou-v0", split="dev").items():
                    writer.add_scalar(f"eval/{name}", value, update * STEPS_PER_UPDATE)
    return htc_gym.evaluate(greedy, "HTC-Tianshou-v0", split="test")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--out", required=True, help="a folder for the TensorBoard curves")
    parser.add_argument("--steps", type=int, default=40_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(json.dumps(train(args.data, args.out, args.steps, args.seed)))
