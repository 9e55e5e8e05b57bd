"""The HTML reports. Each is one file with no script, and every text in it is escaped."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from htc_gym.corpus import Documents
from htc_gym.envs.render import describe, walk
from htc_gym.evaluation.charts import bar_chart, line_chart, read_curves, share_chart
from htc_gym.evaluation.tables import cells
from htc_gym.metrics import ratio
from htc_gym.model.model import Model, PredictionsWithGold

_WORST, _SHOWN_CHARACTERS = 25, 600
_THIRDS = ("popular", "middle", "rare")
_DEV_CURVES = {"Micro-F1": "eval/micro_f1", "Macro-F1": "eval/macro_f1", "Samples-F1": "eval/samples_f1"}


def run_page(
    run: Path, model: Model, split: str, documents: Documents, outcome: PredictionsWithGold, found: Mapping[str, Any]
) -> str:
    curves, taxonomy = read_curves(run), outcome.taxonomy
    levels = [f"level {number}" for number in range(1, len(found["levels"]) + 1)]

    def bars(title: str, names: Any, groups: list[dict[str, float]]) -> Any:
        keys = {"Macro-F1": "macro_f1", "Precision": "micro_precision", "Recall": "micro_recall"}
        return bar_chart(
            title, names[: len(groups)], {name: [group[key] for group in groups] for name, key in keys.items()}
        )

    filed = [row for row in found["promises"] if row.get("filed_precision") is not None]
    promises = {
        name: [(100 * row["filed"], 100 * row[key]) for row in filed]
        for name, key in (("Precision of those filed", "filed_precision"), ("Promised", "promised"))
    }
    charts = [
        line_chart("Dev scores in training", {name: curves.get(tag, []) for name, tag in _DEV_CURVES.items()}),
        line_chart("Training loss", {"loss": curves.get("train/loss", [])}),
        bars("By level", levels, found["levels"]),
        bars("By popularity, in thirds", _THIRDS, found["popularity_thirds"]),
        share_chart("Precision against the share filed", "documents filed with no review", promises),
    ]
    order = list(walk(taxonomy, lambda _: True))
    tree = [
        found["labels"][label] | {"title": describe(taxonomy, label), "depth": depth, "climb": depth - following}
        for (depth, label), (following, _) in zip(order, [*order[1:], (0, 0)], strict=True)
    ]
    titles = {label: describe(taxonomy, position) for label, position in taxonomy.index.items()}
    about = {"name": run.resolve().name, "config": model.agent.config, "split": split, "documents": len(documents)}
    return _render(
        "run.html", **about, **found, charts=charts, tree=tree, titles=titles, worst=_worst(documents, outcome)
    )


def comparison_page(results: Mapping[str, Any], out: Path) -> str:
    methods = {f"{method['agent']} on {method['encoder']}": method for method in results["methods"]}
    reference = next((name for name, method in methods.items() if "interval" not in method), "")
    curves = {
        name: read_curves(out / method["runs"][0]["run"]).get("eval/samples_f1", []) for name, method in methods.items()
    }
    charts = [line_chart("Dev Samples-F1 in training, first seed", curves)]
    for key, title in (("levels", "level"), ("popularity_thirds", "popularity")):
        base = methods[reference][key]
        gains = {name: np.subtract(method[key], base).tolist() for name, method in methods.items() if name != reference}
        groups = [f"level {number + 1}" for number in range(len(base))] if key == "levels" else _THIRDS[: len(base)]
        charts.append(bar_chart(f"Macro-F1 gain over {reference}, by {title}", groups, gains))
    return _render("comparison.html", **results, table=cells(results), baseline=reference, charts=charts, named=methods)


def _worst(documents: Documents, outcome: PredictionsWithGold) -> list[dict[str, Any]]:
    """The labelled documents of the lowest F1, and among equals those with the most mistakes."""
    mistakes, hits = (outcome.predicted != outcome.gold).sum(axis=1), 2 * (outcome.predicted * outcome.gold).sum(axis=1)
    f1 = ratio(hits, hits + mistakes)
    rows = np.lexsort((-mistakes, f1))
    rows, worst = rows[(f1[rows] < 1) & (outcome.gold.sum(axis=1)[rows] > 0)][:_WORST], []
    texts = documents.take(rows).full_texts() if documents.kind == "texts" else [""] * len(rows)
    for row, text in zip(rows, texts, strict=True):
        predicted, gold = (set(matrix[[row]].indices.tolist()) for matrix in (outcome.predicted, outcome.gold))
        labels = [
            (
                outcome.taxonomy.names[label],
                "missed" if label not in predicted else "right" if label in gold else "wrong",
            )
            for label in sorted(predicted | gold, key=lambda label: (outcome.taxonomy.levels[label], label))
        ]
        shown = text[:_SHOWN_CHARACTERS] + "\u2026" * (len(text) > _SHOWN_CHARACTERS)
        worst.append({"id": documents.ids[row], "f1": f1[row], "text": shown, "labels": labels})
    return worst


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("htc_gym.evaluation"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["percent"] = lambda share: f"{100 * share:.1f}"
    return environment.get_template(template).render(values)
