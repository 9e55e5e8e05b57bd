"""The two ways to make a model from another: adjusting it, and training again."""

from typing import Any

import numpy as np

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import SPLITS, Corpus, Split
from htc_gym.encoders.base import Encoder
from htc_gym.model.model import Model
from htc_gym.runs.documents import KeptDocuments
from htc_gym.runs.folder import TRAINED_ON
from htc_gym.training.inferred_limits import INFERRED, adopted_limits
from htc_gym.training.remap_labels import LabelChanges
from htc_gym.training.train import train
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log


def adjusted(model: Model, config: TrainConfig, encoder: Encoder, corpus: Corpus | None, learned: Split) -> Model:
    """Return a model with the updated encoder, and the old one's policy, belief and calibration."""
    if not config.keep_documents:
        # Only a run of format 2 has this setting and the vectors to be adjusted from.
        log.warning("This run holds its documents' vectors, and so does the new one. `htc-gym strip` makes one without")
        config = config.model_copy(update={"keep_documents": True})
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
        own = type(rule)(rule.config, model.agent.encoder)
        own.belief = rule.belief
        model.interviewers[error] = own


def can_retrain(model: Model) -> bool:
    runs_code = model.agent.config.reward.function is not None
    return not isinstance(model.own_data, str) and (model.trusts_code or not runs_code)


def retrained(model: Model, config: TrainConfig, corpus: Corpus | None, changes: LabelChanges | None) -> Model:
    if corpus is None:
        corpus = require_documents(model, "This update trains the model again, which")
    if config.reward.function is not None and not model.trusts_code:
        raise InputError(
            f"training again runs the reward's code, {config.reward.function}. "
            "If you trust it, pass --trust-code, or load the run with trust_code=True"
        )
    # Marked as set, so that training does not infer them again from documents among which are odd ones.
    new = train(config.model_copy(update=config.model_dump(include={"paths", "min_labels"})), corpus=corpus)
    kept = {key: value for key, value in model.results.items() if key != "test"}
    new.results, new.trusts_code = kept | new.results, model.trusts_code
    new.results[INFERRED] = adopted_limits(model.results)
    if changes and "indicator_columns" in new.results:
        renamed = changes.renamed()
        new.results["indicator_columns"] = [renamed.get(one, one) for one in new.results["indicator_columns"]]
    return new


def stripped(model: Model) -> Model:
    """Return the model trained again with `keep_documents=false`."""
    corpus = model.training_data()
    if isinstance(corpus, str):
        raise InputError(f"A copy without documents is trained on those of the run, but {corpus}")
    if len(model.corrections):
        log.info("The copy learns from what people have said about single documents, but cannot look it up")
    new = retrained(model, model.agent.config.model_copy(update={"keep_documents": False}), corpus, None)
    for key in (TRAINED_ON, "update"):
        new.results.pop(key, None)
    return new


def require_documents(model: Model, need: str) -> Corpus:
    if isinstance(model.own_data, str):
        raise InputError(f"{need} needs the documents that the run was trained on, but {model.own_data}")
    return model.own_data
