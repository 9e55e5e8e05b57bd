"""Carrying a run's documents and corrections over to a taxonomy that has changed."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import SPLITS, Corpus, Documents, Split
from htc_gym.evidence.encoder import EvidenceEncoder
from htc_gym.io.label_map import read_label_map
from htc_gym.model.corrections import Corrections
from htc_gym.taxonomy import PATH_SEPARATOR, Taxonomy, indicator, marked, path_to
from htc_gym.utils.errors import InputError, suggest
from htc_gym.utils.progress import list_first_few, log


# JOINED What became of each label between two versions of a taxonomy.
class LabelChanges:
    """Follows each old label by the map, else by its id, else by its name below a parent that has been followed.

    Args:
        mapping: A file with the columns `old` and `new`, a dict from old labels to new ones, or None.
        in_use: Bool `(old labels,)`: those that have documents at or below them.

    Attributes:
        successors: For each old label, the new ones. There are none if it was removed, and several if it was split.

    Raises:
        InputError: If the map names an unknown label, or a label in use has vanished and is not in the map.
    """

    def __init__(self, old: Taxonomy, new: Taxonomy, mapping: Any, in_use: np.ndarray) -> None:
        self.old, self.new, mapped = old, new, _resolve(mapping, old, new)
        self.successors: list[list[int]] = [[] for _ in old.labels]
        vanished = []
        for label in np.argsort(old.levels, kind="stable").tolist():
            self.successors[label] = mapped[label] if label in mapped else self._follow(label)
            if not self.successors[label] and label not in mapped and in_use[label]:
                vanished.append(old.labels[label])
        if vanished:
            nearest = suggest(vanished[0], [label for label in new.labels if label not in old.index][:5000])
            raise InputError(
                f"{len(vanished)} label(s) with documents are not in the new taxonomy: {list_first_few(vanished)}."
                f"{nearest} Say what became of each in a map with the columns old and new. A blank new removes a label"
            )

    def direct(self) -> sparse.csr_array:
        """Return bool `(old, new)`: each label's successor, unless it has none or several."""
        return indicator([found if len(found) == 1 else [] for found in self.successors], len(self.new))

    def certain(self) -> sparse.csr_array:
        """Return bool `(old, new)`, closed over ancestors: all that is sure of a document under each old label.

        A removed label leaves its documents to its parents. Of a split one, only what its parts share is sure.
        """
        found: list[set[int]] = [set() for _ in self.old.labels]
        for label in np.argsort(self.old.levels, kind="stable").tolist():
            if successors := self.successors[label]:
                found[label] = set.intersection(*(set(marked(self.new.lineage, one)) for one in successors))
            else:
                found[label] = set().union(*(found[parent] for parent in marked(self.old.parents, label)))
        return indicator([sorted(labels) for labels in found], len(self.new))

    def splits(self) -> dict[int, list[int]]:
        return {label: found for label, found in enumerate(self.successors) if len(found) > 1}

    def renamed(self) -> dict[str, str]:
        """Return the new id of each label whose id has changed, and which was neither merged nor split."""
        alone = [(label, one) for one, labels in self._sources().items() for label in labels if len(labels) == 1]
        pairs = [(self.old.labels[old], self.new.labels[new]) for old, new in alone if len(self.successors[old]) == 1]
        return {old: new for old, new in pairs if old != new}

    def describe(self, counts: np.ndarray) -> list[dict[str, Any]]:
        """Return what happened to each label that changed. `counts` are the old labels' numbers of documents."""
        old, new, sources, changes = self.old, self.new, self._sources(), []
        for label, found in enumerate(self.successors):
            if len(found) != 1:
                kinds = ["split" if found else "removed"]
            elif len(sources[found[0]]) > 1:
                kinds = ["merged"] * (old.labels[label] != new.labels[found[0]])
            else:
                parents = {one for parent in marked(old.parents, label) for one in self.successors[parent] or [-1]}
                now = set(marked(new.parents, found[0]))
                is_moved = not now <= parents or len(now) != len(marked(old.parents, label))
                is_renamed = old.names[label] != new.names[found[0]]
                is_renamed |= not is_moved and old.labels[label] != new.labels[found[0]]
                kinds = ["renamed"] * is_renamed + ["moved"] * is_moved
            if kinds:
                shown = {"old": _path(old, label), "new": [_path(new, one) for one in found]}
                changes.append({"change": " and ".join(kinds), **shown, "documents": int(counts[label])})
        added = [label for label in range(len(new)) if label not in sources]
        return changes + [{"change": "added", "old": None, "new": [_path(new, one)], "documents": 0} for one in added]

    def _follow(self, label: int) -> list[int]:
        """Where ids are paths, renaming or moving a parent changes the ids of all the labels below it."""
        old, new = self.old, self.new
        if old.labels[label] in new.index:
            return [new.index[old.labels[label]]]
        parents = [one for parent in marked(old.parents, label) for one in self.successors[parent]]
        paths = {f"{new.labels[parent]}{PATH_SEPARATOR}{old.names[label]}" for parent in parents}
        return sorted(new.index[path] for path in paths if path in new.index)

    def _sources(self) -> dict[int, list[int]]:
        sources = defaultdict(list)
        for label, found in enumerate(self.successors):
            for one in found:
                sources[one].append(label)
        return sources


