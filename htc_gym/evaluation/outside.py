"""Scoring on a task's test split what was trained elsewhere: a policy, or a file of predictions."""

from pathlib import Path

from pydantic import BaseModel, NonNegativeInt, ValidationError

from htc_gym.config.user_code import import_object
from htc_gym.envs.rules import target_labels
from htc_gym.envs.task import Task
from htc_gym.evaluation.policies import evaluate
from htc_gym.io.tables.records import stream_records
from htc_gym.io.text import line_error
from htc_gym.metrics import Tally
from htc_gym.taxonomy import indicator
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few


class _Prediction(BaseModel):
    """One line of a file. The reader gives numbers as text, so an id of 7 is "7"."""

    id: str
    labels: list[str]
    questions: NonNegativeInt | None = None


def score_policy(function: str, name: str, task: Task, seed: int) -> dict[str, float]:
    """Score the policy that the named function returns for this task and seed."""
    make_policy = import_object(function)
    policy = make_policy(name, task, seed) if callable(make_policy) else None
    if not callable(policy):
        raise InputError(f"{function} must be a function of (name, task, seed) that returns a policy")
    scores = evaluate(policy, task)
    if task.config.ask is not None:
        scores["return"] = scores["mean_reward"]
    return scores


def prediction_files(folder: Path, name: str) -> dict[int, Path]:
    """Return a task's file for each seed: NAME.jsonl as seed 0, or else each NAME/SEED.jsonl."""
    only_file = folder / f"{name}.jsonl"
    seed_files = sorted((folder / name).glob("[!.]*.jsonl"))
    if only_file.is_file():
        if seed_files:
            raise InputError(f"both {only_file} and {seed_files[0]} hold predictions for {name}. Remove one")
        return {0: only_file}
    for file in seed_files:
        if not file.stem.isdecimal() or file.stem != str(int(file.stem)):
            raise InputError(f"{file} must be named for its seed, as 0.jsonl is")
    return {int(file.stem): file for file in seed_files}


def score_prediction_file(path: Path, task: Task) -> dict[str, float]:
    """Score JSON lines with the `id` and the `labels` of every test document. Ancestors are added to the labels."""
    ask = task.config.ask
    ids = task.split("test").documents.ids
    known_ids = set(ids)
    if len(known_ids) < len(ids):
        raise InputError(f"{path} cannot be matched with the test documents, since some of those share an id")
    labels_by_id: dict[str, list[int]] = {}
    questions = 0
    for line, record in stream_records(path):
        try:
            prediction = _parse(record, task)
            document_id = prediction.id
            if document_id not in known_ids:
                raise InputError(f"no test document has the id {document_id[:60]!r}. The first has {ids[0]!r}")
            if document_id in labels_by_id:
                raise InputError(f"{document_id!r} is predicted twice")
            labels_by_id[document_id] = [task.taxonomy.find(label) for label in prediction.labels]
        except InputError as error:
            raise line_error(path, line, error) from None
        questions += prediction.questions or 0

    missing = [document_id for document_id in ids if document_id not in labels_by_id]
    if missing:
        raise InputError(f"{path} lacks {len(missing):,} of the {len(ids):,} test documents: {list_first_few(missing)}")
    predicted = indicator([labels_by_id[document_id] for document_id in ids], len(task.taxonomy))
    tally = Tally(len(task.taxonomy), task.config.ordered, None if ask is None else ask.cost)
    tally.add(target_labels(task.taxonomy, task.config, predicted), task.gold("test"), questions)
    return tally.scores()


def _parse(record: dict, task: Task) -> _Prediction:
    """Check one line, and that it keeps to the task's terms for questions."""
    try:
        prediction = _Prediction.model_validate(record)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"`{first['loc'][0]}`: {first['msg']}") from None
    ask = task.config.ask
    if ask is not None and prediction.questions is None:
        raise InputError("this task has a reviewer, so each line must give the number of `questions` asked")
    budget = 0 if ask is None else ask.budget
    if (prediction.questions or 0) > budget:
        raise InputError(f"it asked {prediction.questions} question(s), but the task allows {budget}")
    return prediction
