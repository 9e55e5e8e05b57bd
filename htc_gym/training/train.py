"""One training run, from settings to a saved model: load, encode, fit, calibrate, score and save."""

import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from htc_gym.agents.base import Agent
from htc_gym.agents.learning.loop import Stage
from htc_gym.agents.registry import agent_class
from htc_gym.config.layering import merge
from htc_gym.config.settings import EnvConfig, TrainConfig
from htc_gym.corpus import SPLITS, Corpus, Split
from htc_gym.datasets.loading import load_corpus
from htc_gym.encoders.registry import encoder_class, with_model_folder, with_pin
from htc_gym.envs.task import Task
from htc_gym.model.backoff import assignable_labels
from htc_gym.model.model import Model
from htc_gym.model.record import LabelRecord
from htc_gym.model.scoring import all_measures
from htc_gym.model.sources import input_files, load_as_trained, require_same_sources, source_digests, user_code
from htc_gym.runs import folder
from htc_gym.runs.documents import KeptDocuments
from htc_gym.runs.guard import require_not_input
from htc_gym.runs.migrate import as_begun
from htc_gym.runs.results import DataInfo, Results, StageResult
from htc_gym.runs.resuming import begin, recorded_sources, require_same_data, resumed_settings
from htc_gym.runs.tracking import Tracker, eval_tags
from htc_gym.training.calibrate import calibrated, with_out_of_fold
from htc_gym.training.health import label_counts, report_health, report_taxonomy_health, warn_of_unseen
from htc_gym.training.inferred_limits import infer_limits
from htc_gym.utils.devices import resolve_device, seeded
from htc_gym.utils.errors import InputError
from htc_gym.utils.processes import barrier, group, is_main_process
from htc_gym.utils.progress import log
from htc_gym.utils.validation import validate


def train(
    config: TrainConfig,
    out: Path | None = None,
    corpus: Corpus | None = None,
    record: LabelRecord | None = None,
    from_llm: Split | None = None,
) -> Model:
    """Train on `corpus`, or else on the data that `config` names.

    With `out`, the run is written to that folder, and training resumes from any checkpoints in it. The caller holds
    the folder's lock. `record` is that of the model which this one replaces, if it does. `from_llm` has labels
    for some of the corpus's unlabelled documents. They are learned, but never become the corpus's gold.
    """
    started = time.perf_counter()
    if out is not None and not folder.is_unfinished(out):
        folder.require_unused(out)

    # 1. Load the corpus, and adopt the limits that all its training documents fit.
    if corpus is None:
        corpus = load_corpus(config)
    if from_llm is None:
        from_llm = corpus.train.take(np.arange(0))
    learned = _with_labelled(corpus, from_llm)
    _report_corpus(learned)
    sources = source_digests(config)
    inferred = infer_limits(config, corpus.taxonomy, corpus.train.gold)
    config = config.model_copy(update=inferred)

    # 2. Fit the encoder. The run is begun only afterwards, so that bad data or settings leave nothing behind.
    task, agent = _encode(config, learned)
    config = agent.config
    data_info = DataInfo(
        documents=split_sizes(corpus),
        corpus=corpus.fingerprint,
        observations=task.fingerprint,
        sources=sources,
        inferred_limits=list(inferred),
        text_columns=list(corpus.text_columns),
    )
    barrier()
    if out is not None and is_main_process():
        begin(out, config, corpus, sources)
    barrier()

    # 3. Fit the agent.
    model = _new_model(agent, corpus, learned, data_info, record)
    curves = None if out is None else out / folder.CURVES
    checkpoints = None if out is None else out / folder.CHECKPOINTS
    with closing(Tracker(curves, checkpoints)) as tracker:
        tracker.log_config(config)
        stages = _fit(agent, task, tracker)
        if not stages and len(corpus.dev):
            stages = [Stage("final", 0, model.evaluate(corpus.dev, task.features("dev")))]
            tracker.log(eval_tags(stages[0].dev), tracker.step)
        elif stages and not tracker.step:  # With no env steps, its curve is this one point.
            tracker.log(eval_tags(stages[-1].dev), 0)

    # 4. Calibrate its scores on the held-out documents.
    model = with_out_of_fold(model, corpus, from_llm.documents, task.features)
    model = calibrated(model, corpus, task.features("dev") if len(corpus.dev) else None)
    seconds = time.perf_counter() - started

    # 5. Score it on test, unless a refit that never sees that split will be scored instead.
    test_scores = {}
    if len(corpus.test) and config.refit != "dev":
        test_scores = all_measures(model, corpus.test, partial(task.features, "test"))

    # 6. If asked, encode and fit again on more splits. The dev scores and the calibration stay those of the first fit.
    if config.refit:
        model = replace(model, agent=_refit(agent.config_for_refit(stages), config, learned, checkpoints))
    if len(corpus.test) and config.refit == "dev":
        test_scores = all_measures(model, corpus.test)
    stage_results = [StageResult(**stage._asdict()) for stage in stages]
    results = Results(stages=stage_results, training_seconds=seconds, env_steps=tracker.step, test=test_scores)
    model = replace(model, results=results)
    if not config.keep_documents:
        model = replace(model, record=LabelRecord.empty())  # It was needed only to tell which rows are a fair sample.

    # 7. Save. That deletes the checkpoints, so every process must have finished with them.
    barrier()
    if out is not None and is_main_process():
        model.write(out)
    return model