def _resolve(mapping: Any, old: Taxonomy, new: Taxonomy) -> dict[int, list[int]]:
    if isinstance(mapping, str | os.PathLike):
        pairs = read_label_map(Path(mapping))
    elif mapping is None or isinstance(mapping, Mapping):
        listed = {key: value if isinstance(value, list | tuple) else [value] for key, value in (mapping or {}).items()}
        pairs = [
            ("the map", str(key), "" if one is None else str(one)) for key in listed for one in listed[key] or [""]
        ]
    else:
        raise InputError(f"a map is a file or a dict from old labels to new ones, not {mapping!r:.60}")
    found: dict[int, set[int | None]] = defaultdict(set)
    for place, before, after in pairs:
        label = _find(old, before, f"{place}: in the old taxonomy")
        # A cell may list the parts of a split label, as a cell of a document's labels does.
        parts = [after] if not after or new.matches(after) else after.split("|")
        found[label] |= {_find(new, part.strip(), f"{place}: in the new taxonomy") if part else None for part in parts}
        if None in found[label] and len(found[label]) > 1:
            raise InputError(f"{place}: {before!r} is both removed and mapped to a new label")
    return {label: sorted(one for one in targets if one is not None) for label, targets in found.items()}


def _find(taxonomy: Taxonomy, label: str, place: str) -> int:
    try:
        return taxonomy.find(label)
    except InputError as error:
        raise InputError(f"{place}, {error}") from None


def _path(taxonomy: Taxonomy, label: int) -> str:
    """Return a label's path of names, with its id if that says more."""
    path = PATH_SEPARATOR.join(taxonomy.names[step] for step in path_to(taxonomy, label))
    return path if taxonomy.labels[label] in (path, taxonomy.names[label]) else f"{path} ({taxonomy.labels[label]})"


# A part stays open for a document unless another is over four times as likely.
_LEAST_SHARE_OF_BEST = 0.25
_MOST_COPIES = 8


def refile(corpus: Corpus, changes: LabelChanges, examples: Split | None, config: TrainConfig) -> Corpus:
    """Return the corpus in the new labels. A document that has lost all its labels is unlabelled again.

    A split label's training documents are shared out by a guess, which `examples` in the new labels improve. Where the
    guess leaves several parts open, the document is repeated with each, which teaches the model just that doubt. A
    guess is no gold to be scored against, so that label's dev and test documents become unlabelled.
    """
    certain, splits, unlabelled = changes.certain(), {}, [corpus.unlabelled_documents]
    for name in SPLITS:
        split = corpus.split(name)
        filed = changes.old.deepest(split.gold)
        gold, unsure = filed @ certain, np.zeros(len(split), bool)
        open_parts: dict[int, list[np.ndarray]] = defaultdict(list)  # By row, the choices for each split label
        for label, parts in changes.splits().items():
            rows = filed[:, [label]].nonzero()[0]
            if name != "train":
                unsure[rows] = True
            elif len(rows):
                possible = _possible_parts(split.documents.take(rows), parts, changes.new, examples, config)
                _report_guess(changes.old.names[label], [changes.new.names[part] for part in parts], possible)
                for row, is_possible in zip(rows.tolist(), possible, strict=True):
                    open_parts[row].append(np.array(parts)[is_possible])
        if open_parts:
            sources, guesses = _copies_for(open_parts, len(split), len(changes.new))
            split, filed, unsure = split.take(sources), filed[sources], unsure[sources]
            gold = gold[sources] + guesses
        lost = unsure | ((gold.sum(axis=1) == 0) & (filed.sum(axis=1) > 0))
        if lost.any():
            log.warning("%d %s document(s) have no sure label now, and are kept as unlabelled", lost.sum(), name)
            unlabelled.append(split.documents.take(np.flatnonzero(lost)))
        splits[name] = Split(split.documents, changes.new.deepest(gold)).take(np.flatnonzero(~lost))
    kept = [part for part in unlabelled if part]
    train, dev, test = splits.values()
    return Corpus(changes.new, train, dev, test, corpus.text_columns, Documents.join(kept) if kept else None)


