"""Unlabelled texts, one a line."""

from pathlib import Path

from htc_gym.errors import InputError
from htc_gym.formats.rows import Rows, TextRow
from htc_gym.formats.text import read_text


def read_plain(path: Path, labelled: bool) -> Rows:
    if labelled:
        raise InputError(f"{path}: a .txt file holds no labels, so it serves only for `predict`")
    text = read_text(path).rstrip()
    # Empty lines before the last text count, so that predictions line up with the file.
    lines = text.split("\n") if text else []
    return Rows.of_texts(path, (TextRow(number, "", line.strip(), "", []) for number, line in enumerate(lines, 1)))
