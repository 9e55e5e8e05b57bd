"""What run.json says of a run besides its settings: the data that it was trained on, and how it scored."""

from typing import Any

from pydantic import BaseModel, ConfigDict

Scores = dict[str, float]
"""Metrics by name, such as `samples_f1`."""


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class DataInfo(_Record):
    """What a model must remember of its training data, to read new documents and to be resumed or updated."""

    # The number of documents in each split.
    documents: dict[str, int] = {"train": 0, "dev": 0, "test": 0}
    # The corpus's fingerprint. None once an update has added to the corpus without training again.
    corpus: str | None = None
    # The task's fingerprint. None after such an update too, and in a run of an earlier release.
    observations: str | None = None
    # A hash of each other file that training read, by the setting that names it.
    sources: dict[str, Any] = {}
    # The names of the limits that training took from the data, as the user had not set them.
    inferred_limits: list[str] = []
    text_columns: list[str] = []
    # If `HTCClassifier.fit` was given `y` as a matrix of 0 and 1, the label of each column.
    indicator_columns: list[str] = []
    # If it was given `X` as a matrix, the number of columns.
    n_features_in: int | None = None


class StageResult(_Record):
    """How a stage of training ended."""

    name: str
    epochs: int  # The epoch that was kept
    dev: Scores  # Empty if there is no dev split


class UpdateCheck(_Record):
    """The Samples-F1 of an old and a new model on the same held-out documents."""

    documents: int
    before: float
    after: float
    standard_error: float  # Of the difference


class UpdateReport(_Record):
    """What an update did. `htc-gym update --json` prints it."""

    new: int  # Documents that were added to train
    relabelled: int  # Documents that the run had learned with other labels
    held_out: int  # Documents that are in dev or test
    odd: list[str]  # The ids of the documents that break a limit which stays
    answered: int  # Documents with yes/no answers alone
    unlabelled: int
    at_random: int  # Documents that `pick` drew at random
    taken_back: int
    from_llm: int  # Documents whose labels from a language model it has learned
    retrained: bool
    adjusted: int  # Documents that have been learned by adjusting since the last full training
    lifted: dict[str, Any]  # The new value of each limit that was lifted
    labels: list[dict[str, Any]]  # What became of each label that changed
    renamed: dict[str, str]  # The new id of each label that was only renamed
    check: UpdateCheck | None
    before: dict[str, Scores]  # By split
    after: dict[str, Scores]
    seconds: float


class Results(_Record):
    """How training went. Prediction needs none of it."""

    stages: list[StageResult] = []
    training_seconds: float = 0.0
    env_steps: int | None = None  # As the agent last logged them. None in a run of an earlier release
    test: Scores = {}  # Empty if there is no test split, or it has not been scored since an update
    update: UpdateReport | None = None  # The update that made this model, if one did

    @property
    def dev(self) -> Scores:
        """The dev scores after the last stage. Empty if there are none."""
        return self.stages[-1].dev if self.stages else {}
