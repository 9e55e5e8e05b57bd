"""Reading a small file, with the result in a form that is easy to compare."""

import csv
import io
from pathlib import Path

import openpyxl
import pytest

from htc_gym.corpus import SPLITS
from htc_gym.io.detect.readings import Ambiguous
from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.options import ReadOptions
from tests.io.samples import save

CASES = Path(__file__).parent / "cases"
PATHS = [("Shoes", "Boots"), ("Shoes", "Sandals"), ("Bags", "Totes"), ("Bags", "Packs")]
ROWS = [(f"a fine thing to have, number {number}", *PATHS[number % 4]) for number in range(12)]
EXPECTED = {text: [f"{top} > {low}"] for text, top, low in ROWS}


def table(rows, delimiter=","):
    csv.writer(content := io.StringIO(), delimiter=delimiter).writerows(rows)
    return content.getvalue()


def book(merged=(), hidden=(), **sheets):
    """A workbook of these sheets, with the `merged` ranges on the last."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    workbook.save(content := io.BytesIO())
    return content.getvalue()


def labels_by_text(corpus):
    """Each text's listed labels, or None if it is not labelled yet. A vector goes by its id."""
    blank = corpus.unlabelled_documents
    found = dict.fromkeys(blank.texts or blank.ids) if blank else {}
    for split in map(corpus.split, SPLITS):
        for key, row in zip(split.documents.texts or split.documents.ids, split.gold.toarray(), strict=True):
            found[key] = sorted(corpus.taxonomy.labels[label] for label in row.nonzero()[0])
    return found


def labelled(folder, name, content, taxonomy=None, **options):
    return labels_by_text(read_corpus(save(folder, name, content), taxonomy, options=ReadOptions(**options)))


def to_predict(path, taxonomy=None, remembered=(), **options):
    """The id and the text of each row that `predict` would label."""
    stream = RowStream(path, ReadOptions(**options), labelled=False, remembered=remembered, taxonomy=taxonomy)
    return [pair for rows in stream for pair in zip(rows.documents.ids, rows.documents.texts, strict=True)]


def offered(refused):
    """The settings of each reading that an `Ambiguous` offers, or a function that raises one."""
    if callable(refused):
        with pytest.raises(Ambiguous) as caught:
            refused()
        refused = caught.value
    return [
        {key: [value for other, value in reading.flags if other == key] for key, _ in reading.flags}
        for reading in refused.readings
    ]
