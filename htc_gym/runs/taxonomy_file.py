"""Writing and reading the taxonomy.tsv in a run folder."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from htc_gym.taxonomy import Taxonomy
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError


def dump_taxonomy(taxonomy: Taxonomy) -> bytes:
    """Write a row for each edge. A label's first row describes it, and is repeated for each further alias."""
    aliases = defaultdict(list)
    for alias, label_id in taxonomy.aliases.items():
        aliases[label_id].append(alias)
    deeper = defaultdict(list)
    for spelling, label_ids in taxonomy.deeper.items():
        for label_id in label_ids:
            deeper[label_id].append(spelling)
    table = io.StringIO()
    # Every cell is quoted, because csv would otherwise leave a lone carriage return unquoted.
    writer = csv.writer(table, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_ALL)
    titles = ["parent", "child", "name", "alias", "description", "synonyms"]
    if deeper:
        titles.append("deeper")
    writer.writerow(titles)
    described = set()
    for parent, child in taxonomy.edges:
        label = taxonomy.index[child]
        for alias in aliases.pop(child, [""]):
            texts = ["", "", ""]
            if label not in described:
                texts = [
                    taxonomy.descriptions[label],
                    _joined(taxonomy.synonyms[label]),
                    _joined(deeper.get(child, [])),
                ]
                described.add(label)
            writer.writerow([parent, child, taxonomy.names[label], alias, *texts][: len(titles)])
    return table.getvalue().encode()


def load_taxonomy(path: Path) -> Taxonomy:
    """Read what `dump_taxonomy` wrote. The reader of users' files is avoided, as its detection may change."""
    csv.field_size_limit(limits.LINE_CHARACTERS)
    try:
        with path.open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file, delimiter="\t", restval=""))
        taxonomy = Taxonomy(
            [(row["parent"], row["child"]) for row in rows],
            names={row["child"]: row["name"] for row in rows},
            aliases={row["alias"]: row["child"] for row in rows if row["alias"]},
            # These two columns are optional.
            descriptions={row["child"]: row["description"] for row in rows if row.get("description")},
            synonyms={row["child"]: _parts(row["synonyms"]) for row in rows if row.get("synonyms")},
        )
        for row in rows:
            for spelling in _parts(row.get("deeper", "")):
                taxonomy.deeper.setdefault(spelling, []).append(row["child"])
        return taxonomy
    except (ValueError, KeyError, AttributeError, RecursionError, csv.Error) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _joined(texts: Sequence[str]) -> str:
    """Join with `|`, as users do, or write a JSON list where that could not be split again."""
    cell = "|".join(texts)
    is_ambiguous = cell.startswith("[") or any("|" in text for text in texts)
    return json.dumps(texts, ensure_ascii=False) if is_ambiguous else cell


def _parts(cell: str) -> list[str]:
    if not cell:
        return []
    return json.loads(cell) if cell.startswith("[") else cell.split("|")