def train_or_resume(settings: Mapping[str, Any], out: Path, model_folder: Path | None = None) -> Model:
    """Return the finished run in `out`, after whatever training it still lacks. The caller holds the folder's lock."""
    asked = validate(TrainConfig, settings)
    resumed = resumed_settings(out, settings)
    stored = validate(TrainConfig, resumed, stored=True)
    # A folder may come from anyone, so it alone never decides that code is imported.
    for key, name in user_code(stored).items():
        if user_code(asked).get(key) != name:
            raise InputError(f"{out} needs the code of {name}. To resume it, name that {key} again")
    require_same_sources(out, recorded_sources(out), with_model_folder(stored, model_folder))
    if folder.is_finished(out):
        return _load_finished(out, stored, asked.device, model_folder)

    config = with_model_folder(resolve_config(resumed, stored=True), model_folder)
    if not folder.settings_file(out).exists():
        return train(config, out)
    config = as_begun(config)
    for file in folder.run_files(out):
        require_not_input(file, input_files(config))
    fingerprint = folder.read_manifest(folder.settings_file(out)).entries.get("corpus")
    return train(config, out, load_as_trained(config, fingerprint))


def resolve_config(settings: Mapping[str, Any], stored: bool = False) -> TrainConfig:
    """Lay the user's settings over the agent's defaults, and those over the encoder's. Refuse what cannot train.

    Args:
        stored: Whether the settings are those that a run began with, and so may hold internal ones.
    """
    asked = validate(TrainConfig, settings, stored=stored)
    agent = agent_class(asked.agent, asked.ask is not None)
    validate(agent.Options, asked.agent_options, "agent_options")
    defaults = agent.defaults(settings)
    encoder = encoder_class(settings.get("encoder") or defaults.get("encoder", asked.encoder))
    defaults = encoder.training_defaults | defaults
    # A reward of the user's replaces the agent's whole, so that `cost=0.02` means the same here as in an env.
    if "reward" in settings:
        defaults.pop("reward", None)
    config = validate(TrainConfig, merge(defaults, settings), stored=stored)
    if config.dataset is not None and "token_rules" not in settings:
        # An agent that is trained on an env id sees what the env shows.
        config = config.model_copy(update={"token_rules": EnvConfig().token_rules})
    if not encoder.describes_documents:
        raise InputError(f"the {config.encoder} encoder gives an agent nothing to read: it is for policies of your own")
    if group.size > 1 and not agent.shares_training:
        raise InputError(f"the {config.agent} agent trains in one process, so leave torchrun out")
    resolve_device(config.device)
    return config


def split_sizes(corpus: Corpus) -> dict[str, int]:
    return {name: len(corpus.split(name)) for name in SPLITS}


def _load_finished(out: Path, stored: TrainConfig, device: str, model_folder: Path | None) -> Model:
    """Load a finished run, after checking that the data which `stored` names are those that it was trained on."""
    model = Model.load(out, device, trust_code=True, model_folder=model_folder)
    derived = model.taxonomy if model.taxonomy.derived else None  # A taxonomy's file must be unchanged too.
    fingerprint = model.data_info.corpus
    require_same_data(out, fingerprint, load_as_trained(stored, fingerprint, model.text_columns, derived))
    log.info("%s is finished already", out)
    # The data may have moved since the run was stored.
    model.agent.config = model.config.model_copy(update={"data": stored.data, "taxonomy": stored.taxonomy})
    return model


