"""What every encoder provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
from gymnasium import spaces
from scipy import sparse

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Documents, Split
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import Array, Backend, RaggedRows
from htc_gym.utils.errors import InputError
from htc_gym.utils.processes import distributed_map, group
from htc_gym.utils.progress import track
from htc_gym.utils.validation import Settings, validate

if TYPE_CHECKING:
    from htc_gym.encoders.networks.base import Network
    from htc_gym.encoders.vectoriser import Vectoriser

_DOCUMENTS_IN_PART = 4096
# With `keep_documents=false`, a run holds no term, and no label's weights, that fewer documents than this have.
FEWEST_DOCUMENTS_REVEALED = 3

Features: TypeAlias = np.ndarray | sparse.csr_array
"""A matrix with one row for each document, in whichever form is cheapest to keep."""

Observer = Callable[[Array], dict[str, Array]]
"""A function from `(N,)` row numbers to the document part of a batch of N observations."""


class Encoder(ABC):
    """The base class of an encoder, which turns documents into the document part of an observation.

    It is fitted on the training split, and then applied to any documents. Name a subclass as `file.py:Class` or
    `module:Class` wherever a built-in encoder can be named.

    Args:
        taxonomy: The labels.
        options: The `encoder_options` that the user gave.
        device: The `device` setting, such as "auto" or "cpu".

    Attributes:
        Options: A pydantic model of the settings that `encoder_options` may hold.
        options: The values of those settings.
        cached: Whether fitting is slow enough to keep its result on disk.
        revision: It goes up whenever a built-in encoder begins to give other features for the same data and options.
        training_defaults: Settings that suit its `network`, where the user and the agent give none.
        describes_documents: Whether its features say anything about a document, so that an agent can learn from them.
        gives_shortlists: Whether each row of its features is sparse, and holds the probabilities of `shortlist_size`
            labels that are closed over ancestors. The default agent then uses its placement policy.
        needs_labels: Whether it needs labelled documents. If not, it is given `unlabelled` and `dev` before `fit`.
        keeps_documents: False if its state may hold nothing of a single document, and no term of fewer than three.
        unlabelled: The documents that have no labels yet, if there are any.
        dev: The dev split, if there is one and no training document has a label. It may only choose among settings.
        vectoriser: The fitted tf-idf vectoriser of `lsa` and `sparse`. None for any other encoder.

    Raises:
        InputError: If `options` do not fit `Options`.

    Example:
        >>> import sys, types, numpy as np, gymnasium as gym, htc_gym
        >>> class Length(htc_gym.Encoder):
        ...     def fit(self, train):
        ...         return self.transform(train.documents)
        ...     def transform(self, documents):
        ...         return np.array([[len(text)] for text in documents.full_texts()], np.float32)
        ...     def spaces(self):
        ...         return {"document": gym.spaces.Box(0, 1e9, (1,), np.float32)}
        ...     def get_state(self):
        ...         return {}
        ...     def set_state(self, state):
        ...         pass
        >>> sys.modules["mine"] = types.SimpleNamespace(Length=Length)  # As if it were saved in mine.py
        >>> gym.make("HTC-Synthetic-v0", encoder="mine:Length").reset(seed=0)[0]["document"].shape
        (1,)
    """

    Options: ClassVar[type[Settings]] = Settings
    cached: ClassVar[bool] = False
    revision: ClassVar[int] = 1
    training_defaults: ClassVar[dict[str, Any]] = {}
    describes_documents: ClassVar[bool] = True
    gives_shortlists: ClassVar[bool] = False
    needs_labels: ClassVar[bool] = True
    unlabelled: Documents | None = None
    dev: Split | None = None
    vectoriser: "Vectoriser | None" = None
    keeps_documents = True
    shortlist_size: int
    token_rules = 2  # The rules by which the built-in encoders split texts into words

    def __init__(self, taxonomy: Taxonomy, options: dict[str, Any], device: str) -> None:
        self.taxonomy = taxonomy
        self.options: Any = validate(self.Options, options, "encoder_options")
        self.device = device

    @abstractmethod
    def fit(self, train: Split) -> Features:
        """Learn from the training split.

        Args:
            train: Has N `documents`, and their sparse bool `(N, L)` `gold`.

        Returns:
            Their features: N rows, dense or CSR. No row may draw on that document's own gold.
        """

    @abstractmethod
    def transform(self, documents: Documents) -> Features:
        """Encode documents that `fit` has not seen.

        Args:
            documents: N documents, with `ids`, and either `full_texts()` or sparse `vectors`.

        Returns:
            Their features: N rows, dense or CSR.
        """

    @abstractmethod
    def spaces(self) -> dict[str, spaces.Box]:
        """Return the space of each key that this encoder adds to an observation. Most add only `document`."""

    @abstractmethod
    def get_state(self) -> State:
        """Return all that `fit` learned, as JSON values and NumPy arrays in dicts and lists."""

    @abstractmethod
    def set_state(self, state: State) -> None:
        """Restore the encoder in place of fitting it.

        Args:
            state: What `get_state` returned.
        """

    @property
    def fewest_documents(self) -> int:
        """How many documents must have a term for the encoder to keep it."""
        return 1 if self.keeps_documents else FEWEST_DOCUMENTS_REVEALED

    @property
    def trusts_sample(self) -> bool:
        """Whether, once fitted, it takes its training documents for a fair sample of those to come."""
        return True

    def pin_model(self) -> None:  # noqa: B027
        """Record in `options` exactly which pretrained model they name, if any. It is called before `fit`."""

    def transform_split(self, documents: Documents) -> Features:
        """Encode a whole split. Unlike `transform`, this may cache its result, since a split is asked for again."""
        return self.transform(documents)

    def transform_with_ranking(self, documents: Documents) -> tuple[Features, np.ndarray | None]:
        """Return `transform`'s features, and with shortlists also the `(N, L)` blend probabilities of all labels."""
        return self.transform(documents), None

    def updated(self, changed: Split) -> "Encoder | None":
        """Return a copy that has also learned these new or relabelled documents, if that is quicker than fitting."""
        return None

    def held_out(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Return shortlists for the training documents, each made without its own labels, and their closed gold."""
        raise InputError(f"{type(self).__name__} keeps no training documents to learn a belief from. Train with `ask`")

    def network(self, config: TrainConfig) -> "Network":
        """Return a new base model for a policy to train on these features. The default is one hidden layer."""
        from htc_gym.encoders.networks.base import layer_for

        return layer_for(self.spaces(), len(self.taxonomy), config)

    def drop_words(self, features: Features, half_count: float) -> Features:
        """Return the features with words dropped at random. An encoder whose features are not words drops nothing.

        Args:
            features: Those of the training documents.
            half_count: A word that this many documents have is dropped half the time, and a rarer one more often.
        """
        return features

    def reader(self, features: Features, backend: Backend) -> Observer:
        """Return a function from rows to the input of `network`, which may hold more than an observation can."""
        return self.observer(features, backend)

    def observer(self, features: Features, backend: Backend) -> Observer:
        """Return a function from rows of `features` to the document part of a batch of observations."""
        if isinstance(features, np.ndarray):
            table = backend.array(features)
            return lambda rows: {"document": backend.take(table, rows)}
        ragged = RaggedRows(features, backend)
        return lambda rows: {"document": ragged.dense(rows)}


def keeps_word(document_counts: np.ndarray, half_count: float) -> np.ndarray:
    """Draw whether to keep words that so many documents have each. One in `half_count` documents is kept half the time.

    This is the word dropout of Kiperwasser and Goldberg (2016). It draws from NumPy's global generator.
    """
    return np.random.random(document_counts.shape) * (document_counts + half_count) < document_counts


def in_parts(encode: Callable[[Documents], Features], documents: Documents, title: str) -> Features:
    """Encode the documents a part at a time, which bounds the scratch memory and lets processes share the work."""
    parts = _parts(documents)
    encoded = distributed_map(lambda rows: encode(documents.take(rows)), track(parts, title))
    first = next(encoded)
    if not isinstance(first, np.ndarray):
        return sparse.vstack([first, *encoded], format="csr")
    whole = np.empty((len(documents), *first.shape[1:]), first.dtype)
    for rows, part in zip(parts, chain([first], encoded), strict=True):
        whole[rows] = part
    return whole


def _parts(documents: Documents) -> list[np.ndarray]:
    """Return the rows of each part. There is always one, and every process gets an equal share."""
    if not len(documents):
        return [np.arange(0)]
    shares = group.size * math.ceil(len(documents) / _DOCUMENTS_IN_PART / group.size)
    parts = []
    for rows in np.array_split(np.arange(len(documents)), shares):
        # Long texts fill a part before their number does.
        parts += [rows[batch] for batch in documents.take(rows).batch_rows(_DOCUMENTS_IN_PART)]
    return parts
