"""RLlib's PPO with a module that masks its logits. RLlib pins Gymnasium, so it needs an environment of its own.

scripts/rllib HTC-HPO-v0 --out runs/rllib
"""

import argparse
import json

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.tune.registry import register_env
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

import htc_gym

STEPS_PER_BATCH = 1024


class MaskedModule(TorchRLModule, ValueFunctionAPI):
    """A label's logit comes from its own evidence and the count placed, with weights that all labels share."""

    def setup(self) -> None:
        self.actor = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))
        self.critic = nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, 1))

    def _forward(self, batch: dict, **kwargs) -> dict[str, Tensor]:
        evidence, placed = self._evidence_and_placed(batch)
        log_count = placed.sum(1, keepdim=True).log1p().expand_as(evidence)
        label_logits = self.actor(torch.stack([4 * evidence - 2, log_count], -1))[..., 0]
        logits = nn.functional.pad(label_logits, (0, 1))  # STOP's is 0.
        is_illegal = batch[Columns.OBS]["action_mask"] == 0
        # Finite, since entropy over -inf logits is NaN.
        return {Columns.ACTION_DIST_INPUTS: logits.masked_fill(is_illegal, -1e9)}

    def compute_values(self, batch: dict, embeddings: None = None) -> Tensor:
        evidence, placed = self._evidence_and_placed(batch)
        totals = torch.stack([placed, evidence * placed, evidence], 1).sum(2)
        return self.critic(totals.log1p())[:, 0]

    def _evidence_and_placed(self, batch: dict) -> tuple[Tensor, Tensor]:
        observations = batch[Columns.OBS]["observations"]
        return observations["document"], observations["placed"].float()


def train(data: str, out: str, steps: int, seed: int = 0) -> dict[str, float]:
    """Train for `steps` env steps, log dev curves to `out`, and return the test scores."""

    def make_env(_: dict) -> gym.Env:
        # Registered here, so that it also works in a worker process.
        if "HTC-RLlib-v0" not in gym.registry:
            htc_gym.register("HTC-RLlib-v0", data, encoder="evidence")
        return htc_gym.wrappers.MaskInObservation(gym.make("HTC-RLlib-v0"), "rllib")

    register_env("htc", make_env)
    config = PPOConfig()
    config.environment("htc")
    config.debugging(seed=seed)
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=8)
    config.rl_module(rl_module_spec=RLModuleSpec(module_class=MaskedModule))
    # Undiscounted, since only then do the rewards add up to F1.
    config.training(gamma=1, lambda_=0.9, lr=0.01, train_batch_size_per_learner=STEPS_PER_BATCH, num_epochs=4)
    ppo = config.build_algo()

    def greedy(observations: dict[str, np.ndarray], masks: np.ndarray) -> Tensor:
        tensors = {key: torch.as_tensor(value) for key, value in observations.items()}
        batch = {Columns.OBS: {"observations": tensors, "action_mask": torch.as_tensor(masks)}}
        return ppo.get_module().forward_inference(batch)[Columns.ACTION_DIST_INPUTS].argmax(1)

    with SummaryWriter(out) as writer:
        for iteration in range(1, steps // STEPS_PER_BATCH + 1):
            ppo.train()
            if iteration % 2 == 0:
                for name, value in htc_gym.evaluate(greedy, "HTC-RLlib-v0", split="dev").items():
                    writer.add_scalar(f"eval/{name}", value, iteration * STEPS_PER_BATCH)
    scores = htc_gym.evaluate(greedy, "HTC-RLlib-v0", split="test")
    ppo.stop()
    return scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--out", required=True, help="a folder for the TensorBoard curves")
    parser.add_argument("--steps", type=int, default=20_480)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(json.dumps(train(args.data, args.out, args.steps, args.seed)))
