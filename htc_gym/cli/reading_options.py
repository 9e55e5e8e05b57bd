"""The flags that say how a file of documents is read."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]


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
