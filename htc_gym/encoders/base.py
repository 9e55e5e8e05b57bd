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
from htc_gym.utils.processes import distributed_map, group
from htc_gym.utils.progress import track
from htc_gym.utils.validation import Settings, validate

if TYPE_CHECKING:
    from htc_gym.encoders.networks.base import Network

_PART = 4096

Features: TypeAlias = np.ndarray | sparse.csr_array
"""One row a document, in the form that is cheapest to keep."""

Observer = Callable[[Array], dict[str, Array]]
"""Row numbers to the document part of a batch of observations."""


class Encoder(ABC):
    """Fitted on the training split, then applied to any documents.

    Attributes:
        Options: The settings that `encoder_options` may hold.
        cached: Whether fitting is slow enough to keep its result on disk.
        training_defaults: Settings that suit its `network`, where the user and the agent give none.
    """

    Options: ClassVar[type[Settings]] = Settings
    cached: ClassVar[bool] = False
    training_defaults: ClassVar[dict[str, Any]] = {}
    describes_documents: ClassVar[bool] = True
    gives_shortlists: ClassVar[bool] = False
    shortlist_size: int

    def __init__(self, taxonomy: Taxonomy, options: dict[str, Any], device: str) -> None:
        self.taxonomy = taxonomy
        self.options: Any = validate(self.Options, options, "encoder_options")
        self.device = device

    @abstractmethod
    def fit(self, train: Split) -> Features:
        """Learn from `train`, and return its features. No row of them may draw on that document's own gold."""

    @abstractmethod
    def transform(self, documents: Documents) -> Features:
        """The features of documents that `fit` has not seen."""

    @abstractmethod
    def spaces(self) -> dict[str, spaces.Box]:
        """The keys that this encoder adds to an observation."""

    @abstractmethod
    def get_state(self) -> State:
        """All that `fit` learned."""

    @abstractmethod
    def set_state(self, state: State) -> None:
        """Take what `get_state` gave, in place of fitting."""

    def transform_split(self, documents: Documents) -> Features:
        """As `transform`, for a whole split, which will be asked for again."""
        return self.transform(documents)

    def network(self, config: TrainConfig) -> "Network":
        """A new base model for a policy to train: by default, one hidden layer."""
        from htc_gym.encoders.networks.layers import layer_for

        return layer_for(self.spaces(), len(self.taxonomy), config)

    def reader(self, features: Features, backend: Backend) -> Observer:
        """Documents for `network`, which may read more of them than an observation of fixed size holds."""
        return self.observer(features, backend)

    def observer(self, features: Features, backend: Backend) -> Observer:
        if isinstance(features, np.ndarray):
            table = backend.array(features)
            return lambda rows: {"document": backend.take(table, rows)}
        ragged = RaggedRows(features, backend)
        return lambda rows: {"document": ragged.dense(rows)}


def in_parts(encode: Callable[[Documents], Features], documents: Documents, title: str) -> Features:
    """`encode(documents)` a part at a time, which bounds its scratch memory and lets processes share the work."""
    parts = np.array_split(np.arange(len(documents)), group.size * math.ceil(len(documents) / _PART / group.size) or 1)
    parts = [rows for rows in parts if len(rows)] or parts[:1]
    encoded = distributed_map(lambda rows: encode(documents.take(rows)), track(parts, title))
    first = next(encoded)
    if not isinstance(first, np.ndarray):
        return sparse.vstack([first, *encoded], format="csr")
    whole = np.empty((len(documents), *first.shape[1:]), first.dtype)
    for rows, part in zip(parts, chain([first], encoded), strict=True):
        whole[rows] = part
    return whole
