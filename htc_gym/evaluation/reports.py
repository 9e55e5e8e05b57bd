"""Where a model is right and wrong, as figures and as HTML pages with charts.

Each page is one file with no script, and every text in it is escaped.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.envs.render import describe, walk
from htc_gym.metrics import level_accuracies, ratio, score_predictions
from htc_gym.model.model import Model, PredictionsWithGold
from htc_gym.runs.tracking import SUPERVISED
from htc_gym.taxonomy import Taxonomy, marked

_GROUP_METRICS = ("micro_f1", "macro_f1", "micro_precision", "micro_recall")
_SHOWN_CONFUSIONS = 15

_SHOWN_DOCUMENTS = 25
_SHOWN_CHARACTERS = 600
_THIRDS = ("popular", "middle", "rare")
# The TensorBoard tag or the metric behind each name in a legend
_DEV_CURVES = {"Micro-F1": "eval/micro_f1", "Macro-F1": "eval/macro_f1", "Samples-F1": "eval/samples_f1"}
_GROUP_BARS = {"Macro-F1": "macro_f1", "Precision": "micro_precision", "Recall": "micro_recall"}

# The edges of a chart's plot area, within the SVG of templates/base.html
_LEFT = 44
_RIGHT = 410
_TOP = 10
_BOTTOM = 190
# Colour-blind readers can tell the colours of Okabe and Ito's palette apart.
_OKABE_ITO = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
_COLOURS = (*_OKABE_ITO, "#999933", "#882255", "#888888")

Curve = Sequence[tuple[float, float]]


def break_down(outcome: PredictionsWithGold, popularity: np.ndarray, ordered: bool = False) -> dict[str, Any]:
    """Return the figures of a report as JSON values. `popularity` is each label's number of training documents."""
    taxonomy = outcome.taxonomy
    scores = score_predictions(outcome.predicted, outcome.gold, ordered, taxonomy)
    levels = [np.flatnonzero(taxonomy.levels == level) for level in range(1, taxonomy.depth + 1)]
    thirds = np.array_split(np.argsort(-popularity, kind="stable"), 3)
    return {
        "scores": scores | {"inconsistent": outcome.inconsistent},
        "labels": _label_scores(outcome),
        "levels": _group_scores(outcome, levels),
        "popularity_thirds": _group_scores(outcome, thirds),
        "confusions": _confusions(outcome),
    }


def _label_scores(outcome: PredictionsWithGold) -> list[dict[str, Any]]:
    hits = (outcome.predicted * outcome.gold).sum(axis=0)
    predicted = outcome.predicted.sum(axis=0)
    support = outcome.gold.sum(axis=0)
    columns = {
        "id": outcome.taxonomy.labels,
        "name": outcome.taxonomy.names,
        "level": outcome.taxonomy.levels.tolist(),
        "documents": support.tolist(),
        "predicted": predicted.tolist(),
        "precision": ratio(hits, predicted).tolist(),
        "recall": ratio(hits, support).tolist(),
        "f1": ratio(2 * hits, predicted + support).tolist(),
    }
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _group_scores(outcome: PredictionsWithGold, groups: list[np.ndarray]) -> list[dict[str, float]]:
    """Score each group of labels that is not empty."""
    rows = []
    for labels in groups:
        if len(labels):
            scores = score_predictions(outcome.predicted[:, labels], outcome.gold[:, labels])
            rows.append({"labels": len(labels)} | {metric: scores[metric] for metric in _GROUP_METRICS})
    return rows


def _confusions(outcome: PredictionsWithGold) -> list[dict[str, Any]]:
    """Count how often one label was missed where another was wrongly given. Only the highest error on a path counts."""
    missed = _highest(outcome.gold > outcome.predicted, outcome.taxonomy)
    wrong = _highest(outcome.predicted > outcome.gold, outcome.taxonomy)
    pairs = (missed.T @ wrong).tocoo()
    commonest = np.lexsort((pairs.col, pairs.row, -pairs.data))[:_SHOWN_CONFUSIONS]
    ids = outcome.taxonomy.labels
    return [
        {"missed": ids[pairs.row[pair]], "given": ids[pairs.col[pair]], "documents": int(pairs.data[pair])}
        for pair in commonest
    ]


