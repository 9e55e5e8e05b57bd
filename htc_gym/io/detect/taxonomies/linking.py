"""What becomes of the columns that have no role: one may refer to another file, and the rest are reported."""

import re
from collections.abc import Mapping, Sequence

from htc_gym.io.detect.readings import Reading
from htc_gym.io.detect.taxonomies import headers
from htc_gym.io.detect.taxonomies.choice import UNCLEAR
from htc_gym.io.detect.taxonomies.codes import plain_tree
from htc_gym.io.tables.table import column_name
from htc_gym.io.taxonomies.codes import parents_from_codes
from htc_gym.io.taxonomies.draft import Draft
from htc_gym.io.taxonomies.joining import find_references
from htc_gym.utils.progress import list_first_few, log


def link_files(drafts: Sequence[Draft]) -> None:
    """Place top-level labels under the labels of another file, by a column that refers to those, or by their codes."""
    if len(drafts) < 2:
        return
    placed = {child for draft in drafts for parent, child in draft.edges if parent}
    for draft in drafts:
        references = find_references([other for other in drafts if other is not draft])
        columns = [title for title, cells in draft.unused_columns.items() if _refers_to(title, cells, references)]
        if draft.is_flagged or not columns or placed.issuperset(draft.names):
            continue
        # Of a column of groups and one of their subgroups, the subgroups are the parents.
        title = max(columns, key=lambda title: len(set(draft.unused_columns[title].values())))
        cells = {label: cell for label, cell in draft.unused_columns.pop(title).items() if label not in placed}
        log.info("%s: parents from %r, which refers to another file", draft.path, title)
        draft.place_top_labels({label: references.get(cell, "") for label, cell in cells.items()})
        # If this column was the only reason to doubt that the file is flat, that is now settled.
        if all(any(value == title for _, value in reading.flags) for reading in draft.readings[:-1]):
            draft.doubts = [doubt for doubt in draft.doubts if doubt != UNCLEAR]
        unknown = sorted(set(cells.values()) - references.keys())
        if unknown:
            draft.doubts.append(f"{title!r} names parents that no file has: {list_first_few(unknown)}")
            draft.readings = [Reading("They are top-level labels", [("taxonomy_parent_column", title)])]
    labels = {code: label for draft in drafts for code, label in draft.codes.items()}
    tree = plain_tree(list(labels))
    parents = parents_from_codes(list(labels), tree) if tree else {}
    for draft in drafts:
        if draft.codes:
            draft.place_top_labels({labels[code]: labels[parent] for code, parent in parents.items()})


def _refers_to(title: str, cells: Mapping[str, str], references: Mapping[str, str]) -> bool:
    """Whether most of a column's cells are labels. Small numbers may match by chance, so the title counts too."""
    name = column_name(title)
    is_telling = any(not cell.isdigit() or len(cell) > 2 for cell in cells.values())
    is_titled = re.search(r"(id|code|group)$", name) or (headers.is_level_word(name) and name not in ("level", "order"))
    return bool(is_telling or is_titled) and sum(cell in references for cell in cells.values()) > 0.75 * len(cells)


def report_unused_columns(draft: Draft) -> None:
    """Translations are not reported, nor are columns that only say again where each label is."""
    is_flat = not any(parent for parent, _ in draft.edges)
    titles = [title for title in draft.unused_columns if is_flat or not headers.restates_position(column_name(title))]
    unused = [repr(title[:60]) for title in titles if not headers.split_language(title)[1]]
    if unused:
        message = "%s: not read: %s. To use a column, name it in a flag such as --taxonomy-description-column"
        log.warning(message, draft.path, ", ".join(unused[:30]))
