"""LibreOffice Calc, used on a workbook as a person would use it."""

import shutil
import subprocess
from xml.sax.saxutils import escape

import pytest

# It sorts the first sheet's filter or table as its buttons do, computes every formula anew, and saves a copy.
_MACRO = """
Sub SortAndSave(source, target, column)
    On Error GoTo Finish
    Dim opening(0) As New com.sun.star.beans.PropertyValue
    opening(0).Name = "Hidden"
    opening(0).Value = True
    book = StarDesktop.loadComponentFromURL(source, "_blank", 0, opening())
    If book.DatabaseRanges.Count > 0 Then
        sortable = book.DatabaseRanges.getByIndex(0)
    Else
        sortable = book.getPropertyValue("UnnamedDatabaseRanges").getByTable(0)
    End If

    Dim keys(0) As New com.sun.star.table.TableSortField
    keys(0).Field = CInt(column)
    keys(0).IsAscending = False
    Dim sorting(1) As New com.sun.star.beans.PropertyValue
    sorting(0).Name = "SortFields"
    sorting(0).Value = keys()
    sorting(1).Name = "ContainsHeader"
    sorting(1).Value = True
    sortable.getReferredCells().sort(sorting())
    book.calculateAll()

    Dim saving(0) As New com.sun.star.beans.PropertyValue
    saving(0).Name = "FilterName"
    saving(0).Value = "Calc MS Excel 2007 XML"
    book.storeToURL(target, saving())
Finish:
    StarDesktop.terminate()
End Sub
"""
_MODULE = f"""<?xml version="1.0" encoding="UTF-8"?>
<script:module xmlns:script="http://openoffice.org/2000/script" script:name="Module1" script:language="StarBasic">
{escape(_MACRO)}
</script:module>
"""


class LibreOffice:
    """It has a profile of its own in `folder`, and opens no network socket."""

    def __init__(self, folder):
        if not shutil.which("soffice"):
            pytest.skip("LibreOffice is not installed")
        self._profile = folder
        self._run("--terminate_after_init")
        (folder / "user/basic/Standard/Module1.xba").write_text(_MODULE)

    def saved_again(self, path):
        folder = path.parent / "saved"
        self._run("--convert-to", "xlsx", "--outdir", folder, path)
        return folder / path.name

    def sorted_downwards(self, path, column):
        target = path.with_name("sorted.xlsx")
        self._run(f'macro:///Standard.Module1.SortAndSave("{path.as_uri()}","{target.as_uri()}","{column}")')
        return target

    def _run(self, *arguments):
        command = ["soffice", f"-env:UserInstallation={self._profile.as_uri()}", "--headless", *arguments]
        subprocess.run(command, check=True, capture_output=True, timeout=180)
