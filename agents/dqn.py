"""A masked double DQN in plain torch, on the public interface alone. Copy it to start an algorithm of your own.

python agents/dqn.py HTC-HPO-v0 --out runs/dqn
"""

import argparse
import copy

import torch
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

import htc_gym

ENVS, BATCH, MEMORY = 64, 256, 30_000
LEARNING_RATE, TARGET_RATE = 2e-3, 0.02
EVALUATIONS = 10


class QNetwork(nn.Module):
    """Values each label from its own evidence and a summary of the episode, with weights that all labels share."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(5, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, evidence: Tensor, placed: Tensor, masks: Tensor) -> Tensor:
        """`(N, L + 1)` values, with -inf for illegal actions. STOP pays nothing, so its value is 0."""
        summary = torch.stack([placed.sum(1), (evidence * placed).sum(1), evidence.sum(1)], 1).log1p()
        rows, labels = torch.where(masks[:, :-1])
        chances = evidence[rows, labels, None]
        values = torch.zeros(masks.shape, device=masks.device).masked_fill(~masks, -torch.inf)
        values[rows, labels] = self.layers(torch.cat([4 * chances - 2, 4 * chances.sqrt() - 2, summary[rows]], 1))[:, 0]
        return values


def train(data: str, out: str, steps: int = 100_000, seed: int = 0, device: str = "auto") -> dict[str, float]:
    """Train for `steps` env steps, log dev curves to `out`, and return the test scores."""
    torch.manual_seed(seed)
    task = {"encoder": "evidence", "device": device}
    env = htc_gym.envs.TorchEnv(data, ENVS, autoreset_mode="SameStep", **task)
    network = QNetwork().to(env.device)
    target, optimizer = copy.deepcopy(network), torch.optim.Adam(network.parameters(), LEARNING_RATE)

    @torch.no_grad()
    def greedy(observations, masks) -> Tensor:
        state = (observations["document"], observations["placed"], masks)
        return network(*(torch.as_tensor(part, device=env.device) for part in state)).argmax(1)

    observations, _ = env.reset(seed=seed)
    memory: list[Tensor] = []
    updates = steps // ENVS
    with SummaryWriter(out) as writer:
        for update in range(updates):
            masks = env.action_masks()
            explore = torch.rand(ENVS, device=env.device) < max(0.1, 1 - 4 * update / updates)
            actions = torch.where(explore, masks.float().multinomial(1)[:, 0], greedy(observations, masks))
            following, rewards, ended, _, _ = env.step(actions)
            step = (observations["document"], observations["placed"], masks, actions, rewards, ended)
            step += (following["placed"], env.action_masks())
            observations = following

            memory = memory or [part.new_zeros(MEMORY, *part.shape[1:]) for part in step]
            for kept, part in zip(memory, step, strict=True):
                kept[(update * ENVS + torch.arange(ENVS)) % MEMORY] = part
            drawn = torch.randint(min(MEMORY, (update + 1) * ENVS), (BATCH,))
            loss = double_q_loss(network, target, *(kept[drawn] for kept in memory))
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - update / updates)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            for slow, fast in zip(target.parameters(), network.parameters(), strict=True):
                slow.data.lerp_(fast.data, TARGET_RATE)

            if (update + 1) % max(1, updates // EVALUATIONS) == 0:
                for name, value in htc_gym.evaluate(greedy, data, split="dev", **task).items():
                    writer.add_scalar(f"eval/{name}", value, (update + 1) * ENVS)
    return htc_gym.evaluate(greedy, data, split="test", **task)


def double_q_loss(network, target, evidence, placed, masks, actions, rewards, ended, next_placed, next_masks) -> Tensor:
    with torch.no_grad():
        best = network(evidence, next_placed, next_masks).argmax(1, keepdim=True)
        # Undiscounted, since only then do the rewards add up to F1.
        wanted = rewards + target(evidence, next_placed, next_masks).gather(1, best)[:, 0] * ~ended
    return (network(evidence, placed, masks).gather(1, actions[:, None])[:, 0] - wanted).square().mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--out", required=True, help="a folder for the TensorBoard curves")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    print(train(**vars(parser.parse_args())))
