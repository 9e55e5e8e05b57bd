"""The same few documents, and the same small taxonomy, in every format."""

import io
import json

import openpyxl
import pandas as pd

from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.io.options import ReadOptions

TEXTS = ["warm boots for caf\u00e9 mud", "a bag for the beach", "some other kind of shoe"]
LABELS = [["Shoes > Boots"], ["Bags"], ["Shoes > Other"]]
FRAME = pd.DataFrame({"text": TEXTS, "labels": LABELS})
LEVELS = [["Shoes", "Boots"], ["Bags", ""], ["Shoes", "Other"]]


def workbook(*sheets, merge=None, formats=None):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"sheet{number}") if number else book.active
        for row in rows:
            sheet.append(row)
    if merge:
        sheet.merge_cells(merge)
    for cell, shown_as in (formats or {}).items():
        sheet[cell].number_format = shown_as
    book.save(content := io.BytesIO())
    return content.getvalue()


def lines(form):
    return "".join(form(text, row[0], levels) + "\n" for text, row, levels in zip(TEXTS, LABELS, LEVELS, strict=True))


DOCUMENTS = {
    "plain.csv": "text,labels\n" + lines(lambda text, label, _: f"{text},{label}"),
    "scraped.csv": FRAME.to_csv().replace("a bag", "a\0bag").replace("\u00e9", "e\u0301"),
    "pandas.csv": FRAME.to_csv(),
    "export.csv": "Shop export\n\n Category ;DESCRIPTION\n"
    + lines(lambda text, label, _: f' {label} ;"{text}" ')
    + ";\n",
    "levels.tsv": "Level 1\tLevel 2\tLevel 3\tText\n" + lines(lambda text, _, levels: "\t".join([*levels, "", text])),
    "ladder.csv": "sep=|\nsub-category|category|title\n"
    + lines(lambda text, _, levels: "|".join([*levels[::-1], text])),
    "fenced.csv": "```csv\ntext,labels\n" + lines(lambda text, label, _: f"{text},{label}") + "```\n",
    "headerless.csv": lines(lambda text, label, _: f"{text},{label}"),
    "foreign.csv": "Kategorie;Beschreibung\n" + lines(lambda text, label, _: f"{label};{text}"),
    "tight.csv": "text,label\n" + lines(lambda text, label, _: f"{text},{label.replace(' ', '')}"),
    "unicode-text.txt": ("text\tlabels\r\n" + lines(lambda text, label, _: f"{text}\t{label}")).encode("utf-16"),
    "sheet.xlsx": workbook(
        [["Notes"]], [["Export"], [], ["Text", "L1", "L2"], *([a, *b] for a, b in zip(TEXTS, LEVELS, strict=True))]
    ),
    "table.parquet": FRAME.to_parquet(),
    "array.json": FRAME.to_json(orient="records", indent=2),
    "columns.json": FRAME.to_json(),
    "wrapped.json": json.dumps({"version": 1, "data": FRAME.to_dict("records")}),
    "hiagm.json": lines(lambda text, label, _: json.dumps({"token": text.split(), "label": [label]})),
    "neural.json": lines(
        lambda text, label, _: json.dumps(
            {"doc_token": text.split(), "doc_label": [label.replace(" > ", "--")], "doc_topic": []}
        )
    ),
    "steps.jsonl": lines(lambda text, _, levels: json.dumps({"text": text, "labels": [levels]})),
    "fasttext.txt": lines(lambda text, label, _: f"__label__{label.replace(' ', '')} {text}"),
    "libmultilabel.txt": lines(lambda text, label, _: f"{label.replace(' > ', '::')}\t{text}"),
}

TREE = {"Shoes": {"Boots": None, "Other": {}}, "Bags": ["Other"]}
PATHS = ["Shoes", "Shoes > Boots", "Shoes > Other", "Bags", "Bags > Other"]
TAXONOMIES = {
    "edges.csv": "Parent,Child,Name\n,1,Shoes\n1,2,Boots\n1,3,Other\n,4,Bags\n4,5,Other\n",
    "ids.tsv": "Tree\t\t\nUnique ID\tParent\tName\n1\t0\tShoes\n2\t1\tBoots\n3\t1\tOther\n4\t0\tBags\n5\t4\tOther\n",
    "ids.xlsx": workbook(
        [
            ["id", "parent_id", "name"],
            [1, None, "Shoes"],
            [2, 1, "Boots"],
            [3, 1, "Other"],
            [4, None, "Bags"],
            [5, 4, "Other"],
        ]
    ),
    "floats.csv": "id,parent,name\n1,,Shoes\n2,1.0,Boots\n3,1.0,Other\n4,,Bags\n5,4.0,Other\n",
    "levels.csv": "l1,l2\nShoes,Boots\nShoes,Other\nBags,Other\n",
    "paths.txt": "\n".join(PATHS[1:3] + PATHS[4:]),
    "google.txt": "# Version 1\n" + "".join(f"{number} - {path}\n" for number, path in enumerate(PATHS, 1)),
    "nested.json": json.dumps(TREE),
    "nested.yaml": "Shoes:\n  - Boots\n  - Other\nBags:\n  Other:\n",
    "nodes.json": json.dumps(
        {
            "name": "root",
            "children": [
                {"name": "Shoes", "children": [{"name": "Boots"}, {"name": "Other"}]},
                {"name": "Bags", "children": [{"name": "Other"}]},
            ],
        }
    ),
    "yelp.json": json.dumps(
        [
            {"alias": alias, "title": title, "parents": list(parent)}
            for alias, title, parent in zip(
                "abcde", ["Shoes", "Boots", "Other", "Bags", "Other"], ["", "a", "a", "", "d"], strict=True
            )
        ]
    ),
    "terms.obo": "".join(
        f"[Term]\nid: T:{number}\nname: {name}\n" + f"is_a: T:{up} ! x\n" * bool(up)
        for number, (name, up) in enumerate([("Shoes", 0), ("Boots", 1), ("Other", 1), ("Bags", 0), ("Other", 4)], 1)
    ),
    "rcv1.topics.hier.orig": "parent: None child: Root child-description: No Description\n"
    + "".join(
        f"parent: {up}   child: {code}  child-description: {name}\n"
        for up, code, name in [
            ("Root", "S", "Shoes"),
            ("S", "S1", "Boots"),
            ("S", "S2", "Other"),
            ("Root", "B", "Bags"),
            ("B", "B1", "Other"),
        ]
    ),
}


def save(folder, name, content):
    (path := folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(folder, name, content, taxonomy=None, **options):
    """The texts and the listed labels of fewer than ten documents."""
    corpus = read_corpus(save(folder, name, content), taxonomy, options=ReadOptions(**options))
    gold = corpus.train.gold.toarray()
    return corpus.train.documents.texts, [[corpus.taxonomy.labels[i] for i in row.nonzero()[0]] for row in gold]