def refile_corrections(corrections: Corrections, changes: LabelChanges) -> Corrections:
    """Return the corrections in the new labels, as far as they still hold."""
    if not len(corrections):
        return corrections
    old, new, filed = changes.old, changes.new, changes.old.deepest(corrections.yes)
    yes = new.close(filed @ changes.certain())
    # A no still holds for a new label only if all the old labels that now lie under it were denied.
    successors = indicator(changes.successors, len(new))
    gathers = new.close(successors).astype(np.int32)
    denied = (corrections.no @ old.lineage.T).astype(np.int32) @ gathers
    denied.data = denied.data == gathers.sum(axis=0)[denied.indices]
    no = sparse.csr_array(denied.astype(bool).multiply(corrections.no @ successors) > yes)
    is_unsure = filed @ np.array([len(found) > 1 for found in changes.successors])
    is_lost = (yes.sum(axis=1) == 0) & (filed.sum(axis=1) > 0)
    return replace(corrections, yes=yes, no=no, complete=corrections.complete & ~is_unsure & ~is_lost)


def _copies_for(open_parts: dict[int, list[np.ndarray]], count: int, width: int) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the rows, each as often as it has choices, and the bool `(copies, L)` parts that the copies get."""
    sources = []
    guesses = []
    for row in range(count):
        choices = open_parts.get(row, [])
        for copy in range(min(max(map(len, choices), default=1), _MOST_COPIES)):
            sources.append(row)
            guesses.append(sorted({int(parts[(row + copy) % len(parts)]) for parts in choices}))
    return np.array(sources), indicator(guesses, width)


def _report_guess(label: str, parts: list[str], possible: np.ndarray) -> None:
    is_decided = possible.sum(1) == 1
    shares = ", ".join(f"{count} to {name!r}" for name, count in zip(parts, possible[is_decided].sum(0), strict=True))
    log.info("Shared out the documents of %r by a guess: %s, and %d undecided", label, shares, (~is_decided).sum())


def _possible_parts(
    documents: Documents, parts: list[int], taxonomy: Taxonomy, examples: Split | None, config: TrainConfig
) -> np.ndarray:
    """Return bool `(N, parts)`: those that each document may have, by evidence that knows only these labels."""
    among = taxonomy.with_edges([(None, taxonomy.labels[part]) for part in parts])
    known = Corpus.of_taxonomy(among).train
    if examples is not None:
        gold = taxonomy.close(examples.gold)[:, parts]
        known = Split(examples.documents, gold).take(np.flatnonzero(gold.sum(axis=1)))
    probabilities = np.zeros((len(documents), len(parts)))
    if len(known) or documents.kind == "texts":
        options = config.encoder_options if config.encoder.partition(":")[0] == "evidence" else {}
        encoder = EvidenceEncoder(among, options | {"shortlist": len(parts)}, config.device)
        encoder.token_rules = config.token_rules
        encoder.unlabelled = documents
        encoder.fit(known)
        probabilities = sparse.csr_array(encoder.transform(documents)).toarray()
    return probabilities >= _LEAST_SHARE_OF_BEST * probabilities.max(1, keepdims=True)
