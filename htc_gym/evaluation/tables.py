"""A table of results for a terminal, in Markdown and in LaTeX. Its first row is the header."""

import re

Table = list[list[str]]

_MARKDOWN_SPECIAL = re.compile(r"([\\`*_\[\]<>|&!~$])")
_LATEX_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "\u00b1": r"$\pm$",
        "<": "$<$",
        ">": "$>$",
        "|": "$|$",
        "[": "{[}",
        "]": "{]}",
    }
    | {mark: "\\" + mark for mark in "&%$#_{}"}
)


def as_text(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def as_markdown(table: Table) -> str:
    rows = []
    for row in table:
        rows.append([_MARKDOWN_SPECIAL.sub(r"\\\1", cell) for cell in row])
    rows.insert(1, ["---"] * len(rows[0]))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def as_latex(table: Table, text_columns: int) -> str:
    """Return a tabular whose first `text_columns` are aligned on the left, and the others on the right."""
    lines = []
    for row in table:
        escaped = [cell.translate(_LATEX_ESCAPES) for cell in row]
        lines.append(" & ".join(escaped) + r" \\")
    alignment = "l" * text_columns + "r" * (len(table[0]) - text_columns)
    begin = r"\begin{tabular}{" + alignment + "}"
    return "\n".join([begin, r"\hline", lines[0], r"\hline", *lines[1:], r"\hline", r"\end{tabular}", ""])
