"""Steps a second of our envs and of CartPole-v1, timed in the same run, as a Markdown table.

python scripts/benchmark_envs.py my-corpus

The env has its default settings, and so 256-float observations. Without a corpus, it is HTC-Synthetic-v0 with 103
labels. Actions are recorded first and then replayed, so that choosing them is not timed. Resets are.
"""

import argparse
import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np

import htc_gym

GENERATED = {"data_options": {"labels": 103, "depth": 4, "documents": 20_000}}
STOP_CHANCE = 0.2
REPEATS = 15


def choose(info: dict, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    if "action_mask" not in info:
        return rng.integers(2, size=shape)
    preference = rng.random(info["action_mask"].shape) * info["action_mask"]
    preference[..., -1] = np.where(rng.random(shape) < STOP_CHANCE, 2, 1e-9)
    return preference.argmax(-1)


def play(env, steps: int, act: Callable[[dict], np.ndarray]) -> float:
    single = isinstance(env, gym.Env)
    _, info = env.reset(seed=0)
    started = time.perf_counter()
    for _ in range(steps):
        _, _, terminated, truncated, info = env.step(act(info))
        if single and (terminated or truncated):
            _, info = env.reset()
    return time.perf_counter() - started


def recorded(env, steps: int) -> Callable[[], float]:
    """A function that replays one recording, and gives its steps a second."""
    rng, actions, shape = np.random.default_rng(0), [], env.action_space.shape

    def record(info: dict) -> np.ndarray:
        actions.append(choose(info, shape, rng))
        return actions[-1]

    def replay() -> float:
        left = iter(actions)
        return steps * np.prod(shape) / play(env, steps, lambda _: next(left))

    play(env, steps, record)
    return replay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", help="an env id, a corpus folder or a file")
    data = parser.parse_args().data
    htc_gym.register("HTC-Timed-v0", data or "HTC-Synthetic-v0", **({} if data else GENERATED))
    print("| Envs | htc-gym | CartPole-v1 | Ratio |\n|---|---|---|---|")
    for title, make, steps in (("1", gym.make, 10_000), ("1,024", lambda *a, **k: gym.make_vec(*a, 1024, **k), 300)):
        replays = [recorded(make("HTC-Timed-v0"), steps), recorded(make("CartPole-v1"), steps)]
        # In turns, so that a change in the machine's speed meets both alike.
        ours, peer = np.median([[replay() for replay in replays] for _ in range(REPEATS)], axis=0)
        print(f"| {title} | {ours:,.0f} | {peer:,.0f} | {ours / peer:.2f} |")


if __name__ == "__main__":
    main()
