"""Options and output that several commands have in common."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from htc_gym.cli.reading_options import combine_options, reading_options
from htc_gym.utils.processes import is_main_process, join_process_group
from htc_gym.utils.progress import log, printable

PATH = click.Path(path_type=Path)


device_option = click.option("--device", help="auto (the default), cpu, cuda, cuda:N or mps.")
trust_option = click.option("--trust-code", is_flag=True, help="Import the run's own agent or encoder, if it has one.")
model_folder_option = click.option(
    "--model-folder", type=PATH, metavar="DIR", help="Where the run's pretrained model is now, if it has moved."
)
loading_options = combine_options(device_option, trust_option, model_folder_option)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")

# Each may be repeated, since a value such as `groups.csv:code` is for one of several files.
_TAXONOMY_FLAGS = {
    "id-column": ("NAME", "By title, number or nested key, or none. Detected, like those below. More give aliases."),
    "name-column": ("NAME", "One, or one for each level."),
    "parent-column": ("NAME", "It holds ids or names."),
    "children-column": ("NAME", "It lists ids, names or nested nodes."),
    "level-column": ("NAME", "One for each level, from the top down."),
    "path-column": ("NAME", "It holds each label's whole path."),
    "depth-column": ("NAME", "A label's parent is the nearest row above it with a lesser depth."),
    "description-column": ("NAME", "May be repeated."),
    "synonym-column": ("NAME", "May be repeated."),
    "retired-column": ("NAME[=VALUE]", "It marks the labels to leave out."),
    "tree": ("KIND", "flat, codes, dotted-codes, padded-codes, outline, numbering, headings, rows or columns."),
    "code-lengths": ("N,N", "Of padded codes at each level, such as 2,4,6."),
    "empty-level": ("TEXT", "What stands for an empty level, such as na."),
    "path-separator": ("TEXT", "Between a parent and its child, or none."),
    "header-row": ("LINE", "0 for no header."),
    "sheet": ("NAME", "May be repeated, to join sheets."),
    "delimiter": ("CHAR", "Between the cells of a CSV file."),
    "encoding": ("NAME", "Such as cp1251."),
}
taxonomy_options = combine_options(
    click.option(
        "--taxonomy",
        type=PATH,
        multiple=True,
        metavar="FILE",
        help="May be repeated, to join files. By default the labels' paths make one.",
    ),
    click.option("--language", metavar="TAG", help="Such as de, for a taxonomy with names in several languages."),
    *(
        click.option(f"--taxonomy-{name}", multiple=True, metavar=metavar, help=words)
        for name, (metavar, words) in _TAXONOMY_FLAGS.items()
    ),
)

scoring_options = combine_options(
    click.option(
        "--split", type=click.Choice(["train", "dev", "test"]), help="The default is test, or all of a new file."
    ),
    loading_options,
    reading_options,
)
setting_options = combine_options(
    taxonomy_options,
    click.option("--config", "recipe", type=PATH, metavar="FILE", help="A TOML file of settings."),
    click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="One setting. May be repeated."),
    click.option("--seed", type=int, help="The default is 0. It never changes the splits."),
    device_option,
    reading_options,
)
training_options = combine_options(
    click.option(
        "--agent",
        help="self-critical (the default), hilap, hilap-sl, flat, maskable-ppo, ppo, hmcn, svm, leaf-svm, td-svm, "
        "hsvm, hr-svm, random, oracle, ask-never, ask-band, ask-top-down, ask-doubtful, ask-voi, ask-oracle or "
        "module:Class.",
    ),
    click.option(
        "--encoder",
        help="evidence, evidence:MODEL, sparse, lsa, textcnn, han, bow-cnn, hlstm, graph-cnn, sequence:MODEL, "
        "token:MODEL, frozen:MODEL, run:RUN or module:Class. The default is the agent's.",
    ),
    setting_options,
)


@contextmanager
def torchrun_group(device: str | None) -> Iterator[None]:
    """Join torchrun's other processes, if there are any. Only the first process logs its progress."""
    with join_process_group(device or "auto"):
        if not is_main_process():
            log.setLevel(logging.ERROR)
        yield


def typed_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the flags that the user typed into settings, leaving out those that were not given."""
    return {
        key: list(flag) if isinstance(flag, tuple) else flag for key, flag in flags.items() if flag not in (None, ())
    }


def gather_settings(
    data: str | None, recipe: Path | None, assignments: tuple[str, ...], **flags: Any
) -> dict[str, Any]:
    """Merge the settings of DATA, the `--config` file, `--set` and the flags. Later ones override earlier ones."""
    from htc_gym.config.definitions import settings_for
    from htc_gym.config.layering import anchor_paths, merge, parse_assignment, read_settings

    of_data = {} if data is None else settings_for(data)
    typed = merge(*map(parse_assignment, assignments), typed_flags(flags))
    return merge(of_data, read_settings(recipe) if recipe else {}, anchor_paths(typed, Path()))


def settings_files(data: str | None, recipe: Path | None = None) -> list[Path]:
    """The TOML files among DATA and `--config`."""
    definition = Path(data) if data and data.lower().endswith(".toml") else None
    return [file for file in (definition, recipe) if file]


def score_table(
    rows: Mapping[str, Mapping[str, float]], spreads: Mapping[str, Mapping[str, float]] | None = None
) -> str:
    """Format scores as an aligned table with a line for each of `rows`, adding `+-spread` where one is given."""
    columns = {"Micro-F1": "micro_f1", "Macro-F1": "macro_f1", "Samples-F1": "samples_f1", "Exact": "exact_match"}
    if all("qwk" in row for row in rows.values()):
        columns = {"Accuracy": "exact_match", "Kappa": "qwk", "SMD": "smd", "Macro-F1": "macro_f1"}
    if simulated := all("return" in row for row in rows.values()):
        columns |= {"Questions": "questions", "Return": "return"}
    table = {"": list(columns)}
    for name, row in rows.items():
        spread = (spreads or {}).get(name)
        table[printable(name)] = [
            f"{row[key]:.4f}" + (f" +-{spread[key]:.4f}" if spread else "") for key in columns.values()
        ]
    left, width = max(map(len, table)), 2 + max(len(cell) for cells in table.values() for cell in cells)
    lines = [name.ljust(left) + "".join(cell.rjust(width) for cell in cells) for name, cells in table.items()]
    return "\n".join(lines + ["The questions were answered by a reviewer simulated from the gold labels."] * simulated)
