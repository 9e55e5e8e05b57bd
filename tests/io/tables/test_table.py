from pathlib import Path

import pytest

from htc_gym import InputError
from htc_gym.io.tables.table import Table
from tests.io.reading import EXPECTED, ROWS, labelled, table


def test_a_column_is_refused_if_another_has_its_name():
    with pytest.raises(InputError, match="two columns are named 'text'"):
        Table(Path("a.csv"), ["Text", "text"], []).first(["text"])


def test_unused_columns_may_share_a_title(tmp_path):
    rows = [[text, f"{top} > {low}", "", ""] for text, top, low in ROWS]
    assert labelled(tmp_path, "a.csv", table([["text", "labels", "?", "?"], *rows])) == EXPECTED
