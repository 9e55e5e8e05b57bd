"""A comparison as a table for a terminal, Markdown or LaTeX."""

import re
from collections.abc import Mapping
from typing import Any

from htc_gym.evaluation.bootstrap import METRICS
from htc_gym.utils.progress import printable

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\u00b1": r"$\pm$"}
_LATEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}"} | {mark: "\\" + mark for mark in "&%$#_{}"}


def cells(results: Mapping[str, Any]) -> list[list[str]]:
    """The header, and then each method's test scores in percent."""
    asks = any("return" in method["test"]["mean"] for method in results["methods"])
    gains = ["Questions", "Return", "Return gain, 95%"] if asks else ["Samples-F1 gain, 95%"]
    rows = [["Agent", "Encoder", "Micro-F1", "Macro-F1", "Samples-F1", *gains, "Time", "Size"]]
    for method in results["methods"]:
        mean, spread = method["test"]["mean"], method["test"]["sd"]
        scores = [f"{100 * mean[key]:.1f}" + (f" \u00b1 {100 * spread[key]:.1f}" if spread else "") for key in METRICS]
        if asks:
            scores += [f"{mean.get('questions', 0):.2f}", f"{100 * mean.get('return', mean['samples_f1']):.1f}"]
        gain = (
            " to ".join(f"{100 * end:+.1f}" for end in method["interval"]["samples_f1"])
            if "interval" in method
            else "reference"
        )
        cost = [f"{method['seconds']:.0f} s", f"{method['bytes'] / 1e6:.1f} MB"]
        rows.append([printable(method["agent"]), printable(method["encoder"]), *scores, gain, *cost])
    return rows


def as_text(results: Mapping[str, Any]) -> str:
    rows = cells(results)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def as_markdown(results: Mapping[str, Any]) -> str:
    header, *rows = ([re.sub(r"([\\`*_\[\]<>|&!~$])", r"\\\1", cell) for cell in row] for row in cells(results))
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def as_latex(results: Mapping[str, Any]) -> str:
    header, *rows = (
        " & ".join("".join(_LATEX.get(mark, mark) for mark in cell) for cell in row) + r" \\" for row in cells(results)
    )
    begin = r"\begin{tabular}{ll" + "r" * (header.count(" & ") - 1) + "}"
    return "\n".join([begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])
