"""An episode as a picture: the placed labels and the open choices, level by level under the root."""

import textwrap

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.progress import printable

# One size for every frame, as a video needs.
_WIDTH, _HEIGHT, _TOP = 960, 544, 70
_MOST_IN_A_ROW = 8
_PLACED, _CURRENT, _OPEN, _LINE = "#9ecae1", "#fdae6b", "#ffffff", "#888888"
_ANSWERS = {1: ("yes", "#1a7f37"), -1: ("no", "#c62828")}


def draw_episode(
    taxonomy: Taxonomy,
    title: str,
    placed: np.ndarray,
    mask: np.ndarray,
    current: int,
    done: bool,
    answers: dict[int, int],
) -> np.ndarray:
    """uint8 `(height, width, 3)`. Placed labels are blue, the last one orange, and open choices white.

    A label that was asked about is drawn wherever it lies, with its answer.
    """
    image = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    pen, font, root = ImageDraw.Draw(image), ImageFont.load_default(12), len(taxonomy)
    shown = np.flatnonzero(placed.astype(bool) | mask[:-1].astype(bool))
    shown = np.union1d(shown, np.array(list(answers), np.int64))
    gap = (_HEIGHT - _TOP - 50) / taxonomy.depth
    boxes, parents = {root: (_WIDTH / 2, float(_TOP), 40.0)}, taxonomy.children.T.tocsr()
    for level in np.unique(taxonomy.levels[shown]):
        labels = sorted(
            shown[taxonomy.levels[shown] == level].tolist(), key=lambda label: (not placed[label], label not in answers)
        )
        y, hidden = _TOP + gap * level, len(labels) - _MOST_IN_A_ROW
        if hidden > 0:
            pen.text((_WIDTH - 6, y + 22), f"and {hidden} more", "black", font, "ra")
        above = {
            label: [up for up in parents[[label]].indices.tolist() if up in boxes] for label in labels[:_MOST_IN_A_ROW]
        }
        row = sorted(above, key=lambda label: (min((boxes[up][0] for up in above[label]), default=0), label))
        for place, label in enumerate(row):
            boxes[label] = (x := _WIDTH * (place + 0.5) / len(row), y, min(_WIDTH / len(row) / 2 - 3, 80))
            for up in above[label]:
                pen.line([boxes[up][:2], (x, y)], "black" if placed[label] else _LINE, 2 if placed[label] else 1)
    for label, (x, y, half) in boxes.items():
        fill = _CURRENT if label == current else _PLACED if label == root or placed[label] else _OPEN
        pen.rounded_rectangle((x - half, y - 18, x + half, y + 18), 8, fill, _LINE)
        name = "root" if label == root else printable(taxonomy.names[label])
        lines = textwrap.wrap(name, int(half / 3.9), max_lines=2, placeholder="...")
        pen.multiline_text((x, y), "\n".join(lines), "black", font, "mm", spacing=2, align="center")
        if label in answers:
            word, colour = _ANSWERS[answers[label]]
            pen.rounded_rectangle((x - half, y - 18, x + half, y + 18), 8, None, colour, 3)
            pen.text((x - half + 4, y - 20), word, colour, font, "ld")
    pen.text((10, 10), printable(title), "black", font)
    pen.text((10, 30), "finished" if done else "STOP is open" if mask[-1] else "", "black", font)
    return np.array(image)
