"""A masked double DQN in plain torch, on the public interface alone. Copy it to start an algorithm of your own.

htc-gym train HTC-HPO-v0 --out runs/dqn --agent agents/dqn.py:DQN
htc-gym train HTC-HPO-Ask-v0 --out runs/dqn-ask --agent agents/dqn.py:DQN
"""

import copy
import math
import subprocess
import sys
from typing import NamedTuple

import torch
from torch import Tensor, nn

import htc_gym

N_ENVS = 64
BATCH_SIZE = 256
BUFFER_SIZE = 30_000
LEARNING_RATE = 2e-3
TAU = 0.02  # How far the target network moves towards the trained one in each update
N_EVALUATIONS = 10


class States(NamedTuple):
    """What the network reads of N episodes."""

    evidence: Tensor  # (N, L): each label's probability
    placed: Tensor  # (N, L)
    masks: Tensor  # (N, actions): L labels, STOP, and with `ask` L questions


class Transitions(NamedTuple):
    states: States
    actions: Tensor
    rewards: Tensor
    terminated: Tensor
    next_states: States


def read_states(observations, masks) -> States:
    """With `ask`, the belief takes the evidence's place, and only questions about uncertain labels are allowed."""
    placed = torch.as_tensor(observations["placed"])
    masks = torch.as_tensor(masks).clone()
    if "belief" not in observations:
        return States(torch.as_tensor(observations["document"]), placed, masks)
    belief = torch.as_tensor(observations["belief"])
    first_question = belief.shape[1] + 1
    masks[:, first_question:] &= belief * (1 - belief) > 0.05
    return States(belief, placed, masks)


def expected_f1(states: States) -> Tensor:
    expected_right = (states.evidence * states.placed).sum(1)
    return 2 * expected_right / (states.evidence.sum(1) + states.placed.sum(1) + 1e-6)


class QNetwork(nn.Module):
    """Values each label from its own evidence and a summary of the episode, with weights that all labels share."""

    def __init__(self, asks: bool) -> None:
        super().__init__()
        self.asks = asks
        n_inputs = 8 if asks else 5
        n_outputs = 2 if asks else 1  # The values of placing a label, and of asking about it
        self.layers = nn.Sequential(
            nn.Linear(n_inputs, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, n_outputs)
        )

    def forward(self, states: States) -> Tensor:
        """Return `(N, actions)` values, with -inf for illegal actions. STOP pays nothing, so its value is 0."""
        evidence, placed, masks = states
        stop = evidence.shape[1]
        # The network is run on each legal action but STOP.
        is_stop = torch.arange(masks.shape[1], device=masks.device) == stop
        rows, actions = torch.where(masks & ~is_stop)
        labels = actions % (stop + 1)
        is_question = actions > stop

        probabilities = evidence[rows, labels, None]
        summary = torch.stack([placed.sum(1), (evidence * placed).sum(1), evidence.sum(1)], 1).log1p()
        inputs = [4 * probabilities - 2, 4 * probabilities.sqrt() - 2, summary[rows]]
        if self.asks:
            askable_variance = (evidence * (1 - evidence) * masks[:, stop + 1 :]).sum(1, keepdim=True)
            inputs.append(8 * probabilities * (1 - probabilities))
            inputs.append(askable_variance[rows].log1p())
            inputs.append(4 * expected_f1(states)[rows, None])
        outputs = self.layers(torch.cat(inputs, 1))

        values = torch.zeros(masks.shape, device=masks.device).masked_fill(~masks, -torch.inf)
        values[rows, actions] = outputs.gather(1, is_question.long()[:, None])[:, 0]
        return values


class ReplayBuffer:
    """Keeps the latest `BUFFER_SIZE` transitions."""

    def __init__(self) -> None:
        self.columns: list[Tensor] = []  # One for each tensor of a transition
        self.n_added = 0

    def add(self, batch: Transitions) -> None:
        tensors = [*batch.states, batch.actions, batch.rewards, batch.terminated, *batch.next_states]
        if not self.columns:
            self.columns = [tensor.new_zeros(BUFFER_SIZE, *tensor.shape[1:]) for tensor in tensors]
        rows = (self.n_added + torch.arange(len(batch.actions))) % BUFFER_SIZE
        for column, tensor in zip(self.columns, tensors, strict=True):
            column[rows] = tensor
        self.n_added += len(rows)

    def sample(self, size: int) -> Transitions:
        rows = torch.randint(min(self.n_added, BUFFER_SIZE), (size,))
        tensors = [column[rows] for column in self.columns]
        actions, rewards, terminated = tensors[3:6]
        return Transitions(States(*tensors[:3]), actions, rewards, terminated, States(*tensors[6:]))