def _highest(labels: sparse.csr_array, taxonomy: Taxonomy) -> sparse.csr_array:
    """Return int32 `(N, L)`: 1 for each of a row's bool `labels` that has no parent among them."""
    children = labels @ taxonomy.children[:-1]
    return (labels > children).astype(np.int32)


# Pages


def run_page(
    run: Path, model: Model, split: str, documents: Documents, outcome: PredictionsWithGold, figures: Mapping[str, Any]
) -> str:
    """Return the report of one run. `figures` are those of `break_down`, and the scores of the `promises`."""
    taxonomy = outcome.taxonomy
    curves = _read_curves(run)
    charts = [
        *_stage_charts(curves, SUPERVISED, "supervised training", "epochs"),
        *_stage_charts(curves, "", "training", "env steps"),
        _group_chart("By level", _level_names(len(figures["levels"])), figures["levels"]),
        _group_chart("By popularity, in thirds", _THIRDS, figures["popularity_thirds"]),
        _promise_chart(figures["promises"]),
    ]
    return _render(
        "run.html",
        name=run.resolve().name,
        config=model.config,
        split=split,
        documents=len(documents),
        accuracies=level_accuracies(figures["scores"]),
        charts=charts,
        tree=_label_tree(taxonomy, figures["labels"]),
        titles={label: describe(taxonomy, position) for label, position in taxonomy.index.items()},
        worst=_worst_documents(documents, outcome),
        **figures,
    )


