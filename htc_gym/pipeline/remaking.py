"""The two ways to make an updated model: adjusting the old one, and training again."""

from dataclasses import replace
from typing import Any

import numpy as np

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import SPLITS, Corpus, Split
from htc_gym.encoders.base import Encoder
from htc_gym.pipeline.corrections import Corrections
from htc_gym.pipeline.inferred_limits import INFERRED
from htc_gym.pipeline.label_changes import LabelChanges
from htc_gym.pipeline.model import Model
from htc_gym.pipeline.train import train
from htc_gym.runs.documents import KeptDocuments
from htc_gym.runs.folder import TRAINED_ON
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

# A run that began with no dev split gets one once it has this many labelled documents.
_ENOUGH_FOR_DEV = 300


def adjusted(model: Model, config: TrainConfig, encoder: Encoder, corpus: Corpus | None, learned: Split) -> Model:
    """Return a model with the updated encoder, and the old one's policy, belief and calibration."""
    agent = type(model.agent)(config, encoder)
    if agent.uses_belief:
        agent.belief = model.agent.belief
    agent.set_state(model.agent.get_state())
    # The old scores no longer hold, and the data that the run was trained on is no longer all that it knows.
    results: dict[str, Any] = model.results | {"stages": [], "corpus": None}
    results.pop("test", None)
    if corpus is not None:
        results["documents"] = {name: len(corpus.split(name)) for name in SPLITS}
    if TRAINED_ON in results:
        results[TRAINED_ON] = np.union1d(
            np.frombuffer(results[TRAINED_ON], "<u8"), learned.documents.hashes()
        ).tobytes()
    documents = None if corpus is None else KeptDocuments.of(corpus)
    new = Model(agent, model.calibration, results, documents, trusts_code=model.trusts_code)
    borrow_beliefs(new, model)
    return new


def borrow_beliefs(model: Model, original: Model) -> None:
    """Let a model that was only adjusted ask as its original does. Learning that again would take far longer."""
    for error, rule in list(original.interviewers.items()):
        own = type(rule)(rule.config.model_copy(update=_limits(model.agent.config)), model.agent.encoder)
        own.belief = rule.belief
        model.interviewers[error] = own


def _limits(config: TrainConfig) -> dict[str, Any]:
    return config.model_dump(include={"paths", "min_labels"})


def retrained(model: Model, config: TrainConfig, corpus: Corpus | None, changes: LabelChanges | None) -> Model:
    if corpus is None:
        corpus = require_documents(model, f"Training again, as a run of the {config.encoder} encoder or as asked,")
    if config.reward.function is not None and not model.trusts_code:
        raise InputError(
            f"training again runs the reward's code, {config.reward.function}. "
            "If you trust it, pass --trust-code, or load the run with trust_code=True"
        )
    if not len(corpus.dev) and len(corpus.train) >= _ENOUGH_FOR_DEV:
        log.info("Holding out a tenth of the labelled documents as dev, to calibrate the scores")
        cut = Corpus.from_splits(corpus.taxonomy, corpus.train, None, corpus.test, config.split_seed, by_text=True)
        corpus = replace(corpus, train=cut.train, dev=cut.dev)
    new = train(config.model_copy(update=_limits(config)), corpus=corpus)
    kept = {key: value for key, value in model.results.items() if key != "test"}
    new.results, new.trusts_code = kept | new.results, model.trusts_code
    new.results[INFERRED] = model.results.get(INFERRED, ["paths", "min_labels"])
    if changes and "indicator_columns" in new.results:
        renamed = changes.renamed()
        new.results["indicator_columns"] = [renamed.get(one, one) for one in new.results["indicator_columns"]]
    return new


def mark_held_out(corrections: Corrections, model: Model, corpus: Corpus | None) -> Corrections:
    """Training again may have put corrected documents in a new dev split."""
    if corpus is None or model.documents is None or len(corpus.dev) == len(dev := model.documents.corpus.dev):
        return corrections
    return replace(corrections, held_out=corrections.held_out | np.isin(corrections.keys, dev.documents.hashes()))


def require_documents(model: Model, need: str) -> Corpus:
    if isinstance(model.own_data, str):
        raise InputError(f"{need} needs the documents that the run was trained on, but {model.own_data}")
    return model.own_data
