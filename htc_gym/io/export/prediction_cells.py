"""The cells in which a sheet shows one prediction."""

from collections.abc import Iterable, Mapping
from typing import Any

from htc_gym.taxonomy import Taxonomy

Prediction = Mapping[str, Any]
"""One line of `htc-gym predict`."""

_BETWEEN = " | "


def label_cells(prefix: str, labels: Iterable[str], scores: Mapping[str, float], taxonomy: Taxonomy) -> dict[str, Any]:
    """Return cells of names, ids and scores, by their titles. A single score stays a number."""
    labels = list(labels)
    found = [scores.get(label, "") for label in labels] if scores else []
    return {
        f"{prefix}_names": _BETWEEN.join(taxonomy.names[taxonomy.index[label]] for label in labels),
        f"{prefix}_ids": _BETWEEN.join(labels),
        f"{prefix}_scores": found[0] if len(found) == 1 else _BETWEEN.join(map(str, found)),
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
        cells["predicted_why"] = _BETWEEN.join(f"{name}: {_in_words(reason)}" for name, reason in named)
    return cells


def _in_words(reason: Mapping[str, Any]) -> str:
    parts = ["confirmed by a person"] * ("confirmed" in reason)
    parts += [f"{kind} {', '.join(map(str, reason[kind]))}" for kind in ("words", "features") if reason.get(kind)]
    for near in reason["nearest"][:1]:
        parts.append(f'like "{near["text"]}"' if "text" in near else f"like document {near['id']}")
    return "; ".join(parts) or "no single word stands out"
