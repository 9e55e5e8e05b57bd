"""The taxonomy as indented text."""

from collections.abc import Callable, Iterator

import numpy as np

from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.progress import printable


def render_episode(taxonomy: Taxonomy, placed: np.ndarray, mask: np.ndarray, done: bool) -> list[str]:
    """The placed sub-tree, marked `[x]`, and the open choices, marked `[ ]`, each with its action number."""
    lines = [
        f"{'  ' * depth}[{'x' if placed[label] else ' '}] {label}: {describe(taxonomy, label)}"
        for depth, label in walk(taxonomy, lambda label: placed[label] or mask[label])
    ]
    if done:
        return [*lines, "finished"]
    return [*lines, f"[ ] {len(taxonomy)}: STOP"] if mask[-1] else lines


def render_answers(taxonomy: Taxonomy, answers: dict[int, int], budget: int) -> list[str]:
    """The questions in the order in which they were asked, and how many are left."""
    lines = [
        f"{'yes' if answer > 0 else 'no ':>3} {label}: {describe(taxonomy, label)}" for label, answer in answers.items()
    ]
    return [*lines, f"questions left: {budget - len(answers)}"]


def describe(taxonomy: Taxonomy, label: int) -> str:
    identifier, name = taxonomy.labels[label], taxonomy.names[label]
    return printable(identifier if identifier.endswith(name) else f"{identifier} {name}")


def walk(taxonomy: Taxonomy, shown: Callable[[int], bool]) -> Iterator[tuple[int, int]]:
    """Depth and label of the shown labels, depth first. One with several parents comes under the first only."""
    children, seen = taxonomy.children, set()
    stack = [(-1, len(taxonomy))]
    while stack:
        depth, label = stack.pop()
        if label in seen:
            continue
        seen.add(label)
        if depth >= 0:
            yield depth, label
        below = children.indices[children.indptr[label] : children.indptr[label + 1]].tolist()
        stack += [(depth + 1, child) for child in reversed(below) if shown(child)]