def double_q_loss(network: QNetwork, target_network: QNetwork, batch: Transitions) -> Tensor:
    with torch.no_grad():
        next_actions = network(batch.next_states).argmax(1, keepdim=True)
        next_values = target_network(batch.next_states).gather(1, next_actions)[:, 0]
        # Undiscounted, since only then do the rewards add up to F1.
        targets = batch.rewards + next_values * ~batch.terminated
    values = network(batch.states).gather(1, batch.actions[:, None])[:, 0]
    return (values - targets).square().mean()


class DQN(htc_gym.StepwiseAgent):
    class Options(htc_gym.Agent.Options):
        steps: int = 100_000  # Unless there is a budget of `env_steps`, as in `htc-gym benchmark`

    def __init__(self, config, encoder) -> None:
        super().__init__(config, encoder)
        self.network = QNetwork(self.asks)

    @classmethod
    def defaults(cls, settings) -> dict:
        if settings.get("ask") is None:
            return {"encoder": "evidence"}
        return {"encoder": "evidence", "ask": {"belief": True}}

    def action_values(self, observations, masks) -> Tensor:
        device = self.network.layers[0].weight.device
        states = read_states(observations, masks)
        return self.network(States(*(tensor.to(device) for tensor in states)))

    def get_state(self) -> dict:
        return {name: weights.cpu().numpy() for name, weights in self.network.state_dict().items()}

    def set_state(self, state: dict) -> None:
        self.network.load_state_dict({name: torch.tensor(weights) for name, weights in state.items()})

    def fit(self, task, tracker) -> None:
        env = htc_gym.envs.TorchEnv(task, N_ENVS, autoreset_mode="SameStep")
        network = self.network.to(env.device)
        target_network = copy.deepcopy(network)
        optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE)
        buffer = ReplayBuffer()
        observations, _ = env.reset(seed=self.config.seed)
        states = read_states(observations, env.action_masks())
        steps = self.config.env_steps or self.options.steps
        eval_interval = self.config.eval_interval or steps / N_EVALUATIONS
        n_updates = math.ceil(steps / N_ENVS)
        for update in range(n_updates):
            step = update * N_ENVS
            if step % eval_interval < N_ENVS and len(task.corpus.dev):
                scores = htc_gym.evaluate(self.act, task, split="dev")
                tracker.log({f"eval/{name}": value for name, value in scores.items()}, step)

            progress = update / n_updates
            transitions = self._step(env, states, epsilon=max(0.1, 1 - 4 * progress))
            buffer.add(transitions)
            states = transitions.next_states

            loss = double_q_loss(network, target_network, buffer.sample(BATCH_SIZE))
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - progress)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            for target_weights, weights in zip(target_network.parameters(), network.parameters(), strict=True):
                target_weights.data.lerp_(weights.data, TAU)
        tracker.log({"train/loss": loss.item()}, n_updates * N_ENVS)

    def _step(self, env, states: States, epsilon: float) -> Transitions:
        """Take an epsilon-greedy action in every env."""
        explores = torch.rand(N_ENVS, device=env.device) < epsilon
        greedy_actions = self.network(states).argmax(1)
        random_actions = states.masks.float().multinomial(1)[:, 0]
        actions = torch.where(explores, random_actions, greedy_actions)
        observations, rewards, terminated, _, _ = env.step(actions)
        next_states = read_states(observations, env.action_masks())
        if self.asks:
            # The env pays the score only on STOP. Paying each change in the expected score is far easier to learn.
            rewards = (rewards + expected_f1(next_states) - expected_f1(states)) * ~terminated
        return Transitions(states, actions, rewards, terminated, next_states)


if __name__ == "__main__":
    command = [sys.executable, "-m", "htc_gym", "train", "--agent", f"{__file__}:DQN", *sys.argv[1:]]
    sys.exit(subprocess.call(command))
