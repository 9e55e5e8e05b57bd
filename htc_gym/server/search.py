"""Searching the taxonomy for a label, and a job for documents. Neither minds case or accents."""

import heapq
from collections.abc import Iterator
from functools import cached_property
from itertools import chain

import numpy as np

from htc_gym.encoders.tokens import fold
from htc_gym.server.store import Document, Job, State, Store
from htc_gym.taxonomy import Taxonomy, marked
from htc_gym.utils.normalising import normalise

# For `str.translate`: combining accents are dropped, and the punctuation between words becomes a space.
_TRANSLATION = dict.fromkeys(range(0x300, 0x370), "") | dict.fromkeys(map(ord, "-_,;:/|()>"), " ")
# Forms of a word mostly differ in their last letters, in any language with endings: "plumber" and "plumbing".
_LONGEST_ENDING = 3
_SHORTEST_STEM = 4


class LabelSearch:
    """Finds labels by their names, ids, synonyms and descriptions."""

    def __init__(self, taxonomy: Taxonomy) -> None:
        self._taxonomy = taxonomy

    def find(
        self, query: str, under: str | None, count: int, assignable: np.ndarray, scores: np.ndarray | None = None
    ) -> tuple[list[str], int]:
        """Return the best `count` matches, and how many there are. With no query they are the children of `under`.

        Args:
            assignable: Bool `(L,)`: the labels that documents are filed under. They lead among those that match alike.
            scores: `(L,)`: the probabilities for the document at hand, which decide among the rest.
        """
        taxonomy = self._taxonomy
        top = len(taxonomy) if under is None else taxonomy.find(under)
        words = _search_form(query).split()
        if not words:
            children = marked(taxonomy.children, top)
            return [taxonomy.labels[position] for position in children[:count]], len(children)

        positions = list(range(len(taxonomy)))
        if under is not None:
            positions = np.flatnonzero(taxonomy.lineage[:, [top]].toarray()).tolist()
        names = self._names
        terms = self._terms
        descriptions = self._descriptions
        forms = [_forms(word) for word in dict.fromkeys(words)]
        named = set(taxonomy.matches(query.strip())).intersection(positions)
        for word, *_, stem in sorted(forms, key=lambda each: -len(each[0])):  # The longest leaves the fewest to check.
            positions = [at for at in positions if word in terms[at] or stem in terms[at] or stem in descriptions[at]]
        matches = sorted(named.union(positions))
        exact_names = {names[at] for at in named}  # A parent's code also finds its child of the same name.
        phrase = " ".join(words)

        def quality(at: int) -> tuple[float, ...]:
            is_exact = names[at] in exact_names or f"| {phrase} |" in terms[at]
            needs_no_description = all(word in terms[at] or stem in terms[at] for word, *_, stem in forms)
            is_the_name = names[at] == f" {phrase}"
            in_name = sum(_letters_found(each, names[at]) for each in forms)
            in_terms = sum(_letters_found(each, terms[at]) for each in forms)
            anywhere = sum(_letters_found(each, terms[at] + descriptions[at]) for each in forms)
            is_a_phrase = f" {phrase}" in terms[at] or f" {phrase}" in descriptions[at]
            score = 0.0 if scores is None else scores[at]
            closeness = (at in named, is_the_name, in_name, in_terms, anywhere, is_a_phrase, score, -len(names[at]))
            return is_exact, needs_no_description, bool(assignable[at]), *closeness

        return [taxonomy.labels[position] for position in heapq.nlargest(count, matches, key=quality)], len(matches)

    @cached_property
    def _names(self) -> list[str]:
        """Each label's name, after a space, so that every word of it follows one."""
        return [f" {_search_form(name)}" for name in self._taxonomy.names]

    @cached_property
    def _descriptions(self) -> list[str]:
        return [f" {_search_form(description)}" for description in self._taxonomy.descriptions]

    @cached_property
    def _terms(self) -> list[str]:
        """Each label's terms in one string: `| name | id | code | synonym |`."""
        taxonomy = self._taxonomy
        terms = []
        for position, name in enumerate(self._names):
            others = dict.fromkeys([taxonomy.labels[position], taxonomy.codes[position], *taxonomy.synonyms[position]])
            terms.append(f"|{name} | {' | '.join(map(_search_form, others))} |")
        return terms


def _forms(word: str) -> list[str]:
    """Return a word, and then what a word that counts as a form of it starts with, the longest first."""
    shortest = len(word)
    if word.isalpha():
        shortest = min(len(word), max(_SHORTEST_STEM, len(word) - _LONGEST_ENDING))
    return [word, *(f" {word[:length]}" for length in range(len(word), shortest - 1, -1))]


def _letters_found(forms: list[str], text: str) -> int:
    return next((len(start) for start in forms[1:] if start in text), 0)


def find_documents(
    store: Store, job: Job, state: State | None, query: str, label: str | None, source: str | None
) -> Iterator[Document]:
    """Yield the documents that meet every condition that is given, in the file's order.

    Args:
        query: Words that must each be in the text or the id.
        label: The id of a label that it has, which may be an ancestor of its deepest.
    """
    words = _search_form(query).split()
    for document in chain.from_iterable(store.documents.batches(job.id, job.size)):
        if state not in (None, document.work.state) or source not in (None, document.source):
            continue
        if label is not None and label not in document.scores:
            continue
        parts = [document.name, document.content.get("text", ""), document.content.get("pair", "")]
        text = _search_form(" ".join(parts)) if words else ""
        if all(word in text for word in words):
            yield document


def _search_form(text: str) -> str:
    """Return a text without case, accents, vowel marks or the punctuation between words."""
    decomposed = normalise("NFKD", fold(text))
    return " ".join(decomposed.translate(_TRANSLATION).split())
