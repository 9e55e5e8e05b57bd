"""TorchRL's PPO loss and collector, with a masked categorical policy. Needs `pip install torchrl`.

python agents/torchrl_ppo.py HTC-HPO-v0 --out runs/torchrl
"""

import argparse
import json

import gymnasium as gym
import numpy as np
import torch
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter
from torchrl.collectors import Collector
from torchrl.envs import GymWrapper, SerialEnv
from torchrl.modules import MaskedCategorical, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

import htc_gym

N_ENVS = 8
STEPS_PER_BATCH = 512
MINIBATCH_SIZE = 128
N_EPOCHS = 4


class Actor(nn.Module):
    """A label's logit from its own evidence and the count placed, with weights that all labels share. STOP's is 0."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))

    def forward(self, evidence: Tensor, placed: Tensor) -> Tensor:
        log_count = placed.sum(-1, keepdim=True).log1p().expand_as(evidence)
        label_logits = self.layers(torch.stack([4 * evidence - 2, log_count], -1))[..., 0]
        return nn.functional.pad(label_logits, (0, 1))


class Critic(nn.Module):
    """A state's value from the count placed, the evidence for those labels, and all the evidence."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, 1))

    def forward(self, evidence: Tensor, placed: Tensor) -> Tensor:
        totals = torch.stack([placed.float(), evidence * placed, evidence], -2).sum(-1)
        return self.layers(totals.log1p())


def train(data: str, out: str, steps: int, seed: int = 0) -> dict[str, float]:
    """Train for `steps` env steps, log dev curves to `out`, and return the test scores."""
    torch.manual_seed(seed)
    htc_gym.register("HTC-TorchRL-v0", data, encoder="evidence")

    def make_env() -> GymWrapper:
        env = htc_gym.wrappers.MaskInObservation(gym.make("HTC-TorchRL-v0"), "torchrl")
        return GymWrapper(env, categorical_action_encoding=True)

    envs = SerialEnv(N_ENVS, make_env)
    network = Actor()
    envs.set_seed(seed)
    actor = ProbabilisticActor(
        TensorDictModule(network, ["document", "placed"], ["logits"]),
        in_keys={"logits": "logits", "mask": "action_mask"},
        distribution_class=MaskedCategorical,
        return_log_prob=True,
    )
    critic = ValueOperator(Critic(), ["document", "placed"])
    # Undiscounted, since only then do the rewards add up to F1.
    advantages = GAE(gamma=1, lmbda=0.9, value_network=critic, average_gae=True)
    objective = ClipPPOLoss(actor, critic, entropy_bonus=False)
    optimizer = torch.optim.Adam(objective.parameters(), 0.01)

    @torch.no_grad()
    def greedy(observations: dict[str, np.ndarray], masks: np.ndarray) -> np.ndarray:
        logits = network(torch.as_tensor(observations["document"]), torch.as_tensor(observations["placed"]))
        return np.where(masks, logits.numpy(), -np.inf).argmax(1)

    frames = max(steps // STEPS_PER_BATCH, 1) * STEPS_PER_BATCH
    collector = Collector(
        envs, actor, frames_per_batch=STEPS_PER_BATCH, total_frames=frames, auto_register_policy_transforms=False
    )
    with SummaryWriter(out) as writer:
        for iteration, batch in enumerate(collector, 1):
            with torch.no_grad():
                batch = advantages(batch).reshape(-1)
            for _ in range(N_EPOCHS):
                for rows in torch.randperm(len(batch)).split(MINIBATCH_SIZE):
                    losses = objective(batch[rows])
                    loss = losses["loss_objective"] + losses["loss_critic"]
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
            if iteration % 4 == 0:
                for name, value in htc_gym.evaluate(greedy, "HTC-TorchRL-v0", split="dev").items():
                    writer.add_scalar(f"eval/{name}", value, iteration * STEPS_PER_BATCH)
    collector.shutdown()
    return htc_gym.evaluate(greedy, "HTC-TorchRL-v0", split="test")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--out", required=True, help="a folder for the TensorBoard curves")
    parser.add_argument("--steps", type=int, default=20_480)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(json.dumps(train(args.data, args.out, args.steps, args.seed)))