def _with_labelled(corpus: Corpus, labelled: Split) -> Corpus:
    """Return the corpus with some of its unlabelled documents labelled, at the end of train."""
    unlabelled = corpus.unlabelled_documents
    if not len(labelled) or unlabelled is None:
        return corpus
    rest = unlabelled.take(np.flatnonzero(~np.isin(unlabelled.hashes(), labelled.documents.hashes())))
    return replace(corpus, train=Split.join([corpus.train, labelled]), unlabelled_documents=rest or None)


def _report_corpus(corpus: Corpus) -> None:
    sizes = " / ".join(f"{len(corpus.split(name)):,}" for name in SPLITS)
    log.info("%s train / dev / test documents, %d labels", sizes, len(corpus.taxonomy))
    if not len(corpus.train):
        log.info("No training document is labelled, so texts are matched with what the taxonomy says of each label")
        report_taxonomy_health(corpus.taxonomy)
        return
    if not corpus.train.gold.nnz:
        raise InputError("no training document has a label")
    report_health(corpus)
    is_unseen = (label_counts(corpus, ("train",)) == 0) & (label_counts(corpus, ("dev", "test")) > 0)
    warn_of_unseen([corpus.taxonomy.labels[label] for label in np.flatnonzero(is_unseen)])


def _encode(config: TrainConfig, corpus: Corpus) -> tuple[Task, Agent]:
    """Return the task with its encoder fitted, and an untrained agent on that encoder."""
    task = Task(config, corpus)
    log.info("Encoding with %s", config.encoder)
    agent_type = agent_class(config.agent, config.ask is not None)
    if not len(corpus.train) and (agent_type.needs_labels or task.encoder.needs_labels):
        part = f"{config.agent} agent" if agent_type.needs_labels else f"{config.encoder} encoder"
        raise InputError(f"no document has a label, which the {part} needs. The default agent and encoder do not")
    task.fit_encoder()
    with seeded(config.seed, torch.device("cpu")):
        agent = agent_type(with_pin(config, task.encoder), task.encoder)
    if config.ask is not None and not agent.asks:
        log.warning("The %s agent asks no questions, so `ask` changes nothing in its predictions", config.agent)
    if agent.uses_belief:
        agent.belief = task.belief
    return task, agent


def _new_model(agent: Agent, corpus: Corpus, learned: Corpus, data_info: DataInfo, record: LabelRecord | None) -> Model:
    """Return a model of the agent, which learns `learned`, with as much of the corpus as the run may keep."""
    learned_splits = agent.config.learned_splits
    if agent.config.keep_documents:
        trained_on = np.frombuffer(learned.trained_on(learned_splits), "<u8")
        if record is None:
            record = LabelRecord.of_partly_labelled(corpus)
        return Model(
            agent, record=record, data_info=data_info, documents=KeptDocuments.of(corpus), trained_on=trained_on
        )
    # It keeps no hashes either, which would let anyone test whether the run has seen a text.
    gold = [corpus.split(name).gold for name in {"dev", *learned_splits}]
    return Model(
        agent,
        record=record or LabelRecord.empty(),
        data_info=data_info,
        stored_assignable=assignable_labels(corpus.taxonomy, gold),
    )


def _fit(agent: Agent, task: Task, tracker: Tracker) -> list[Stage]:
    with seeded(agent.config.seed, resolve_device(agent.config.device)):
        return agent.fit(task, tracker) or []


def _refit(refit_config: TrainConfig, config: TrainConfig, corpus: Corpus, checkpoints: Path | None) -> Agent:
    """Return a new agent that is trained on all the splits that the run is to learn from."""
    learned = Split.join([corpus.split(name) for name in config.learned_splits])
    log.info("Refitting on the %d documents of %s", len(learned), ", ".join(config.learned_splits))
    empty = learned.take(np.arange(0))
    task, agent = _encode(refit_config, replace(corpus, train=learned, dev=empty, test=empty))
    refit_checkpoints = None if checkpoints is None else checkpoints / "refit"
    _fit(agent, task, Tracker(None, refit_checkpoints))
    return agent
