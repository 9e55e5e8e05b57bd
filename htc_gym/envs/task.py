"""A corpus with its encoder, rules and reward: all that environments and agents are built from."""

import hashlib
import json
import os
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from scipy import sparse

from htc_gym.config.layering import env_arguments
from htc_gym.config.settings import EnvConfig, ErrorRates
from htc_gym.config.user_code import code_digest
from htc_gym.corpus import Corpus, Split
from htc_gym.datasets.loading import load_corpus
from htc_gym.encoders.base import Encoder, Features
from htc_gym.encoders.cache import SplitFeatures
from htc_gym.encoders.registry import is_user_encoder, make_encoder
from htc_gym.envs.rewards import Reward
from htc_gym.envs.rules import target_labels
from htc_gym.utils.arrays import NUMPY, Backend
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import validate

if TYPE_CHECKING:
    from htc_gym.belief.belief import Belief

Source: TypeAlias = "str | os.PathLike[str] | Task"
"""An env id, an env definition, a corpus folder, a file, or the task that an agent's `fit` is given."""


def task_settings(source: Source, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the settings of `source`, with each override replacing a setting whole, as keywords do in `gym.make`."""
    if isinstance(source, str | os.PathLike):
        return env_arguments(source) | overrides
    return {"task": source} | overrides


class Task:
    """Building one checks the settings. The slow part, fitting the encoder, waits until features are asked for."""

    def __init__(self, config: EnvConfig, corpus: Corpus | None = None) -> None:
        self.config = config
        self.corpus = load_corpus(config) if corpus is None else corpus
        self.taxonomy = self.corpus.taxonomy
        self.encoder = make_encoder(config, self.taxonomy)
        self._features = SplitFeatures(self.encoder, self.corpus)
        self._gold: dict[str, sparse.csr_array] = {}
        self.reward()  # It checks the reward's labels and function.
        if config.ask is not None and config.ask.belief:
            require_evidence(self.encoder, config.encoder)

    @classmethod
    def of(cls, settings: dict[str, Any]) -> "Task":
        """Return the task that an env's keywords describe, or the one that they hold as `task`."""
        if "task" not in settings:
            return cls(validate(EnvConfig, settings))
        others = sorted(settings.keys() - {"task"})
        if others:
            raise InputError(f"a task has its settings already, so {', '.join(others)} cannot go with it")
        return settings["task"]

    def split(self, name: str) -> Split:
        return self.corpus.require(name)

    def gold(self, split: str) -> sparse.csr_array:
        """Return the bool `(N, L)` labels that a split's episodes are scored against."""
        if split not in self._gold:
            self._gold[split] = target_labels(self.taxonomy, self.config, self.corpus.split(split).gold)
        return self._gold[split]

    def features(self, split: str) -> Features:
        """Return the encoder's N rows for a split."""
        self.corpus.require(split)
        return self._features[split]

    def fit_encoder(self) -> None:
        """Fit the encoder now. Unlike `features`, this allows a corpus with no labelled documents."""
        self._features["train"]

    @property
    def fingerprint(self) -> str:
        """A hash of all that decides the features. Tasks that share it observe each document alike.

        It does not hash the features themselves, whose last digits differ between machines. A pretrained model's
        files count once the encoder has recorded them, as fitting does.
        """
        encoder = self.encoder
        version: object = encoder.revision
        if is_user_encoder(self.config.encoder):
            version = code_digest(self.config.encoder)
        # An option that is left at its default is the revision's concern, so adding one changes no fingerprint.
        options = encoder.options.model_dump(mode="json", exclude_defaults=True, exclude={"model_folder"})
        label_texts = [self.taxonomy.descriptions, self.taxonomy.synonyms]
        parts = [self.corpus.fingerprint, label_texts, type(encoder).__name__, version, options]
        parts += [encoder.token_rules, encoder.keeps_documents]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]

    def reward(self, backend: Backend = NUMPY) -> Reward:
        config = self.config.reward
        if self.config.ask is not None:
            # With questions at a price, a stepwise reward would be a free answer about each label placed.
            config = config.model_copy(update={"paid": "at-end"})
        return Reward(config, self.taxonomy, self.gold("train"), backend)

    @cached_property
    def belief(self) -> "Belief":
        """The belief, learned on the training split's held-out evidence for a reviewer who errs as `ask` says."""
        from htc_gym.belief.fitting import fit_belief  # It loads torch, which an env need not.

        require_evidence(self.encoder, self.config.encoder)
        error_rates = ErrorRates() if self.config.ask is None else self.config.ask.error_rates
        gold = self.taxonomy.close(self.gold("train"))
        return fit_belief(self.taxonomy, self._features["train"], gold, error_rates, self.config.device)


def require_evidence(encoder: Encoder | type[Encoder], name: str) -> None:
    if not encoder.gives_shortlists:
        raise InputError(f"a belief is learned from the evidence encoder's output, but the encoder is {name}")
