"""A comparison as a table for a terminal, Markdown or LaTeX."""

import re
from collections.abc import Mapping
from typing import Any

from htc_gym.evaluation.bootstrap import METRICS
from htc_gym.utils.progress import printable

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


def table_cells(results: Mapping[str, Any]) -> list[list[str]]:
    """Return the header, and then a row for each method with its test scores in percent."""
    has_questions = any("return" in method["test"]["mean"] for method in results["methods"])
    header = ["Agent", "Encoder", "Micro-F1", "Macro-F1", "Samples-F1"]
    if has_questions:
        header += ["Questions", "Return", "Return gain, 95%"]
    else:
        header += ["Samples-F1 gain, 95%"]
    header += ["Time", "Size"]
    return [header] + [_method_cells(method, has_questions) for method in results["methods"]]


def _method_cells(method: Mapping[str, Any], has_questions: bool) -> list[str]:
    mean = method["test"]["mean"]
    deviation = method["test"]["sd"]
    cells = [printable(method["agent"]), printable(method["encoder"])]
    for metric in METRICS:
        cell = f"{100 * mean[metric]:.1f}"
        if deviation:
            cell += f" \u00b1 {100 * deviation[metric]:.1f}"
        cells.append(cell)
    if has_questions:
        cells.append(f"{mean.get('questions', 0):.2f}")
        cells.append(f"{100 * mean.get('return', mean['samples_f1']):.1f}")
    if "interval" in method:
        low, high = method["interval"]["samples_f1"]
        cells.append(f"{100 * low:+.1f} to {100 * high:+.1f}")
    else:
        cells.append("reference")
    cells.append(f"{method['seconds']:.0f} s")
    cells.append(f"{method['bytes'] / 1e6:.1f} MB")
    return cells


def as_text(results: Mapping[str, Any]) -> str:
    """Format the results of `compare` for a terminal."""
    rows = table_cells(results)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def as_markdown(results: Mapping[str, Any]) -> str:
    """Format the results of `compare` as a Markdown table."""
    rows = []
    for row in table_cells(results):
        rows.append([_MARKDOWN_SPECIAL.sub(r"\\\1", cell) for cell in row])
    rows.insert(1, ["---"] * len(rows[0]))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def as_latex(results: Mapping[str, Any]) -> str:
    """Format the results of `compare` as a LaTeX tabular."""
    rows = table_cells(results)
    lines = []
    for row in rows:
        escaped = [cell.translate(_LATEX_ESCAPES) for cell in row]
        lines.append(" & ".join(escaped) + r" \\")
    alignment = "ll" + "r" * (len(rows[0]) - 2)
    begin = r"\begin{tabular}{" + alignment + "}"
    return "\n".join([begin, r"\hline", lines[0], r"\hline", *lines[1:], r"\hline", r"\end{tabular}", ""])
