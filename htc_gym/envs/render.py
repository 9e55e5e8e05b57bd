"""The taxonomy and an episode, as indented text or as a picture."""

import textwrap
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.progress import printable

if TYPE_CHECKING:
    from htc_gym.envs.episode import Episode

# In pixels. Every frame has one size, as a video needs.
_WIDTH = 960
_HEIGHT = 544
_ROOT_Y = 70
_BOX_HALF_HEIGHT = 18
_MOST_IN_A_ROW = 8

_PLACED_COLOUR = "#9ecae1"
_CURRENT_COLOUR = "#fdae6b"
_OPEN_COLOUR = "#ffffff"
_LINE_COLOUR = "#888888"
_ANSWERS = {1: ("yes", "#1a7f37"), -1: ("no", "#c62828")}


def describe(taxonomy: Taxonomy, label: int) -> str:
    """Return a label's id, and its name too unless the id ends with it."""
    identifier = taxonomy.labels[label]
    name = taxonomy.names[label]
    if identifier.endswith(name):
        return printable(identifier)
    return printable(f"{identifier} {name}")


def walk(taxonomy: Taxonomy, shown: Callable[[int], bool]) -> Iterator[tuple[int, int]]:
    """Yield the depth and label of the shown labels, depth first. One with several parents comes under the first."""
    children = taxonomy.children
    seen = set()
    stack = [(-1, len(taxonomy))]  # The root, which is not yielded
    while stack:
        depth, label = stack.pop()
        if label in seen:
            continue
        seen.add(label)
        if depth >= 0:
            yield depth, label
        below = children.indices[children.indptr[label] : children.indptr[label + 1]].tolist()
        stack += [(depth + 1, child) for child in reversed(below) if shown(child)]


def render_episode(taxonomy: Taxonomy, episode: "Episode") -> list[str]:
    """Return lines for the placed sub-tree, marked `[x]`, and the open choices, marked `[ ]`, with their actions."""
    lines = []
    for depth, label in walk(taxonomy, lambda label: episode.placed[label] or episode.mask[label]):
        indent = "  " * depth
        mark = "[x]" if episode.placed[label] else "[ ]"
        lines.append(f"{indent}{mark} {label}: {describe(taxonomy, label)}")
    if episode.done:
        lines.append("finished")
    elif episode.mask[episode.stop]:
        lines.append(f"[ ] {episode.stop}: STOP")
    return lines


def render_answers(taxonomy: Taxonomy, answers: dict[int, int], budget: int) -> list[str]:
    """Return lines for the questions in the order in which they were asked, and for how many are left."""
    lines = []
    for label, answer in answers.items():
        word = "yes" if answer > 0 else "no "
        lines.append(f"{word} {label}: {describe(taxonomy, label)}")
    lines.append(f"questions left: {budget - len(answers)}")
    return lines


def draw_episode(taxonomy: Taxonomy, title: str, episode: "Episode", answers: dict[int, int]) -> np.ndarray:
    """Return a uint8 `(height, width, 3)` picture of the labels, level by level under the root.

    Placed labels are blue, the last one orange, and open choices white. A label that was asked about is drawn wherever
    it lies, with its answer.
    """
    picture = _Picture(taxonomy, episode, answers)
    placed_or_open = np.flatnonzero(episode.placed | episode.mask[: episode.stop])
    shown = np.union1d(placed_or_open, np.array(list(answers), np.int64))
    for level in np.unique(taxonomy.levels[shown]):
        picture.lay_out_level(level, shown[taxonomy.levels[shown] == level].tolist())
    # The boxes come after the lines, so that they cover the lines' ends.
    for label, box in picture.boxes.items():
        picture.draw_box(label, box)
    picture.draw_heading(title)
    return np.array(picture.image)


class _Box(NamedTuple):
    x: float  # Of the centre
    y: float
    half_width: float


class _Picture:
    """A picture of an episode while it is being drawn."""

    def __init__(self, taxonomy: Taxonomy, episode: "Episode", answers: dict[int, int]) -> None:
        from PIL import Image, ImageDraw, ImageFont  # Only pictures need it.

        self._taxonomy = taxonomy
        self._parents = taxonomy.children.T.tocsr()
        self._episode = episode
        self._answers = answers
        self._root = len(taxonomy)
        self.image = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
        self.boxes = {self._root: _Box(_WIDTH / 2, _ROOT_Y, 40)}
        self._pen = ImageDraw.Draw(self.image)
        self._font = ImageFont.load_default(12)

    def lay_out_level(self, level: int, labels: list[int]) -> None:
        """Give boxes to as many of a level's labels as fit, and draw the lines to their parents."""
        placed = self._episode.placed
        y = _ROOT_Y + (_HEIGHT - _ROOT_Y - 50) / self._taxonomy.depth * level
        left_out = len(labels) - _MOST_IN_A_ROW
        if left_out > 0:
            self._pen.text((_WIDTH - 6, y + 22), f"and {left_out} more", "black", self._font, "ra")
        by_importance = sorted(labels, key=lambda label: (not placed[label], label not in self._answers))
        parent_boxes = {label: self._parent_boxes(label) for label in by_importance[:_MOST_IN_A_ROW]}

        def by_leftmost_parent(label: int) -> tuple[float, int]:
            return min((box.x for box in parent_boxes[label]), default=0), label

        row = sorted(parent_boxes, key=by_leftmost_parent)
        half_width = min(_WIDTH / len(row) / 2 - 3, 80)
        for position, label in enumerate(row):
            x = _WIDTH * (position + 0.5) / len(row)
            self.boxes[label] = _Box(x, y, half_width)
            colour = "black" if placed[label] else _LINE_COLOUR
            thickness = 2 if placed[label] else 1
            for parent in parent_boxes[label]:
                self._pen.line([(parent.x, parent.y), (x, y)], colour, thickness)

    def draw_box(self, label: int, box: _Box) -> None:
        pen = self._pen
        left = box.x - box.half_width
        corners = (left, box.y - _BOX_HALF_HEIGHT, box.x + box.half_width, box.y + _BOX_HALF_HEIGHT)
        pen.rounded_rectangle(corners, 8, self._fill(label), _LINE_COLOUR)

        name = "root" if label == self._root else printable(self._taxonomy.names[label])
        lines = textwrap.wrap(name, int(box.half_width / 3.9), max_lines=2, placeholder="...")
        pen.multiline_text((box.x, box.y), "\n".join(lines), "black", self._font, "mm", spacing=2, align="center")
        if label in self._answers:
            word, colour = _ANSWERS[self._answers[label]]
            pen.rounded_rectangle(corners, 8, None, colour, 3)
            pen.text((left + 4, box.y - 20), word, colour, self._font, "ld")

    def draw_heading(self, title: str) -> None:
        self._pen.text((10, 10), printable(title), "black", self._font)
        if self._episode.done:
            self._pen.text((10, 30), "finished", "black", self._font)
        elif self._episode.mask[self._episode.stop]:
            self._pen.text((10, 30), "STOP is open", "black", self._font)

    def _parent_boxes(self, label: int) -> list[_Box]:
        parents = self._parents[[label]].indices.tolist()
        return [self.boxes[parent] for parent in parents if parent in self.boxes]

    def _fill(self, label: int) -> str:
        if label == self._episode.current:
            return _CURRENT_COLOUR
        if label == self._root or self._episode.placed[label]:
            return _PLACED_COLOUR
        return _OPEN_COLOUR
