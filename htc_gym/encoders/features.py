"""The features of a corpus's splits, each computed once."""

from functools import partial

from htc_gym.config.user_code import class_digest
from htc_gym.corpus import Corpus, matrix_digest
from htc_gym.encoders.base import Encoder, Features, in_parts
from htc_gym.encoders.cache import cached, encoders_digest, model_version


class SplitFeatures:
    """Fits `encoder` on first use, and encodes each split once. A slow encoder and its features are kept on disk."""

    def __init__(self, encoder: Encoder, corpus: Corpus) -> None:
        self._encoder, self._corpus = encoder, corpus
        self._known: dict[str, Features] = {}

    def __getitem__(self, split: str) -> Features:
        if not self._known:
            self._known["train"] = self._fit()
        if split not in self._known:
            self._known[split] = self._transform(split)
        return self._known[split]

    def _fit(self) -> Features:
        encoder, name, train = self._encoder, type(self._encoder).__name__, self._corpus.train
        encoder.pin_model()
        if not encoder.needs_labels:
            encoder.unlabelled = self._corpus.unlabelled_documents
            if not len(train) and len(dev := self._corpus.dev):
                # With nothing else to go on, dev's texts show what documents are like. Test's are never used.
                encoder.unlabelled, encoder.dev = encoder.unlabelled or dev.documents, dev
        if not encoder.cached:
            return encoder.fit(train)
        state = cached(name, self._key(), lambda: {"features": encoder.fit(train), "encoder": encoder.get_state()})
        # The state is restored after a fresh fit too, so that a run is the same whether or not the cache held it.
        encoder.set_state(state["encoder"])
        return state["features"]

    def _transform(self, split: str) -> Features:
        encoder, documents = self._encoder, self._corpus.split(split).documents
        if not encoder.cached:
            return encoder.transform_split(documents)
        key = [*self._key(), documents.fingerprint, matrix_digest(documents.gaps).hex()]
        encode = partial(in_parts, encoder.transform, documents, f"encoding {split}")
        return cached(type(encoder).__name__, key, lambda: {"features": encode()})["features"]

    def _key(self) -> list[object]:
        options, train = self._encoder.options.model_dump(mode="json"), self._corpus.train
        unlabelled, dev, taxonomy = self._encoder.unlabelled, self._encoder.dev, self._corpus.taxonomy
        return [
            encoders_digest(),
            class_digest(type(self._encoder)),
            options,
            self._encoder.token_rules,
            self._encoder.keeps_documents,
            options.get("model") and model_version(options["model"]),
            train.documents.fingerprint,
            matrix_digest(train.documents.gaps).hex(),
            matrix_digest(train.gold).hex(),
            [taxonomy.edges, taxonomy.names, taxonomy.descriptions, taxonomy.synonyms],
            unlabelled and unlabelled.fingerprint,
            dev and [dev.documents.fingerprint, matrix_digest(dev.gold).hex()],
        ]
