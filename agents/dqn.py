"""A masked double DQN in plain torch, on the public interface alone. Copy it to start an algorithm of your own.

htc-gym train HTC-HPO-v0 --out runs/dqn --agent agents/dqn.py:DQN
htc-gym train HTC-HPO-Ask-v0 --out runs/dqn-ask --agent agents/dqn.py:DQN
"""

import copy
import subprocess
import sys

import torch
from torch import Tensor, nn

import htc_gym

ENVS, BATCH, MEMORY = 64, 256, 30_000
LEARNING_RATE, TARGET_RATE = 2e-3, 0.02
EVALUATIONS = 10


class QNetwork(nn.Module):
    """Values each label from its own evidence and a summary of the episode, with weights that all labels share."""

    def __init__(self, asks: bool) -> None:
        super().__init__()
        inputs, outputs = (8, 2) if asks else (5, 1)
        self.layers = nn.Sequential(
            nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, outputs)
        )

    def forward(self, evidence: Tensor, placed: Tensor, masks: Tensor) -> Tensor:
        """`(N, actions)` values, with -inf for illegal actions. STOP pays nothing, so its value is 0."""
        size = evidence.shape[1]
        summary = torch.stack([placed.sum(1), (evidence * placed).sum(1), evidence.sum(1)], 1).log1p()
        rows, actions = torch.where(masks & (torch.arange(masks.shape[1], device=masks.device) != size))
        probabilities = evidence[rows, actions % (size + 1), None]
        inputs = [4 * probabilities - 2, 4 * probabilities.sqrt() - 2, summary[rows]]
        if masks.shape[1] > size + 1:
            doubt = (evidence * (1 - evidence) * masks[:, size + 1 :]).sum(1, keepdim=True)
            inputs += [
                8 * probabilities * (1 - probabilities),
                doubt[rows].log1p(),
                4 * expected_f1(evidence, placed)[rows, None],
            ]
        values = torch.zeros(masks.shape, device=masks.device).masked_fill(~masks, -torch.inf)
        values[rows, actions] = self.layers(torch.cat(inputs, 1)).gather(1, (actions > size).long()[:, None])[:, 0]
        return values


def view(observations, masks) -> tuple[Tensor, Tensor, Tensor]:
    """What the network reads. With `ask`, that is the belief, and only questions about doubtful labels are open."""
    evidence = torch.as_tensor(observations.get("belief", observations["document"]))
    masks = torch.as_tensor(masks).clone()
    if "belief" in observations:
        masks[:, evidence.shape[1] + 1 :] &= evidence * (1 - evidence) > 0.05
    return evidence, torch.as_tensor(observations["placed"]), masks


def expected_f1(belief: Tensor, placed: Tensor) -> Tensor:
    return 2 * (belief * placed).sum(1) / (belief.sum(1) + placed.sum(1) + 1e-6)


class DQN(htc_gym.StepwiseAgent):
    class Options(htc_gym.Agent.Options):
        steps: int = 100_000  # --set agent_options.steps=N

    def __init__(self, config, encoder) -> None:
        super().__init__(config, encoder)
        self.network = QNetwork(self.asks)

    @classmethod
    def defaults(cls, settings) -> dict:
        return {"encoder": "evidence"} | ({} if settings.get("ask") is None else {"ask": {"belief": True}})

    def action_values(self, observations, masks) -> Tensor:
        device = self.network.layers[0].weight.device
        return self.network(*(part.to(device) for part in view(observations, masks)))

    def get_state(self) -> dict:
        return {name: weights.cpu().numpy() for name, weights in self.network.state_dict().items()}

    def set_state(self, state: dict) -> None:
        self.network.load_state_dict({name: torch.tensor(weights) for name, weights in state.items()})

    def fit(self, task, tracker) -> None:
        env = htc_gym.envs.TorchEnv(task, ENVS, autoreset_mode="SameStep")
        network = self.network.to(env.device)
        target, optimizer = copy.deepcopy(network), torch.optim.Adam(network.parameters(), LEARNING_RATE)
        observations, _ = env.reset(seed=self.config.seed)
        memory: list[Tensor] = []
        updates = self.options.steps // ENVS
        for update in range(updates):
            if update % max(1, updates // EVALUATIONS) == 0 and len(task.corpus.dev):
                scores = htc_gym.evaluate(self.act, task, split="dev")
                tracker.log({f"eval/{name}": value for name, value in scores.items()}, update * ENVS)

            evidence, placed, masks = view(observations, env.action_masks())
            explore = torch.rand(ENVS, device=env.device) < max(0.1, 1 - 4 * update / updates)
            greedy = self.action_values(observations, masks).argmax(1)
            actions = torch.where(explore, masks.float().multinomial(1)[:, 0], greedy)
            following, rewards, ended, _, _ = env.step(actions)
            after = view(following, env.action_masks())
            if self.asks:
                # The env pays the score only on STOP. Paying each change in the expected score is far easier to learn.
                rewards = (rewards + expected_f1(*after[:2]) - expected_f1(evidence, placed)) * ~ended
            step = (evidence, placed, masks, actions, rewards, ended, *after)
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
        tracker.log({"train/loss": loss.item()}, updates * ENVS)


def double_q_loss(network, target, evidence, placed, masks, actions, rewards, ended, *after) -> Tensor:
    with torch.no_grad():
        best = network(*after).argmax(1, keepdim=True)
        # Undiscounted, since only then do the rewards add up to F1.
        wanted = rewards + target(*after).gather(1, best)[:, 0] * ~ended
    return (network(evidence, placed, masks).gather(1, actions[:, None])[:, 0] - wanted).square().mean()


if __name__ == "__main__":
    sys.exit(subprocess.call([sys.executable, "-m", "htc_gym", "train", "--agent", f"{__file__}:DQN", *sys.argv[1:]]))
