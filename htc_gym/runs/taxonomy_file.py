"""Writing and reading the taxonomy.tsv in a run folder."""

import csv
import io
import json
from collections import defaultdict
from pathlib import Path

from htc_gym.taxonomy import Taxonomy
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError


def dump_taxonomy(taxonomy: Taxonomy) -> bytes:
    """Write a row for each edge. A label's first row describes it, and is repeated for each further alias."""
    aliases = defaultdict(list)
    for alias, label_id in taxonomy.aliases.items():
        aliases[label_id].append(alias)
    table = io.StringIO()
    # Every cell is quoted, because csv would otherwise leave a lone carriage return unquoted.
    writer = csv.writer(table, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(["parent", "child", "name", "alias", "description", "synonyms"])
    described = set()
    for parent, child in taxonomy.edges:
        label = taxonomy.index[child]
        for alias in aliases.pop(child, [""]):
            texts = ["", ""]
            if label not in described:
                texts = [taxonomy.descriptions[label], _join_synonyms(taxonomy.synonyms[label])]
                described.add(label)
            writer.writerow([parent, child, taxonomy.names[label], alias, *texts])
    return table.getvalue().encode()


def load_taxonomy(path: Path) -> Taxonomy:
    """Read what `dump_taxonomy` wrote. The reader of users' files is avoided, as its detection may change."""
    csv.field_size_limit(limits.LINE_CHARACTERS)
    try:
        with path.open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file, delimiter="\t", restval=""))
        return Taxonomy(
            [(row["parent"], row["child"]) for row in rows],
            names={row["child"]: row["name"] for row in rows},
            aliases={row["alias"]: row["child"] for row in rows if row["alias"]},
            # These two columns are optional.
            descriptions={row["child"]: row["description"] for row in rows if row.get("description")},
            synonyms={row["child"]: _split_synonyms(row["synonyms"]) for row in rows if row.get("synonyms")},
        )
    except (ValueError, KeyError, AttributeError, RecursionError, csv.Error) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _join_synonyms(synonyms: tuple[str, ...]) -> str:
    """Join with `|`, as users do, or write a JSON list where that could not be split again."""
    cell = "|".join(synonyms)
    is_ambiguous = cell.startswith("[") or any("|" in synonym for synonym in synonyms)
    return json.dumps(synonyms, ensure_ascii=False) if is_ambiguous else cell


def _split_synonyms(cell: str) -> list[str]:
    return json.loads(cell) if cell.startswith("[") else cell.split("|")
