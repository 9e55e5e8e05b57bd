"""Writing and reading the taxonomy.tsv in a run folder."""

import csv
import io
from pathlib import Path

from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError


def dump_taxonomy(taxonomy: Taxonomy) -> bytes:
    table, aliases = io.StringIO(), {label: alias for alias, label in taxonomy.aliases.items()}
    # Every cell is quoted, because csv would otherwise leave a lone carriage return unquoted.
    writer = csv.writer(table, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(["parent", "child", "name", "alias"])
    for parent, child in taxonomy.edges:
        writer.writerow([parent, child, taxonomy.names[taxonomy.index[child]], aliases.get(child, "")])
    return table.getvalue().encode()


def load_taxonomy(path: Path) -> Taxonomy:
    """Read what `dump_taxonomy` wrote. The reader of users' files is avoided, as its detection may change."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            rows = list(csv.reader(file, delimiter="\t"))[1:]
        names, aliases = {row[1]: row[2] for row in rows}, {row[3]: row[1] for row in rows if row[3]}
        return Taxonomy([(row[0], row[1]) for row in rows], names, aliases)
    except (ValueError, IndexError, csv.Error) as error:
        raise InputError(f"{path} is damaged: {error}") from None
