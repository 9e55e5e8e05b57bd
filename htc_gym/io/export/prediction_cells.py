"""The cells in which a sheet shows documents and their predictions."""

from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

from htc_gym.corpus import Documents
from htc_gym.io.tables.table import column_name
from htc_gym.taxonomy import Taxonomy

Prediction = Mapping[str, Any]
"""One line of `htc-gym predict`."""

BETWEEN = " | "


def document_columns(documents: Documents) -> dict[str, list[str]]:
    given = {"id": documents.ids, "text": documents.texts, "text_pair": documents.text_pairs}
    return {title: column for title, column in given.items() if column is not None}


def has_names(taxonomy: Taxonomy) -> bool:
    """Whether the labels' names say anything that their ids do not."""
    return any(not label.endswith(name) for label, name in zip(taxonomy.labels, taxonomy.names, strict=True))


def free_titles(titles: list[str], header: list[str]) -> list[str]:
    """Number the new titles if the sheet has any of them already, as it does if it has come back before."""
    taken = set(map(column_name, header))
    endings = (f"_{number}" if number > 1 else "" for number in count(1))
    ending = next(end for end in endings if taken.isdisjoint(column_name(title + end) for title in titles))
    return [title + ending for title in titles]


def label_cells(prefix: str, labels: Iterable[str], scores: Mapping[str, float], taxonomy: Taxonomy) -> dict[str, Any]:
    """Return cells of names, ids and scores, by their titles. A single score stays a number."""
    labels = list(labels)
    found = [scores.get(label, "") for label in labels] if scores else []
    return {
        f"{prefix}_names": BETWEEN.join(taxonomy.names[taxonomy.index[label]] for label in labels),
        f"{prefix}_ids": BETWEEN.join(labels),
        f"{prefix}_scores": found[0] if len(found) == 1 else BETWEEN.join(map(str, found)),
    }


def option_cells(prediction: Prediction, taxonomy: Taxonomy) -> dict[str, Any]:
    """Return the cells for what options have added to a prediction, by their titles."""
    cells: dict[str, Any] = {}
    if "review" in prediction:
        cells["needs_review"] = "yes" if prediction["review"] else "no"
        cells["review_reason"] = prediction.get("review_reason", "")
    if "top" in prediction:
        cells |= label_cells("predicted_top", prediction["top"], prediction["top_scores"], taxonomy)
    if "why" in prediction:
        named = ((taxonomy.names[taxonomy.index[label]], reason) for label, reason in prediction["why"].items())
        cells["predicted_why"] = BETWEEN.join(f"{name}: {_in_words(reason)}" for name, reason in named)
    return cells


def _in_words(reason: Mapping[str, Any]) -> str:
    parts = ["confirmed by a person"] if "confirmed" in reason else []
    parts += [f"{kind} {', '.join(map(str, reason[kind]))}" for kind in ("words", "features") if reason.get(kind)]
    for near in reason["nearest"][:1]:
        parts.append(f'like "{near["text"]}"' if "text" in near else f"like document {near['id']}")
    return "; ".join(parts) or "no single word stands out"