def comparison_page(results: Mapping[str, Any], table: list[list[str]], out: Path) -> str:
    """Return the report of a comparison whose runs are in `out`. The first row of `table` is its header."""
    methods = {f"{method['agent']} on {method['encoder']}": method for method in results["methods"]}
    reference = next((name for name, method in methods.items() if "interval" not in method), "")
    curves = {}
    for name, method in methods.items():
        first_run = out / method["runs"][0]["run"]
        curves[name] = _read_curves(first_run).get("eval/samples_f1", [])

    def gain_chart(key: str, grouped_by: str, group_names: Sequence[str]) -> "_Chart | None":
        reference_scores = methods[reference][key]
        gains = {}
        for name, method in methods.items():
            if name != reference:
                gains[name] = np.subtract(method[key], reference_scores).tolist()
        title = f"Macro-F1 gain over {reference}, by {grouped_by}"
        return _bar_chart(title, group_names[: len(reference_scores)], gains)

    charts = [
        _line_chart("Dev Samples-F1 in training, first seed", curves, "env steps"),
        gain_chart("levels", "level", _level_names(len(methods[reference]["levels"]))),
        gain_chart("popularity_thirds", "popularity", _THIRDS),
    ]
    return _render(
        "comparison.html",
        table=table,
        reference=reference,
        methods=methods,
        failures=results["failures"],
        charts=charts,
    )


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("htc_gym.evaluation"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["percent"] = lambda share: f"{100 * share:.1f}"
    return environment.get_template(template).render(values)


def _level_names(count: int) -> list[str]:
    return [f"level {number}" for number in range(1, count + 1)]


def _label_tree(taxonomy: Taxonomy, label_scores: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the labels' scores in depth-first order, with what the template needs to nest them."""
    order = list(walk(taxonomy, lambda _: True))
    next_depths = [depth for depth, _ in order[1:]] + [0]
    rows = []
    for (depth, label), next_depth in zip(order, next_depths, strict=True):
        row = dict(label_scores[label])
        row["title"] = describe(taxonomy, label)
        row["opens_branch"] = next_depth > depth
        row["closed_branches"] = max(depth - next_depth, 0)
        rows.append(row)
    return rows


def _worst_documents(documents: Documents, outcome: PredictionsWithGold) -> list[dict[str, Any]]:
    """Return the labelled documents of the lowest F1, and among equals those with the most mistakes."""
    mistakes = (outcome.predicted != outcome.gold).sum(axis=1)
    hits = (outcome.predicted * outcome.gold).sum(axis=1)
    f1 = ratio(2 * hits, 2 * hits + mistakes)
    is_eligible = (f1 < 1) & (outcome.gold.sum(axis=1) > 0)
    order = np.lexsort((-mistakes, f1))
    rows = order[is_eligible[order]][:_SHOWN_DOCUMENTS]

    texts = [""] * len(rows)
    if documents.kind == "texts":
        texts = documents.take(rows).full_texts()
    worst = []
    for row, text in zip(rows, texts, strict=True):
        if len(text) > _SHOWN_CHARACTERS:
            text = text[:_SHOWN_CHARACTERS] + "\u2026"
        worst.append({"id": documents.ids[row], "f1": f1[row], "text": text, "labels": _label_verdicts(outcome, row)})
    return worst


def _label_verdicts(outcome: PredictionsWithGold, row: int) -> list[tuple[str, str]]:
    """Return the names of a document's predicted and gold labels, top level first, each with its verdict."""
    taxonomy = outcome.taxonomy
    predicted = set(marked(outcome.predicted, row))
    gold = set(marked(outcome.gold, row))
    verdicts = []
    for label in sorted(predicted | gold, key=lambda label: (taxonomy.levels[label], label)):
        if label not in predicted:
            verdict = "missed"
        elif label in gold:
            verdict = "right"
        else:
            verdict = "wrong"
        verdicts.append((taxonomy.names[label], verdict))
    return verdicts


def _read_curves(run: Path) -> dict[str, Curve]:
    """Return each TensorBoard tag's steps and values. A run that was saved from Python has none."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    if not (run / "tensorboard").is_dir():
        return {}
    events = EventAccumulator(str(run / "tensorboard"), {"scalars": 0}).Reload()
    curves: dict[str, Curve] = {}
    for tag in events.Tags()["scalars"]:
        curves[tag] = [(event.step, event.value) for event in events.Scalars(tag)]
    return curves


# Charts. Each function returns None if there is nothing to draw.


@dataclass
class _Chart:
    """The geometry of a chart, which templates/base.html turns into SVG. Lines and dots are in the legend's order."""

    title: str
    low: float  # The values at the ends of the vertical axis
    high: float
    legend: list[tuple[str, str]]  # The name and the colour of each series
    x_title: str = ""
    x_ticks: list[tuple[float, str]] = field(default_factory=list)
    y_ticks: list[tuple[float, str]] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)  # The `points` of each polyline
    dots: list[Curve] = field(default_factory=list)
    bars: list[dict[str, Any]] = field(default_factory=list)

    def x(self, share: float) -> float:
        """Return the coordinate of a share of the plot's width."""
        return round(_LEFT + share * (_RIGHT - _LEFT), 1)

    def y(self, value: float) -> float:
        """Return the coordinate of a value."""
        share = (value - self.low) / (self.high - self.low)
        return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)


def _empty_chart(title: str, low: float, high: float, names: Iterable[str]) -> _Chart:
    """Return a chart with a legend, whose vertical axis covers `low` to `high` and ends on round numbers."""
    min_step = max(high - low, 1e-3) / 6
    round_steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(min_step))
    step = round_steps[round_steps >= min_step][0]
    first = np.floor(low / step)
    last = max(np.ceil(high / step), first + 1)
    ticks = np.arange(first, last + 1) * step + 0  # Adding 0 turns -0 into 0.

    legend = [(name, _COLOURS[number % len(_COLOURS)]) for number, name in enumerate(names)]
    chart = _Chart(title, ticks[0], ticks[-1], legend)
    chart.y_ticks = [(chart.y(tick), f"{tick:.4g}") for tick in ticks]
    return chart


