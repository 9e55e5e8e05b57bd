"""`Rows`, which every document reader returns, and how their label cells become a matrix of gold labels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain, pairwise
from pathlib import Path

from htc_gym.corpus import Documents, Split
from htc_gym.io.documents.label_cells import Separators
from htc_gym.io.options import ReadOptions
from htc_gym.io.text import line_error
from htc_gym.taxonomy import Label, Taxonomy, UnknownLabel, find_all, indicator
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log


@dataclass(frozen=True)
class Rows:
    """A file's documents, with their labels as the file spells them.

    Attributes:
        lines: The line that each row came from.
        empty_means_none: For each row, whether having no labels means that none applies. Otherwise it means that the
            row is not labelled yet.
        text_columns: The columns that the documents were read from, as `TrainedColumns` lists them.
        label_columns: The flags that name the columns that the labels were read from.
        taxonomy: The hierarchy that the file itself declares, if it does.
        indicator_columns: If the labels were a matrix of 0 and 1 in memory, the label that each column stands for.
    """

    path: Path
    documents: Documents
    labels: list[list[Label]]
    lines: list[int]
    empty_means_none: list[bool]
    text_columns: list[str] = field(default_factory=list)
    label_columns: ReadOptions = field(default_factory=ReadOptions)
    taxonomy: Taxonomy | None = None
    indicator_columns: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        path: Path,
        documents: Documents,
        labels: Sequence[list[Label] | None],
        lines: list[int],
        options: ReadOptions,
    ) -> "Rows":
        """Build `Rows` from each row's labels, which are None where the file leaves them blank."""
        empty_means_none = [options.blank_means_none or row == [] for row in labels]
        return cls(path, documents, [row or [] for row in labels], lines, empty_means_none)

    def split_label_cells(self, separators: Separators) -> "Rows":
        """A copy in which each cell is split into its labels, and each path into its steps."""
        labels = []
        for cells in self.labels:
            row_labels = []
            for cell in cells:
                row_labels += separators.split(cell)
            labels.append(row_labels)
        return replace(self, labels=labels)

    def unlabelled(self) -> list[int]:
        """The positions of the rows that are not labelled yet."""
        return [row for row, labels in enumerate(self.labels) if not labels and not self.empty_means_none[row]]

    def to_split(self, taxonomy: Taxonomy, skip_unknown: bool = False) -> Split:
        return next(to_splits([self], taxonomy, skip_unknown))


def to_splits(parts: Iterable[Rows], taxonomy: Taxonomy, skip_unknown: bool) -> Iterator[Split]:
    """Convert the labelled rows in each batch of one file to a `Split`, whose gold is a sparse bool `(N, L)` matrix."""
    matches = cache(taxonomy.matches)
    find = cache(partial(find_all, taxonomy))
    skipped = _LeftOut()
    blank = _LeftOut()
    # The warnings come before the last split, since a caller may ask for no more after it.
    for rows, next_rows in pairwise(chain(parts, [None])):
        assert rows is not None
        unlabelled = set(rows.unlabelled())
        kept = []
        gold = []
        for row, (line, labels) in enumerate(zip(rows.lines, rows.labels, strict=True)):
            if row in unlabelled:
                blank.add(line)
            elif skip_unknown and not all(map(matches, labels)):
                skipped.add(line)
            else:
                try:
                    gold.append([position for label in labels for position in find(label)])
                except InputError as error:
                    raise _label_error(rows.path, line, error) from None
                kept.append(row)
        if next_rows is None:
            skipped.warn(rows.path, "skipped %d row(s) with a label outside the taxonomy, from line %s")
            blank.warn(
                rows.path,
                "%d row(s) are not labelled yet, from line %s, so only their texts can be used. "
                "--blank-means-none reads a blank as no label, and --fill-down as the label above",
            )
        documents = rows.documents
        if len(kept) < len(rows.lines):
            documents = documents.take(kept)
        yield Split(documents, indicator(gold, len(taxonomy)))


def _label_error(path: Path, line: int, error: InputError) -> InputError:
    if isinstance(error, UnknownLabel):
        return UnknownLabel(line_error(path, line, f"{error} --skip-unknown-labels skips such rows"))
    return line_error(path, line, error)


@dataclass
class _LeftOut:
    """The rows that were left out for one reason."""

    count: int = 0
    first_line: int = 0

    def add(self, line: int) -> None:
        if not self.count:
            self.first_line = line
        self.count += 1

    def warn(self, path: Path, message: str) -> None:
        if self.count:
            log.warning("%s: %s", path, message % (self.count, self.first_line))


def labelled_batches(
    parts: Iterable[Rows], separators: Separators, labels: set[Label], taxonomy: Taxonomy, skip_unknown: bool
) -> Iterator[Split]:
    """The non-empty batches of one file to score, given the `separators` and `labels` that `survey` found in it."""

    def splits() -> Iterator[Split]:
        return to_splits((rows.split_label_cells(separators) for rows in parts), taxonomy, skip_unknown)

    if not skip_unknown and any(len(taxonomy.matches(label)) != 1 for label in labels):
        for _ in splits():  # Raise the error now, and not after predicting every row before the bad one.
            pass
    is_empty = True
    for split in splits():
        if len(split):
            is_empty = False
            yield split
    if is_empty:
        raise InputError(f"{next(iter(parts)).path}: no labelled document is left to score")
