"""Draws how a trained run files one text: the labels that it places, in order, beside some that it passes over.

The README's picture is of a default run on HTC-HPO-v0:

python scripts/plot_path.py docs/path.png runs/hpo "Progressive weakness of the muscles of the hand."
"""

import argparse
import textwrap
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from htc_gym.corpus import Documents
from htc_gym.evaluation.explanation import explain
from htc_gym.model.model import Model

PASSED_OVER_A_LEVEL = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("picture")
    parser.add_argument("run", type=Path)
    parser.add_argument("text")
    arguments = parser.parse_args()
    model, document = Model.load(arguments.run), Documents(["0"], [arguments.text])
    taxonomy, probabilities, root = model.taxonomy, model.all_scores(document)[0], len(model.taxonomy)
    steps = [[step["chosen"], *step["ancestors"]] for step in explain(model, document)["steps"][:-1]]
    step_of = {taxonomy.index[label]: number for number, labels in enumerate(steps, 1) for label in labels}

    parents = taxonomy.children.T.tocsr()
    above = {label: [up for up in parents[[label]].indices if up in step_of or up == root] for label in range(root)}
    places = {root: (-0.15, 0.0)}
    for level in range(1, 1 + max(taxonomy.levels[[*step_of]])):
        offered = [label for label in np.argsort(-probabilities) if taxonomy.levels[label] == level and above[label]]
        placed = [label for label in offered if label in step_of]
        others = [label for label in offered if label not in step_of][:PASSED_OVER_A_LEVEL]
        column = sorted(
            [*others[:1], *placed, *others[1:]], key=lambda at: np.mean([places[up][1] for up in above[at]])
        )
        places |= {label: (level, row - (len(column) - 1) / 2) for row, label in enumerate(column)}

    (right, low), high = np.max([*places.values()], 0) * [1, -1], max(y for _, y in places.values())
    axes = Figure(figsize=(2.1 * (right + 1.4), 0.95 * (high - low + 1)), layout="constrained").subplots()
    for label, (x, y) in places.items():
        if label == root:
            text, face, ink = textwrap.fill(f"\u201c{arguments.text}\u201d", 26), "#fff3d6", "black"
        else:
            placed = label in step_of
            order = f"step {step_of[label]}, " if placed else ""
            text = f"{textwrap.fill(taxonomy.names[label], 22)}\n{order}{probabilities[label]:.0%}"
            face, ink = ("#cfe6f5", "black") if placed else ("white", "#777777")
            for up_x, up_y in (places[up] for up in above[label]):
                axes.plot([up_x, x], [up_y, y], color="#0072b2" if placed else "#cccccc", linewidth=2 if placed else 1)
        box = {"boxstyle": "round,pad=0.4", "facecolor": face, "edgecolor": ink}
        axes.text(x, y, text, ha="center", va="center", fontsize=9, color=ink, bbox=box, parse_math=False)
    axes.set(xlim=(-0.75, right + 0.5), ylim=(high + 0.5, low - 0.5))
    axes.axis("off")
    axes.figure.savefig(arguments.picture, dpi=100)


if __name__ == "__main__":
    main()