def _stage_charts(curves: Mapping[str, Curve], prefix: str, stage: str, x_title: str) -> list[_Chart | None]:
    """Chart the dev scores and the loss whose tags start with `prefix`."""
    dev_curves = {name: curves.get(prefix + tag, []) for name, tag in _DEV_CURVES.items()}
    loss_curves = {"loss": curves.get(prefix + "train/loss", [])}
    return [
        _line_chart(f"Dev scores in {stage}", dev_curves, x_title),
        _line_chart(f"Loss in {stage}", loss_curves, x_title),
    ]


def _line_chart(title: str, curves: Mapping[str, Curve], x_title: str) -> _Chart | None:
    drawn = {}
    for name, curve in curves.items():
        finite = [(step, value) for step, value in curve if np.isfinite(value)]
        if len(finite) > 1:
            drawn[name] = finite
    if not drawn:
        return None

    steps, values = np.concatenate(list(drawn.values())).T
    last_step = max(steps.max(), 1)
    chart = _empty_chart(title, values.min(), values.max(), drawn)
    chart.x_title = x_title
    chart.x_ticks = [(chart.x(share), f"{share * last_step:,.0f}") for share in (0, 0.5, 1)]
    for curve in drawn.values():
        chart.lines.append(" ".join(f"{chart.x(step / last_step):.1f},{chart.y(value):.1f}" for step, value in curve))
    return chart


def _promise_chart(promises: Sequence[Mapping[str, Any]]) -> _Chart | None:
    """Chart the precision of the filed documents and the promised one against the share filed, all in percent."""
    rows = [row for row in promises if row.get("filed_precision") is not None]
    if not rows:
        return None
    curves = {
        "Precision of those filed": [(100 * row["filed"], 100 * row["filed_precision"]) for row in rows],
        "Promised": [(100 * row["filed"], 100 * row["promised"]) for row in rows],
    }
    precisions = np.concatenate(list(curves.values()))[:, 1]
    chart = _empty_chart("Precision against the share filed", min(precisions.min(), 99), 100, curves)
    chart.x_title = "documents filed with no review"
    chart.x_ticks = [(chart.x(percent / 100), str(percent)) for percent in range(0, 101, 20)]
    for curve in curves.values():
        dots = [(chart.x(filed / 100), chart.y(precision)) for filed, precision in curve]
        chart.dots.append(dots)
        chart.lines.append(" ".join(f"{x},{y}" for x, y in dots))
    return chart


def _group_chart(title: str, names: Sequence[str], groups: list[dict[str, float]]) -> _Chart | None:
    """Chart the scores of groups of labels."""
    series = {}
    for name, metric in _GROUP_BARS.items():
        series[name] = [group[metric] for group in groups]
    return _bar_chart(title, names[: len(groups)], series)


def _bar_chart(title: str, groups: Sequence[str], series: Mapping[str, Sequence[float]]) -> _Chart | None:
    """Chart each series as a bar in each group."""
    if not series:
        return None
    values = np.array(list(series.values()))
    chart = _empty_chart(title, min(values.min(), 0), max(values.max(), 0), series)
    chart.x_ticks = [(chart.x((group + 0.5) / len(groups)), name) for group, name in enumerate(groups)]
    # A tenth of a group's width stays empty on each side of its bars.
    bar_width = 0.8 / len(groups) / len(series)
    for number, (name, colour) in enumerate(chart.legend):
        for group, value in enumerate(series[name]):
            chart.bars.append(
                {
                    "x": chart.x((group + 0.1) / len(groups) + number * bar_width),
                    "width": chart.x(bar_width) - _LEFT,
                    "y": chart.y(max(value, 0)),
                    "height": abs(chart.y(value) - chart.y(0)),
                    "colour": colour,
                    "tip": f"{name}, {groups[group]}: {value:.3f}",
                }
            )
    return chart
