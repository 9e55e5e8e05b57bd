"""What test_processes.py runs both alone and under torchrun."""

import sys
from pathlib import Path
from unittest import mock

import torch
from safetensors.numpy import save_file

from htc_gym.agents.learning.minibatches import Supervised
from htc_gym.agents.learning.optimizers import Optimizer
from htc_gym.agents.learning.self_critical import SelfCritical
from htc_gym.agents.registry import agent_class
from htc_gym.envs.task import Task
from htc_gym.training.train import resolve_config
from htc_gym.utils.processes import group, join_process_group


def fixed_draw(count, device):
    """In place of the random numbers, of which each process has its own."""
    return torch.full((count,), 0.3)


def results(data, model, home):
    settings = {"data": data, "agent": "hilap", "device": "cpu"}
    with (
        mock.patch.dict("os.environ", HTC_GYM_DATA=str(home)),
        mock.patch("htc_gym.agents.rollouts.play.draw", fixed_draw),
    ):
        found = {"embeddings": Task(resolve_config(settings | {"encoder": f"frozen:{model}"})).features("train")}
        for encoder in ("textcnn", f"token:{model}"):
            task = Task(config := resolve_config(settings | {"encoder": encoder}))
            task.features("train")
            agent = agent_class("hilap")(config, task.encoder)
            policy = agent.policy
            first, second = (kind(policy, task, config, agent.supervised_loss) for kind in (Supervised, SelfCritical))
            Optimizer(policy, 0.1, 0, 1)  # It decides whose gradients are sparse.
            # Batches that split unevenly, and that leave a process with nothing.
            for method, count in ((first, 7), (second, 7), (second, 1)):
                policy.zero_grad()
                loss, measures, _ = method._data_parallel(method.batch_loss, torch.arange(count))
                loss.backward()
                name = f"{encoder[:5]} {method.name} {count}"
                found[f"{name} loss"] = torch.tensor([measures["train/loss"]]).numpy()
                for part, weights in policy.named_parameters():
                    if weights.grad is not None:
                        found[f"{name} {part}"] = weights.grad.to_dense().clone().numpy()
    return found


if __name__ == "__main__":
    data, model, out = map(Path, sys.argv[1:])
    with join_process_group("cpu"):
        assert group.size == 2
        save_file(results(data, model, out / "shared"), out / f"{group.rank}.safetensors")
    threads = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    assert not any("gloo" in name for name in threads), "a thread that outlives the group can abort the exit"
