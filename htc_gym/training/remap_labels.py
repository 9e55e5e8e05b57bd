"""Following a change of taxonomy: what became of each label, and a run's documents and record in the new ones."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import SPLITS, Corpus, Documents, Split
from htc_gym.evidence import EvidenceEncoder
from htc_gym.io.documents.feedback import read_label_map
from htc_gym.model.record import LabelRecord
from htc_gym.taxonomy import PATH_SEPARATOR, Taxonomy, indicator, marked, path_to
from htc_gym.utils.errors import InputError, suggest
from htc_gym.utils.progress import list_first_few, log

_MAX_SUGGESTION_CANDIDATES = 5000
# A part of a split label stays possible for a document unless another is over four times as likely.
_MIN_SHARE_OF_BEST = 0.25
_MAX_COPIES = 8


class LabelChanges:
    """Follows each old label by the map, else by its id, else by its name below a parent that has been followed.

    Args:
        mapping: A file with the columns `old` and `new`, a dict from old labels to new ones, or None.
        old_counts: `(old labels,)`: the number of documents at or below each.

    Attributes:
        successors: For each old label, the new ones. There are none if it was removed, and several if it was split.

    Raises:
        InputError: If the map names an unknown label, or a label in use has vanished and is not in the map.
    """

    def __init__(self, old: Taxonomy, new: Taxonomy, mapping: Any, old_counts: np.ndarray) -> None:
        self.old = old
        self.new = new
        self.old_counts = old_counts
        self.successors: list[list[int]] = [[] for _ in old.labels]
        mapped = _resolve_map(mapping, old, new)
        vanished = []
        for label in _parents_first(old):
            if label in mapped:
                self.successors[label] = mapped[label]
                continue
            self.successors[label] = self._follow(label)
            if not self.successors[label] and old_counts[label]:
                vanished.append(old.labels[label])
        if vanished:
            added = [label for label in new.labels if label not in old.index]
            nearest = suggest(vanished[0], added[:_MAX_SUGGESTION_CANDIDATES])
            raise InputError(
                f"{len(vanished)} label(s) with documents are not in the new taxonomy: {list_first_few(vanished)}."
                f"{nearest} Say what became of each in a map with the columns old and new. A blank new removes a label"
            )

    def direct(self) -> sparse.csr_array:
        """Return bool `(old, new)`: each label's successor, unless it has none or several."""
        return indicator([labels if len(labels) == 1 else [] for labels in self.successors], len(self.new))

    def certain(self) -> sparse.csr_array:
        """Return bool `(old, new)`, closed over ancestors: all that is sure of a document under each old label.

        A removed label leaves its documents to its parents. Of a split one, only what its parts share is sure.
        """
        certain: list[set[int]] = [set() for _ in self.old.labels]
        for label in _parents_first(self.old):
            lineages = [set(marked(self.new.lineage, successor)) for successor in self.successors[label]]
            if lineages:
                certain[label] = set.intersection(*lineages)
            else:
                for parent in marked(self.old.parents, label):
                    certain[label] |= certain[parent]
        return indicator([sorted(labels) for labels in certain], len(self.new))

    def splits(self) -> dict[int, list[int]]:
        """Return the parts of each old label that was split."""
        return {label: parts for label, parts in enumerate(self.successors) if len(parts) > 1}

    def renamed(self) -> dict[str, str]:
        """Return the new id of each label whose id has changed, and which was neither merged nor split."""
        renamed = {}
        for label, successors in enumerate(self.successors):
            if len(successors) != 1 or len(self._predecessors[successors[0]]) != 1:
                continue
            old_id = self.old.labels[label]
            new_id = self.new.labels[successors[0]]
            if old_id != new_id:
                renamed[old_id] = new_id
        return renamed

    def describe(self) -> list[dict[str, Any]]:
        """Return what happened to each label that changed."""
        changes = []
        for label, successors in enumerate(self.successors):
            kind = self._kind_of_change(label)
            if kind:
                new_paths = [_path(self.new, successor) for successor in successors]
                documents = int(self.old_counts[label])
                changes.append(
                    {"change": kind, "old": _path(self.old, label), "new": new_paths, "documents": documents}
                )
        for label in range(len(self.new)):
            if label not in self._predecessors:
                changes.append({"change": "added", "old": None, "new": [_path(self.new, label)], "documents": 0})
        return changes

    def _kind_of_change(self, label: int) -> str:
        """Return what happened to an old label, or "" if nothing did."""
        successors = self.successors[label]
        if not successors:
            return "removed"
        if len(successors) > 1:
            return "split"
        (successor,) = successors
        has_new_id = self.old.labels[label] != self.new.labels[successor]
        if len(self._predecessors[successor]) > 1:
            return "merged" if has_new_id else ""

        old_parents = marked(self.old.parents, label)
        new_parents = set(marked(self.new.parents, successor))
        followed_parents = set().union(*(self.successors[parent] for parent in old_parents))
        is_moved = not new_parents <= followed_parents or len(new_parents) != len(old_parents)
        has_new_name = self.old.names[label] != self.new.names[successor]
        if is_moved:
            return "renamed and moved" if has_new_name else "moved"
        return "renamed" if has_new_name or has_new_id else ""

    def _follow(self, label: int) -> list[int]:
        """Where ids are paths, renaming or moving a parent changes the ids of all the labels below it."""
        if self.old.labels[label] in self.new.index:
            return [self.new.index[self.old.labels[label]]]
        paths = set()
        for old_parent in marked(self.old.parents, label):
            for parent in self.successors[old_parent]:
                paths.add(f"{self.new.labels[parent]}{PATH_SEPARATOR}{self.old.names[label]}")
        return sorted(self.new.index[path] for path in paths if path in self.new.index)

    @cached_property
    def _predecessors(self) -> dict[int, list[int]]:
        """The old labels that lead to each new one. An added label is no key."""
        predecessors = defaultdict(list)
        for label, successors in enumerate(self.successors):
            for successor in successors:
                predecessors[successor].append(label)
        return dict(predecessors)


