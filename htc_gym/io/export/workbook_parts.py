"""An xlsx workbook as the XML files in its zip archive, some of which are edited while the rest are copied.

openpyxl cannot do this: it saves either a formula or its value, and drops all that it does not know.
"""

import io
import zipfile
from typing import BinaryIO
from xml.etree.ElementTree import Element, TreeBuilder, tostring
from xml.parsers import expat

from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.reader.excel import ExcelReader
from openpyxl.xml.constants import ARC_CONTENT_TYPES, REL_NS, XLSX

_MACROS = "vbaProject"


class WorkbookParts:
    """Each part that is asked for is parsed once, and saved with any changes that were made to its tree."""

    def __init__(self, content: bytes) -> None:
        reader = ExcelReader(io.BytesIO(content), read_only=True, keep_links=False)
        reader.read_manifest()
        reader.read_workbook()
        self._archive = reader.archive
        self._book = reader.parser.workbook_part_name
        self._sheets = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
        self._trees: dict[str, Element] = {}
        self._leave_out_macros()

    def book(self) -> Element:
        return self._tree(self._book)

    def sheet(self, name: str) -> Element:
        return self._tree(self._sheets[name])

    def tables(self, sheet: str) -> list[Element]:
        links = get_rels_path(self._sheets[sheet])
        if links not in self._archive.namelist():
            return []
        return [self._tree(link.target) for link in get_dependents(self._archive, links).find(f"{REL_NS}/table")]

    def save(self, file: BinaryIO) -> None:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in self._archive.namelist():
                if name in self._trees:
                    content = tostring(self._trees[name], "UTF-8", xml_declaration=True)
                    archive.writestr(name, content.replace(b"\r", b"&#13;"))  # A bare one would be read as a newline.
                elif _MACROS not in name:
                    archive.writestr(name, self._archive.read(name))

    def _leave_out_macros(self) -> None:
        """Excel does not open an .xlsx file that has macros, or that says it is an .xlsm file or a template."""
        types = self._tree(ARC_CONTENT_TYPES)
        for entry in types:
            if entry.get("PartName") == f"/{self._book}":
                entry.set("ContentType", XLSX)
        types[:] = [entry for entry in types if _MACROS not in entry.get("PartName", "")]
        links = self._tree(get_rels_path(self._book))
        links[:] = [link for link in links if _MACROS not in link.get("Type", "")]

    def _tree(self, part: str) -> Element:
        if part not in self._trees:
            self._trees[part] = _parse(self._archive.read(part))
        return self._trees[part]


def _parse(content: bytes) -> Element:
    """Namespaces are left unresolved. ElementTree would rename their prefixes, which Excel also uses in values."""
    builder = TreeBuilder()
    parser = expat.ParserCreate()
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = _refuse_entity
    parser.Parse(content, True)
    root = builder.close()
    prefix = root.tag.rpartition(":")[0]
    if prefix:  # Some programs write `x:row` for `row`.
        root.set("xmlns", root.attrib[f"xmlns:{prefix}"])
        for element in root.iter():
            element.tag = element.tag.removeprefix(f"{prefix}:")
    return root


def _refuse_entity(name: str, *_: object) -> None:
    raise ValueError(f"it declares the XML entity {name!r}")
