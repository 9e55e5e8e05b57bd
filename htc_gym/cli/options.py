"""The flags that several commands have in common, and turning them into settings."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from htc_gym.utils.errors import InputError

if TYPE_CHECKING:
    from htc_gym.llm.client import LanguageModel

Decorator = Callable[[Any], Any]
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


def combine_options(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


text_options = combine_options(
    click.option(
        "--text-column", multiple=True, metavar="NAME", help="Several are joined. Detected, like those below."
    ),
    click.option("--pair-column", metavar="NAME", help="The second text of a pair."),
    click.option("--id-column", metavar="NAME"),
    click.option("--delimiter", metavar="CHAR", help="Between the cells of a CSV file."),
    click.option("--header-row", type=int, metavar="N", help="The line that names the columns, or 0 for none."),
    click.option("--sheet", multiple=True, metavar="NAME", help="Of a workbook, or a list in JSON. May be repeated."),
    click.option("--file-pattern", metavar="GLOB", help="Such as '*.txt', for the files of a folder to read."),
    click.option("--first-index", type=int, metavar="0|1", help="Of the features in an svmlight file."),
    click.option("--encoding", metavar="NAME", help="Such as cp1251."),
    click.option(
        "--format",
        metavar="NAME",
        help="csv, xlsx, parquet, json, svmlight, arff, fasttext, libmultilabel, annif or lines.",
    ),
)
own_labels_option = click.option(
    "--label-column", multiple=True, metavar="NAME", help="The labels that some rows have already, or none."
)
reading_options = combine_options(
    text_options,
    click.option("--label-column", multiple=True, metavar="NAME", help="May be repeated, or be none."),
    click.option("--level-column", multiple=True, metavar="NAME", help="One for each level, from the top down."),
    click.option("--verdict-column", metavar="NAME", help="Says whether a row's labels are right, or none."),
    click.option("--missing-value", multiple=True, metavar="TEXT", help="Such as NA, for a blank label or level."),
    click.option("--label-separator", metavar="TEXT", help="Between the labels in a cell, or none."),
    click.option("--path-separator", metavar="TEXT", help="Between a parent and its child, or none."),
    click.option(
        "--skip-unknown-labels", is_flag=True, default=None, help="Skip rows with a label outside the taxonomy."
    ),
    click.option(
        "--blank-means-none",
        is_flag=True,
        default=None,
        help="Read a blank label as no label, not as not yet labelled.",
    ),
    click.option("--fill-down", is_flag=True, default=None, help="Read a blank label as the one above it."),
)


PATH = click.Path(path_type=Path)


device_option = click.option("--device", help="auto (the default), cpu, cuda, cuda:N or mps.")
trust_option = click.option("--trust-code", is_flag=True, help="Import the run's own agent or encoder, if it has one.")
model_folder_option = click.option(
    "--model-folder", type=PATH, metavar="DIR", help="Where the run's pretrained model is now, if it has moved."
)
loading_options = combine_options(device_option, trust_option, model_folder_option)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")

llm_options = combine_options(
    click.option("--llm", metavar="MODEL", help="A language model to be the first reviewer. It needs --llm-url."),
    click.option("--llm-url", metavar="URL", help="Its OpenAI-compatible endpoint, to which texts are sent."),
    click.option("--llm-calls", type=click.IntRange(0), metavar="N", help="The most calls. The default is no limit."),
    click.option("--llm-parallel", type=click.IntRange(1), metavar="N", help="Calls at once. The default is 8."),
    click.option("--llm-timeout", type=click.IntRange(1), metavar="S", help="Seconds a call. The default is 120."),
)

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


def typed_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the flags that the user typed into settings, leaving out those that were not given."""
    settings = {}
    for key, value in flags.items():
        if value not in (None, ()):
            settings[key] = list(value) if isinstance(value, tuple) else value
    return settings


def pop_llm(flags: dict[str, Any]) -> "LanguageModel | None":
    """Take the `llm_options` out of the flags, and return the language model that they name, if they do."""
    name = flags.pop("llm")
    url = flags.pop("llm_url")
    keys = {"max_calls": "llm_calls", "parallel": "llm_parallel", "timeout": "llm_timeout"}
    options = typed_flags({key: flags.pop(flag) for key, flag in keys.items()})
    if name is None and url is None and not options:
        return None
    if name is None or url is None:
        raise InputError("a language model needs both --llm MODEL and --llm-url URL. There is no default address")
    from htc_gym.llm.client import LanguageModel

    return LanguageModel(name, url, **options)


def gather_settings(
    data: str | None, recipe: Path | None, assignments: tuple[str, ...], **flags: Any
) -> dict[str, Any]:
    """Merge the settings of DATA, the `--config` file, `--set` and the flags. Later ones override earlier ones."""
    from htc_gym.config.layering import anchor_paths, merge, parse_assignment, read_settings, settings_for

    of_data = {} if data is None else settings_for(data)
    of_recipe = {} if recipe is None else read_settings(recipe)
    typed = merge(*map(parse_assignment, assignments), typed_flags(flags))
    return merge(of_data, of_recipe, anchor_paths(typed, Path()))


def settings_files(data: str | None, recipe: Path | None = None) -> list[Path]:
    """The TOML files among DATA and `--config`."""
    files = []
    if data is not None and data.lower().endswith(".toml"):
        files.append(Path(data))
    if recipe is not None:
        files.append(recipe)
    return files
