"""CSV and TSV documents: columns `text`, `labels` (as `A > B | C`), and optionally `id` and `text_pair`."""

from pathlib import Path

from htc_gym.formats.rows import Rows, TextRow
from htc_gym.formats.table import read_table


def read_delimited(path: Path, labelled: bool) -> Rows:
    rows = (
        TextRow(line, row.get("id", ""), row["text"], row.get("text_pair", ""), row.get("labels", "").split("|"))
        for line, row in read_table(path, ["text", "labels"] if labelled else ["text"])
    )
    return Rows.of_texts(path, rows)
