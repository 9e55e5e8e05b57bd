"""The US Census Bureau's 2022 NAICS index: short descriptions of businesses, each under one industry's code."""

import re
from pathlib import Path

from htc_gym.corpus import Corpus
from htc_gym.datasets.downloads import RemoteFile
from htc_gym.datasets.publishers import Item, split_of
from htc_gym.io.tables.excel import read_sheets
from htc_gym.io.taxonomies.codes import parents_from_codes
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError

CREDIT = "NAICS 2022 and its index are by the US Census Bureau. As US government work, they are in the public domain."
_FOLDER = "https://www.census.gov/naics/2022NAICS"
FILES = ["2022_NAICS_Descriptions.xlsx", "2022_NAICS_Index_File.xlsx"]
DOWNLOADS = [
    RemoteFile(f"{_FOLDER}/{FILES[0]}", "6222c4d87dcf984970e0ff8a49862ed54b546b089d03956be3f285900cd3d66c"),
    RemoteFile(f"{_FOLDER}/{FILES[1]}", "6506b37b9546dd9cec1f8b79e0b38b68e547a5cce5fd6f8332d35024dbd6cd63"),
]

_NO_CODE = "******"  # An index item that only points to others
# A superscript T after a title says that Canada, Mexico and the US share the industry.
_TRILATERAL_MARK = re.compile(r"(?<=[^A-Z])T$")
# The examples are items of the index, and so would give away test documents. The rest says nothing.
_END_OF_DEFINITION = re.compile("Illustrative Examples|Cross-References|See industry description|^NULL$")


def read(files: list[Path], split_seed: int) -> Corpus:
    """There is no published split, so a hash of each item's row number makes one."""
    descriptions_file, index_file = files
    taxonomy = _read_taxonomy(descriptions_file)
    items = []
    for row, (code, text) in enumerate(_rows(index_file, ["NAICS22", "INDEX ITEM DESCRIPTION"])):
        if code == _NO_CODE:
            continue
        if code not in taxonomy.index:
            raise InputError(f"{index_file}: {text[:60]!r} has the code {code!r}, which {descriptions_file.name} lacks")
        items.append(Item(str(row), text, [code]))
    return Corpus.from_splits(taxonomy, split_of(items, taxonomy), split_seed=split_seed)


def _read_taxonomy(path: Path) -> Taxonomy:
    names = {}
    descriptions = {}
    for code, title, description in _rows(path, ["Code", "Title", "Description"]):
        names[code] = _TRILATERAL_MARK.sub("", title)
        descriptions[code] = _END_OF_DEFINITION.split(description)[0]
    parents = parents_from_codes(list(names), "codes")
    return Taxonomy([(parents.get(code), code) for code in names], names, descriptions=descriptions)


def _rows(path: Path, header: list[str]) -> list[list[str]]:
    """Return the filled rows below the header of a workbook's first sheet, with single spaces between words."""
    rows = []
    for _, row in read_sheets(path)[0].rows:
        cells = [" ".join(cell.split()) for cell in row]
        cells += [""] * len(header)
        if any(cells):
            rows.append(cells[: len(header)])
    if rows[:1] != [header]:
        raise InputError(f"{path}: its first row must be the Census Bureau's header, {', '.join(header)}")
    return rows[1:]
