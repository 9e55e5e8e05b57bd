"""Steps a second of our envs and of CartPole-v1, timed in the same run, as a Markdown table.

    python scripts/benchmark_envs.py my-corpus

The env has its default settings, and so 256-float observations. Without a corpus, it is HTC-Synthetic-v0 with 103
labels. Actions are recorded first and then replayed, so that choosing them is not timed. Resets are.
"""

import argparse
import math
import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from measuring import print_cells, print_head

import htc_gym

STOP_PROBABILITY = 0.2
VECTOR_SIZE = 1024
# A single env is played for this many times as many steps as a vector env, so that its time can be measured as well.
SINGLE_STEPS_FACTOR = 33


def random_actions(info: dict, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return a random legal action for each env."""
    if "action_mask" not in info:  # CartPole
        return rng.integers(2, size=shape)
    preference = rng.random(info["action_mask"].shape) * info["action_mask"]
    preference[..., -1] = np.where(rng.random(shape) < STOP_PROBABILITY, 2, 1e-9)
    return preference.argmax(-1)


def play(env: gym.Env | VectorEnv, steps: int, act: Callable[[dict], np.ndarray]) -> None:
    is_single = isinstance(env, gym.Env)
    _, info = env.reset(seed=0)
    for _ in range(steps):
        _, _, terminated, truncated, info = env.step(act(info))
        if is_single and (terminated or truncated):
            _, info = env.reset()


def record(env: gym.Env | VectorEnv, steps: int) -> Callable[[], None]:
    """Play random actions, and return a function that replays them."""
    rng = np.random.default_rng(0)
    actions = []

    def act_and_record(info: dict) -> np.ndarray:
        actions.append(random_actions(info, env.action_space.shape, rng))
        return actions[-1]

    def replay() -> None:
        remaining = iter(actions)
        play(env, steps, lambda _: next(remaining))

    play(env, steps, act_and_record)
    return replay


def compare(ours: gym.Env | VectorEnv, peer: gym.Env | VectorEnv, steps: int, turns: int) -> None:
    """Print a row of the table."""
    replays = [record(ours, steps), record(peer, steps)]
    seconds = np.empty((turns, len(replays)))
    # In turns, so that a change in the machine's speed meets both alike.
    for turn in range(turns):
        for column, replay in enumerate(replays):
            started = time.perf_counter()
            replay()
            seconds[turn, column] = time.perf_counter() - started
    envs = math.prod(ours.action_space.shape)
    our_rate, peer_rate = steps * envs / np.median(seconds, axis=0)
    print_cells(f"{envs:,}", f"{our_rate:,.0f}", f"{peer_rate:,.0f}", f"{our_rate / peer_rate:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", help="an env id, a corpus folder or a file")
    parser.add_argument("--documents", type=int, default=20_000, help="how many to generate, if no data is named")
    parser.add_argument("--steps", type=int, default=300, help="of the vector envs, in each turn")
    parser.add_argument("--turns", type=int, default=15)
    arguments = parser.parse_args()
    if arguments.data:
        htc_gym.register("HTC-Timed-v0", arguments.data)
    else:
        options = {"labels": 103, "depth": 4, "documents": arguments.documents}
        htc_gym.register("HTC-Timed-v0", "HTC-Synthetic-v0", data_options=options)

    print_head("Envs", "htc-gym", "CartPole-v1", "Ratio")
    compare(gym.make("HTC-Timed-v0"), gym.make("CartPole-v1"), SINGLE_STEPS_FACTOR * arguments.steps, arguments.turns)
    ours = gym.make_vec("HTC-Timed-v0", VECTOR_SIZE)
    peer = gym.make_vec("CartPole-v1", VECTOR_SIZE)
    compare(ours, peer, arguments.steps, arguments.turns)


if __name__ == "__main__":
    main()
