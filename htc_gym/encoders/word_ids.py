"""`word-ids`: a document's first words as numbers, for a policy that learns its own embeddings."""

from collections import Counter

import numpy as np
from gymnasium import spaces
from pydantic import PositiveInt

from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import Encoder, Features
from htc_gym.encoders.tokens import tokenize
from htc_gym.runs.store import State
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import Settings

UNKNOWN = 1


class WordIdsEncoder(Encoder):
    """0 is padding, 1 is an unknown word, and the training words follow from the most frequent down."""

    class Options(Settings):
        max_tokens: PositiveInt = 256
        vocabulary: PositiveInt = 30_000

    def fit(self, train: Split) -> Features:
        counts = Counter(word for text in _texts(train.documents) for word in self._tokenize(text))
        vocabulary = [word for word, _ in counts.most_common()]
        if self.fewest_documents > 1:
            distinct = {frozenset(self._tokenize(text)) for text in _texts(train.documents)}
            documents = Counter(word for words in distinct for word in words)
            vocabulary = [word for word in vocabulary if documents[word] >= self.fewest_documents]
        vocabulary = vocabulary[: self.options.vocabulary]
        self.set_state({"vocabulary": vocabulary, "token_rules": self.token_rules})
        return self.transform(train.documents)

    def transform(self, documents: Documents) -> Features:
        ids = np.zeros((len(documents), self._width), np.int32)
        for row, text in zip(ids, _texts(documents), strict=True):
            found = self._arrange(text)[: len(row)]
            row[: len(found)] = found
        return ids

    def spaces(self) -> dict[str, spaces.Box]:
        return {"document": spaces.Box(0, self._words - 1, (self._width,), np.int32)}

    def get_state(self) -> State:
        return {"vocabulary": list(self._ids), "token_rules": self.token_rules}

    def set_state(self, state: State) -> None:
        self._ids = {word: i for i, word in enumerate(state["vocabulary"], UNKNOWN + 1)}
        self._words, self.token_rules = UNKNOWN + 1 + len(self._ids), state.get("token_rules", 1)

    @property
    def _width(self) -> int:
        return self.options.max_tokens

    def _tokenize(self, text: str) -> list[str]:
        return tokenize(text, self.token_rules)

    def _arrange(self, text: str) -> list[int]:
        return self._look_up(text)

    def _look_up(self, text: str) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in self._tokenize(text)[: self.options.max_tokens]]


def _texts(documents: Documents) -> list[str]:
    if documents.kind != "texts":
        raise InputError("this encoder reads words, but these documents are vectors. Use evidence, sparse or lsa")
    return documents.full_texts()
