"""Deciding which documents a person should see, and putting a trained model's questions to that person."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from htc_gym.model.promises import CannotPromise as CannotPromise
    from htc_gym.model.promises import PromiseWithdrawn as PromiseWithdrawn
    from htc_gym.review.audit import Audit as Audit
    from htc_gym.review.questions import Review as Review

# These are imported on first use. A review's questions do not need the scikit-learn that an audit loads.
_LAZY = {
    "Audit": "review.audit",
    "CannotPromise": "model.promises",
    "PromiseWithdrawn": "model.promises",
    "Review": "review.questions",
}
__all__ = [*_LAZY]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'htc_gym.review' has no attribute {name!r}")
    return getattr(importlib.import_module(f"htc_gym.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
