"""`index`: only the document's row in its split, for a policy that reads the text itself."""

import numpy as np
from gymnasium import spaces

from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import Encoder, Features
from htc_gym.runs.store import State


class IndexEncoder(Encoder):
    describes_documents = False

    def fit(self, train: Split) -> Features:
        return self.transform(train.documents)

    def transform(self, documents: Documents) -> Features:
        return np.arange(len(documents), dtype=np.int64)[:, None]

    def spaces(self) -> dict[str, spaces.Box]:
        # A Box, since SB3 would one-hot encode a Discrete, and one bound for every split so that their spaces match.
        return {"document": spaces.Box(0, 2**31 - 1, (1,), np.int64)}

    def get_state(self) -> State:
        return {}

    def set_state(self, state: State) -> None:
        """There is nothing to learn."""
