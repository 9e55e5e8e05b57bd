"""Draws how a trained run files one text: the labels that it places, in order, beside some that it passes over.

The README's picture is of a default run on HTC-HPO-v0:

python scripts/plot_path.py docs/path.png runs/hpo "Progressive weakness of the muscles of the hand."
"""

import argparse
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from htc_gym.corpus import Documents
from htc_gym.evaluation.explanation import explain
from htc_gym.model.model import Model
from htc_gym.taxonomy import Taxonomy, marked

PASSED_OVER_PER_LEVEL = 2


class Box(NamedTuple):
    x: float
    y: float  # It grows downwards.
    parents: list[int]  # Those that were placed


def steps_by_label(model: Model, document: Documents) -> dict[int, int]:
    """Return the step at which each label was placed, counting from 1."""
    steps = {}
    without_stop = explain(model, document)["steps"][:-1]
    for number, step in enumerate(without_stop, 1):
        for label in [step["chosen"], *step["ancestors"]]:
            steps[model.taxonomy.index[label]] = number
    return steps


def lay_out(taxonomy: Taxonomy, probabilities: np.ndarray, steps: dict[int, int]) -> dict[int, Box]:
    """Return a box for the root, each placed label, and the likeliest labels passed over. A level is a column."""
    root = len(taxonomy)
    all_parents = taxonomy.children.T.tocsr()
    parents = {}
    for label in range(root):
        parents[label] = [parent for parent in marked(all_parents, label) if parent in steps or parent == root]
    offered = [label for label in np.argsort(-probabilities) if parents[label]]

    boxes = {root: Box(-0.15, 0.0, [])}
    deepest_level = max(taxonomy.levels[label] for label in steps)
    for level in range(1, deepest_level + 1):
        on_level = [label for label in offered if taxonomy.levels[label] == level]
        placed = [label for label in on_level if label in steps]
        passed_over = [label for label in on_level if label not in steps][:PASSED_OVER_PER_LEVEL]
        column = passed_over[:1] + placed + passed_over[1:]
        # In the order of their parents, so that few lines cross.
        column.sort(key=lambda label: np.mean([boxes[parent].y for parent in parents[label]]))
        for row, label in enumerate(column):
            boxes[label] = Box(level, row - (len(column) - 1) / 2, parents[label])
    return boxes


def draw_box(axes, box: Box, text: str, fill: str, ink: str) -> None:
    frame = {"boxstyle": "round,pad=0.4", "facecolor": fill, "edgecolor": ink}
    axes.text(box.x, box.y, text, ha="center", va="center", fontsize=9, color=ink, bbox=frame, parse_math=False)


def draw(text: str, taxonomy: Taxonomy, probabilities: np.ndarray, steps: dict[int, int]) -> Figure:
    boxes = lay_out(taxonomy, probabilities, steps)
    right = max(box.x for box in boxes.values())
    top = min(box.y for box in boxes.values())
    bottom = max(box.y for box in boxes.values())
    figure = Figure(figsize=(2.1 * (right + 1.4), 0.95 * (bottom - top + 1)), layout="constrained")
    axes = figure.subplots()
    for label, box in boxes.items():
        if label == len(taxonomy):
            draw_box(axes, box, textwrap.fill(f"\u201c{text}\u201d", 26), fill="#fff3d6", ink="black")
            continue
        name = textwrap.fill(taxonomy.names[label], 22)
        percentage = f"{probabilities[label]:.0%}"
        if label in steps:
            draw_box(axes, box, f"{name}\nstep {steps[label]}, {percentage}", fill="#cfe6f5", ink="black")
            line = {"color": "#0072b2", "linewidth": 2}
        else:
            draw_box(axes, box, f"{name}\n{percentage}", fill="white", ink="#777777")
            line = {"color": "#cccccc", "linewidth": 1}
        for parent in box.parents:
            axes.plot([boxes[parent].x, box.x], [boxes[parent].y, box.y], **line)
    axes.set(xlim=(-0.75, right + 0.5), ylim=(bottom + 0.5, top - 0.5))
    axes.axis("off")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("picture")
    parser.add_argument("run", type=Path)
    parser.add_argument("text")
    arguments = parser.parse_args()
    model = Model.load(arguments.run)
    document = Documents(["0"], [arguments.text])
    figure = draw(arguments.text, model.taxonomy, model.all_scores(document)[0], steps_by_label(model, document))
    figure.savefig(arguments.picture, dpi=100)


if __name__ == "__main__":
    main()
