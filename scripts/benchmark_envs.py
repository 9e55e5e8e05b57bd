"""Steps a second of our envs and of CartPole-v1, timed in the same run, as a Markdown table.

The task is HTC-Synthetic-v0 with 103 labels and 256-float observations. Actions are recorded first and then replayed,
so that choosing them is not timed. Resets are.
"""

import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np

import htc_gym  # noqa: F401

TASK = {"data_options": {"labels": 103, "depth": 4, "documents": 20_000}}
STOP_CHANCE = 0.2
REPEATS = 5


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


def steps_a_second(env, steps: int) -> float:
    rng, actions, shape = np.random.default_rng(0), [], env.action_space.shape

    def record(info: dict) -> np.ndarray:
        actions.append(choose(info, shape, rng))
        return actions[-1]

    def replay() -> float:
        recorded = iter(actions)
        return play(env, steps, lambda _: next(recorded))

    play(env, steps, record)
    return steps * np.prod(shape) / np.median([replay() for _ in range(REPEATS)])


def main() -> None:
    print("| Envs | htc-gym | CartPole-v1 | Ratio |\n|---|---|---|---|")
    for title, make, steps in (("1", gym.make, 20_000), ("1,024", lambda *a, **k: gym.make_vec(*a, 1024, **k), 500)):
        ours, peer = steps_a_second(make("HTC-Synthetic-v0", **TASK), steps), steps_a_second(make("CartPole-v1"), steps)
        print(f"| {title} | {ours:,.0f} | {peer:,.0f} | {ours / peer:.2f} |")


if __name__ == "__main__":
    main()
