"""What several commands share besides their flags: starting up, and formatting their output."""

import gc
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from htc_gym.utils.processes import is_main_process, join_process_group
from htc_gym.utils.progress import log, printable


@contextmanager
def fast_imports() -> Iterator[None]:
    """Import torch, and keep the garbage collector off it and whatever is made inside.

    Importing torch makes hundreds of thousands of objects that live until exit. The collector would go through them
    again and again as they grow, and once more at exit, which together is a quarter of a short command's time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        # torch searches every loaded module for each frame on the stack, so it loads sooner first than in their midst.
        import torch  # noqa: F401

        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


@contextmanager
def torchrun_group(device: str | None) -> Iterator[None]:
    """Join torchrun's other processes, if there are any. Only the first process logs its progress."""
    with join_process_group(device or "auto"):
        if not is_main_process():
            log.setLevel(logging.ERROR)
        yield


def label_title(label: str, name: str) -> str:
    """A label's id, followed by its name unless the id ends in that already, as a path does."""
    return label if label.endswith(name) else f"{label} ({name})"


def describe_run(rows: Mapping[str, Mapping[str, float]]) -> str:
    """Format one run's scores. Where each document has one code they lead with accuracy, at each level for the last."""
    from htc_gym.metrics import level_accuracies

    table = {"": ["Right", "Accuracy", "95% interval"]}
    for number, (name, scores) in enumerate(rows.items(), 1):
        levels = level_accuracies(scores)
        for row in levels if number == len(rows) else levels[-1:]:
            title = f"{name}, level {row.level}" if len(levels) > 1 else name
            interval = f"{100 * row.low:.1f} to {100 * row.high:.1f}"
            table[printable(title)] = [f"{row.right:,} of {row.documents:,}", f"{row.accuracy:.1%}", interval]
    if len(table) == 1:
        return score_table(rows)
    return "\n".join([*aligned(table), "", score_table(rows)])


def score_table(
    rows: Mapping[str, Mapping[str, float]], spreads: Mapping[str, Mapping[str, float]] | None = None
) -> str:
    """Format scores as an aligned table with a line for each of `rows`, adding `+-spread` where one is given."""
    columns = {"Micro-F1": "micro_f1", "Macro-F1": "macro_f1", "Samples-F1": "samples_f1", "Exact": "exact_match"}
    if all("qwk" in row for row in rows.values()):
        columns = {"Accuracy": "exact_match", "Kappa": "qwk", "SMD": "smd", "Macro-F1": "macro_f1"}
    has_questions = all("return" in row for row in rows.values())
    if has_questions:
        columns |= {"Questions": "questions", "Return": "return"}

    table = {"": list(columns)}
    for name, row in rows.items():
        cells = [f"{row[key]:.4f}" for key in columns.values()]
        if spreads and spreads.get(name):
            cells = [f"{row[key]:.4f} +-{spreads[name][key]:.4f}" for key in columns.values()]
        table[printable(name)] = cells
    lines = aligned(table)
    if has_questions:
        lines.append("The questions were answered by a reviewer simulated from the gold labels.")
    return "\n".join(lines)


def aligned(table: Mapping[str, list[str]]) -> list[str]:
    """Return a line for each row: its title at the left, and its cells in columns of one width."""
    title_width = max(map(len, table))
    cell_width = 2 + max(max(map(len, cells)) for cells in table.values())
    lines = []
    for title, cells in table.items():
        lines.append(title.ljust(title_width) + "".join(cell.rjust(cell_width) for cell in cells))
    return lines
