"""The two ways to make a model from another: adjusting it, and training it again."""

from dataclasses import replace

import numpy as np

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Corpus, Split
from htc_gym.encoders.base import Encoder
from htc_gym.model.held_out import own_view
from htc_gym.model.model import Model
from htc_gym.model.record import LabelRecord
from htc_gym.model.validation import OutOfFold
from htc_gym.runs.documents import KeptDocuments
from htc_gym.runs.results import Results
from htc_gym.training.calibrate import first_drawn
from htc_gym.training.llm_labels import sure_labels
from htc_gym.training.remap_labels import LabelChanges
from htc_gym.training.train import split_sizes, train
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log


def adjusted(
    model: Model, config: TrainConfig, encoder: Encoder, corpus: Corpus | None, learned: Split, record: LabelRecord
) -> Model:
    """Return a model with the updated encoder, and the old one's policy, belief and calibration."""
    if not config.keep_documents:
        # Its encoder could be adjusted, so the setting does not describe what it holds.
        log.warning("This run holds its documents' vectors, and so does the new one. `htc-gym strip` makes one without")
        config = config.model_copy(update={"keep_documents": True})
    agent = type(model.agent)(config, encoder)
    if agent.uses_belief:
        agent.belief = model.agent.belief
    agent.set_state(model.agent.get_state())

    # The data that the run was trained on is no longer all that it knows.
    data_info = model.data_info.model_copy(update={"corpus": None, "observations": None})
    documents = None
    if corpus is not None:
        data_info = data_info.model_copy(update={"documents": split_sizes(corpus)})
        documents = KeptDocuments.of(corpus)
    trained_on = None
    if model.trained_on is not None:
        trained_on = np.union1d(model.trained_on, learned.documents.hashes())
    out_of_fold = model.out_of_fold
    if agent.cross_validates and corpus is not None and model.trained_on is not None:
        # The old model has not seen the new documents, and differs little from this one.
        unseen = learned.documents.take(np.flatnonzero(~np.isin(learned.documents.hashes(), model.trained_on)))
        unseen = unseen.take(first_drawn(unseen))
        out_of_fold = OutOfFold.of(unseen, own_view(model, unseen), out_of_fold)
    return Model(
        agent=agent,
        record=record,
        out_of_fold=out_of_fold,
        calibration=model.calibration,
        data_info=data_info,
        documents=documents,
        trained_on=trained_on,
        results=Results(training_seconds=model.results.training_seconds),  # The old scores no longer hold.
        trusts_code=model.trusts_code,
    )


def can_retrain(model: Model) -> bool:
    runs_code = model.config.reward.function is not None
    return model.training_corpus is not None and (model.trusts_code or not runs_code)


def retrained(
    model: Model,
    config: TrainConfig,
    corpus: Corpus | None,
    changes: LabelChanges | None,
    record: LabelRecord,
    from_llm: Split | None = None,
) -> Model:
    """Return a model that is trained from the start on `corpus`, or else on the old model's own, as `train` does."""
    if corpus is None:
        corpus = require_corpus(model, "This update trains the model again, which")
    if config.reward.function is not None and not model.trusts_code:
        raise InputError(
            f"training again runs the reward's code, {config.reward.function}. "
            "If you trust it, pass --trust-code, or load the run with trust_code=True"
        )
    # The limits are marked as set, so that training does not infer them again from documents among which are odd ones.
    limits = config.model_dump(include={"paths", "min_labels"})
    new = train(config.model_copy(update=limits), corpus=corpus, record=record, from_llm=from_llm)

    old_info = model.data_info
    renamed = changes.renamed() if changes else {}
    inherited = {
        "inferred_limits": old_info.inferred_limits,
        "indicator_columns": [renamed.get(label, label) for label in old_info.indicator_columns],
        "n_features_in": old_info.n_features_in,
    }
    return replace(new, data_info=new.data_info.model_copy(update=inherited), trusts_code=model.trusts_code)


def stripped(model: Model) -> Model:
    """Return the model trained again with `keep_documents=false`."""
    corpus, why_missing = model.find_training_corpus()
    if corpus is None:
        raise InputError(f"A copy without documents is trained on those of the run, but {why_missing}")
    if len(model.record):
        log.info("The copy learns from what people have said about single documents, but cannot look it up")
    config = model.config.model_copy(update={"keep_documents": False})
    return retrained(model, config, corpus, None, model.record, sure_labels(model, corpus))


def require_corpus(model: Model, need: str) -> Corpus:
    if model.training_corpus is None:
        raise InputError(f"{need} needs the documents that the run was trained on, but {model.why_no_corpus}")
    return model.training_corpus