def _parents_first(taxonomy: Taxonomy) -> list[int]:
    return np.argsort(taxonomy.levels, kind="stable").tolist()


def _path(taxonomy: Taxonomy, label: int) -> str:
    """Return a label's path of names, with its id if that says more."""
    path = PATH_SEPARATOR.join(taxonomy.names[step] for step in path_to(taxonomy, label))
    if taxonomy.labels[label] in (path, taxonomy.names[label]):
        return path
    return f"{path} ({taxonomy.labels[label]})"


def _resolve_map(mapping: Any, old: Taxonomy, new: Taxonomy) -> dict[int, list[int]]:
    """Return the successors of each old label that the user's map names."""
    targets: dict[int, set[int]] = {}
    removed = set()
    for source, old_cell, new_cell in _map_rows(mapping):
        label = _find(old, old_cell, f"{source}: in the old taxonomy")
        targets.setdefault(label, set())
        # A cell may list the parts of a split label, as a cell of a document's labels does.
        parts = [new_cell] if not new_cell or new.matches(new_cell) else new_cell.split("|")
        for part in parts:
            if part:
                targets[label].add(_find(new, part.strip(), f"{source}: in the new taxonomy"))
            else:
                removed.add(label)
        if label in removed and targets[label]:
            raise InputError(f"{source}: {old_cell!r} is both removed and mapped to a new label")
    return {label: sorted(successors) for label, successors in targets.items()}


def _map_rows(mapping: Any) -> list[tuple[str, str, str]]:
    """Return where each row of a map comes from, its old label, and its new one or "" for a removal."""
    if mapping is None:
        return []
    if isinstance(mapping, str | os.PathLike):
        return read_label_map(Path(mapping))
    if not isinstance(mapping, Mapping):
        raise InputError(f"a map is a file or a dict from old labels to new ones, not {mapping!r:.60}")
    rows = []
    for old_label, value in mapping.items():
        new_labels = value if isinstance(value, list | tuple) else [value]
        for new_label in new_labels or [None]:
            new_cell = "" if new_label is None else str(new_label)
            rows.append(("the map", str(old_label), new_cell))
    return rows


def _find(taxonomy: Taxonomy, label: str, source: str) -> int:
    try:
        return taxonomy.find(label)
    except InputError as error:
        raise InputError(f"{source}, {error}") from None


def remap_record(record: LabelRecord, changes: LabelChanges) -> LabelRecord:
    """Return the record in the new labels, as far as its entries still hold."""
    if not len(record):
        return record
    old_deepest = changes.old.deepest(record.yes)
    yes = changes.new.close(old_deepest @ changes.certain())

    # A no still holds for a new label only if all the old labels that now lie under it were denied.
    successors = indicator(changes.successors, len(changes.new))
    lies_under = changes.new.close(successors).astype(np.int32)
    all_denied = (record.no @ changes.old.lineage.T).astype(np.int32) @ lies_under
    all_denied.data = all_denied.data == lies_under.sum(axis=0)[all_denied.indices]
    no = sparse.csr_array(all_denied.astype(bool).multiply(record.no @ successors) > yes)

    has_split_label = old_deepest @ np.array([len(parts) > 1 for parts in changes.successors])
    lost_all = (yes.sum(axis=1) == 0) & (old_deepest.sum(axis=1) > 0)
    return replace(record, yes=yes, no=no, complete=record.complete & ~has_split_label & ~lost_all)


