"""Tables with no header in which every cell is a label: rows of a parent and its children, or rows of levels."""

from collections.abc import Iterator

from htc_gym.io.detect.taxonomies.roles import holds_codes
from htc_gym.io.taxonomies.draft import ROOT_WORDS
from htc_gym.io.taxonomies.layout import Grid, Roles


def label_grid_readings(grid: Grid, every: bool = False) -> Iterator[tuple[Roles, bool]]:
    """Yield the likeliest reading and whether it is sure, or with `every` the others too."""
    columns = grid.table.filled(())
    rows = list(zip(*map(grid.texts, columns), strict=True))
    are_levels, is_sure = _are_levels(rows)
    yield ({"level": columns} if are_levels else {"tree": "rows"}), is_sure
    if not every:
        return
    yield {"tree": "rows"}, False
    yield {"level": columns}, False
    if len(columns) > 2:
        yield {"level": columns[:-1]}, False
    else:
        yield {"parent": columns[1:], "name": columns[:1]}, False
    yield {"tree": "columns"}, False
    if len(columns) == 2 and holds_codes(grid, columns[1]):
        yield {"tree": "flat", "id": columns[1:]}, False


def _are_levels(rows: list[tuple[str, ...]]) -> tuple[bool, bool]:
    """Whether each row is likelier a path than a parent with its children, and whether that is sure."""
    firsts = [cells[0] for cells in rows if cells[0]]
    repeats = len(set(firsts)) < len(firsts)
    # In a list of edges, parents turn up as children in other rows. In paths that is only chance.
    children = {cell for cells in rows for cell in cells[1:] if cell != cells[0]}
    chained = sum(first in children or first.casefold() in ROOT_WORDS for first in set(firsts))
    is_wide = len(rows[0]) > 2
    if not rows[0][0]:
        return False, True
    if len(firsts) < len(rows):
        is_outline = all(sum(map(bool, cells)) == 1 for cells in rows) or any(not any(cells[:2]) for cells in rows)
        if is_outline or (3 * chained < len(set(firsts)) and (is_wide or not repeats)):
            return True, not _ends_in_remarks(rows)
        return False, repeats or chained == len(firsts)
    if is_wide and repeats:
        return True, not _ends_in_remarks(rows)
    if is_wide:
        # Paths fill their rows, and with a column for each parent no row is longer than the one above.
        lengths = [sum(map(bool, cells)) for cells in rows]
        return False, bool(chained) or len(rows) == 1 or lengths != sorted(lengths, reverse=True)
    # Where each parent has one child, the columns may be the other way round.
    links = [cells for cells in rows if cells[1]]
    is_chain = bool(chained) and len(links) < 2 * len({cells[1] for cells in links})
    return False, len({cells[0] for cells in links}) < len(links) or len(links) == 1 or is_chain


def _ends_in_remarks(rows: list[tuple[str, ...]]) -> bool:
    """Whether the last column subdivides nothing, as a column of remarks would not."""
    full = [cells[:-1] for cells in rows if cells[-1] and cells[-2]]
    return len(rows[0]) > 2 and len(set(full)) == len(full) == sum(bool(cells[-1]) for cells in rows) > 2
