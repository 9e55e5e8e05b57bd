"""The features of a corpus's splits, each computed once."""

from htc_gym.config.user_code import class_digest
from htc_gym.corpus import Corpus, matrix_digest
from htc_gym.encoders.base import Encoder, Features, in_parts
from htc_gym.encoders.cache import cached, encoders_digest, model_version
from htc_gym.runs.store import State


class SplitFeatures:
    """Fits `encoder` on first use, and encodes each split once. A slow encoder and its features are kept on disk."""

    def __init__(self, encoder: Encoder, corpus: Corpus) -> None:
        self._encoder = encoder
        self._corpus = corpus
        self._by_split: dict[str, Features] = {}

    def __getitem__(self, split: str) -> Features:
        if not self._by_split:
            self._by_split["train"] = self._fit()
        if split not in self._by_split:
            self._by_split[split] = self._transform(split)
        return self._by_split[split]

    def _fit(self) -> Features:
        encoder = self._encoder
        train = self._corpus.train
        encoder.pin_model()
        if not encoder.needs_labels:
            self._give_unlabelled()
        if not encoder.cached:
            return encoder.fit(train)

        def fit() -> State:
            features = encoder.fit(train)
            return {"features": features, "encoder": encoder.get_state()}

        entry = cached(type(encoder).__name__, self._key(), fit)
        # The state is restored after a fresh fit too, so that a run is the same whether or not the cache held it.
        encoder.set_state(entry["encoder"])
        return entry["features"]

    def _give_unlabelled(self) -> None:
        """Give the encoder the unlabelled documents, and the dev split if there are no training documents."""
        encoder = self._encoder
        corpus = self._corpus
        encoder.unlabelled = corpus.unlabelled_documents
        if len(corpus.train) or not len(corpus.dev):
            return
        encoder.dev = corpus.dev
        if not encoder.unlabelled:
            # With nothing else to go on, dev's texts show what documents are like. Test's are never used.
            encoder.unlabelled = corpus.dev.documents

    def _transform(self, split: str) -> Features:
        encoder = self._encoder
        documents = self._corpus.split(split).documents
        if not encoder.cached:
            return encoder.transform_split(documents)

        def transform() -> State:
            return {"features": in_parts(encoder.transform, documents, f"encoding {split}")}

        key = [*self._key(), documents.fingerprint, matrix_digest(documents.gaps).hex()]
        return cached(type(encoder).__name__, key, transform)["features"]

    def _key(self) -> list[object]:
        """Return all that decides what the encoder learns."""
        encoder = self._encoder
        train = self._corpus.train
        taxonomy = self._corpus.taxonomy
        options = encoder.options.model_dump(mode="json")
        key: list[object] = [
            encoders_digest(),
            class_digest(type(encoder)),
            options,
            encoder.token_rules,
            encoder.keeps_documents,
            train.documents.fingerprint,
            matrix_digest(train.documents.gaps).hex(),
            matrix_digest(train.gold).hex(),
            [taxonomy.edges, taxonomy.names, taxonomy.descriptions, taxonomy.synonyms],
        ]
        if options.get("model"):
            key.append(["model", model_version(options["model"])])
        if encoder.unlabelled:
            key.append(["unlabelled", encoder.unlabelled.fingerprint])
        if encoder.dev:
            key.append(["dev", encoder.dev.documents.fingerprint, matrix_digest(encoder.dev.gold).hex()])
        return key