def remap_corpus(corpus: Corpus, changes: LabelChanges, examples: Split, config: TrainConfig) -> Corpus:
    """Return the corpus in the new labels. A document that has lost all its labels is unlabelled again.

    A split label's training documents are shared out by a guess, which `examples` in the new labels improve. Where the
    guess leaves several parts open, the document is repeated with each, which teaches the model just that doubt. A
    guess is no gold to be scored against, so that label's dev and test documents become unlabelled.
    """
    certain = changes.certain()
    splits = []
    unlabelled = [corpus.unlabelled_documents] if corpus.unlabelled_documents else []
    for name in SPLITS:
        split = corpus.split(name)
        old_deepest = changes.old.deepest(split.gold)
        gold = old_deepest @ certain
        is_unsure = old_deepest[:, list(changes.splits())].sum(axis=1) > 0
        if name == "train" and is_unsure.any():
            choices = _guess_parts(split.documents, old_deepest, changes, examples, config)
            rows, guesses = _copies_for(choices, len(split), len(changes.new))
            split = split.take(rows)
            old_deepest = old_deepest[rows]
            gold = gold[rows] + guesses
            is_unsure = np.zeros(len(split), bool)
        is_lost = is_unsure | ((gold.sum(axis=1) == 0) & (old_deepest.sum(axis=1) > 0))
        if is_lost.any():
            log.warning("%d %s document(s) have no sure label now, and are kept as unlabelled", is_lost.sum(), name)
            unlabelled.append(split.documents.take(np.flatnonzero(is_lost)))
        splits.append(Split(split.documents, changes.new.deepest(gold)).take(np.flatnonzero(~is_lost)))
    train, dev, test = splits
    unlabelled_documents = Documents.join(unlabelled) if unlabelled else None
    return Corpus(changes.new, train, dev, test, corpus.text_columns, unlabelled_documents)


def _guess_parts(
    documents: Documents, old_deepest: sparse.csr_array, changes: LabelChanges, examples: Split, config: TrainConfig
) -> dict[int, list[np.ndarray]]:
    """Return, by row, the parts that remain possible of each split label that the document has."""
    choices = defaultdict(list)
    for label, parts in changes.splits().items():
        rows, _ = old_deepest[:, [label]].nonzero()
        if not len(rows):
            continue
        possible = _possible_parts(documents.take(rows), parts, changes.new, examples, config)
        _report_guess(changes.old.names[label], [changes.new.names[part] for part in parts], possible)
        for row, is_possible in zip(rows.tolist(), possible, strict=True):
            choices[row].append(np.array(parts)[is_possible])
    return choices


def _possible_parts(
    documents: Documents, parts: list[int], taxonomy: Taxonomy, examples: Split, config: TrainConfig
) -> np.ndarray:
    """Return bool `(N, parts)`: those that each document may have, by evidence that knows only these labels."""
    of_parts = taxonomy.with_edges([(None, taxonomy.labels[part]) for part in parts])
    train = Corpus.of_taxonomy(of_parts).train
    if len(examples):
        gold = taxonomy.close(examples.gold)[:, parts]
        train = Split(examples.documents, gold).take(np.flatnonzero(gold.sum(axis=1)))
    if not len(train) and documents.kind != "texts":
        return np.ones((len(documents), len(parts)), bool)
    options = config.encoder_options if config.encoder.partition(":")[0] == "evidence" else {}
    encoder = EvidenceEncoder(of_parts, options | {"shortlist": len(parts)}, config.device)
    encoder.token_rules = config.token_rules
    encoder.unlabelled = documents
    encoder.fit(train)
    probabilities = sparse.csr_array(encoder.transform(documents)).toarray()
    return probabilities >= _MIN_SHARE_OF_BEST * probabilities.max(1, keepdims=True)


def _report_guess(label: str, parts: list[str], possible: np.ndarray) -> None:
    is_decided = possible.sum(1) == 1
    shares = ", ".join(f"{count} to {name!r}" for name, count in zip(parts, possible[is_decided].sum(0), strict=True))
    log.info("Shared out the documents of %r by a guess: %s, and %d undecided", label, shares, (~is_decided).sum())


def _copies_for(choices: dict[int, list[np.ndarray]], count: int, width: int) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the rows, each as often as it has choices, and the bool `(copies, L)` parts that the copies get."""
    rows = []
    guesses = []
    for row in range(count):
        row_choices = choices.get(row, [])
        copies = min(max(map(len, row_choices), default=1), _MAX_COPIES)
        for copy in range(copies):
            rows.append(row)
            guesses.append(sorted({int(parts[(row + copy) % len(parts)]) for parts in row_choices}))
    return np.array(rows), indicator(guesses, width)
