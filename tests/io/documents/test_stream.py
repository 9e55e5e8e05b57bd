import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htc_gym.io import text
from htc_gym.io.documents import stream as documents
from htc_gym.io.documents.stream import RowStream, read_rows
from tests.helpers import refuse, shop_rows, succeed, write_jsonl
from tests.io.samples import DOCUMENTS, save

FILES = DOCUMENTS | {"vectors.svm": "# top\na,b 1:1 5:0.5\n\nb 2:1\nc 9:2 # end\n"}


def content(rows):
    found = rows.documents
    vectors = None if found.vectors is None else found.vectors_of_width(9).toarray().tolist()
    return list(zip(found.ids, found.texts or vectors, rows.labels, rows.lines, strict=True))


@pytest.mark.parametrize("name", FILES)
def test_a_file_in_batches_is_the_file_read_whole(tmp_path, monkeypatch, name):
    whole = content(read_rows(path := save(tmp_path, name, FILES[name])))
    monkeypatch.setattr(text, "_CHUNK", 7)
    # Columns are told from the first batch, which must be more than a title and a header.
    monkeypatch.setattr(documents, "_BATCH", 3 if name in ("headerless.csv", "foreign.csv", "sheet.xlsx") else 2)
    stream = RowStream(path)
    assert len(whole) == 3
    for _ in range(2):
        assert [row for rows in stream for row in content(rows)] == whole


@given(
    st.lists(st.text('a \u00e9\U0001f600"\\\n,]}', min_size=1), min_size=1, max_size=5),
    st.integers(4, 20),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
)
def test_json_reads_the_same_wherever_a_chunk_ends(tmp_path, texts, chunk, encoding, as_array):
    lines = [json.dumps({"text": f"x{item}x", "labels": [1.5e30]}, ensure_ascii=False) for item in texts]
    whole = "[" + ",\r\n".join(lines) + "]" if as_array else "\r\n".join(lines)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_CHUNK", chunk)
        rows = read_rows(save(tmp_path, "rows.json", whole.encode(encoding)))
    assert rows.documents.texts == [f"x{item}x" for item in texts]
    assert (rows.labels, rows.lines) == ([["1.5e+30"]] * len(texts), list(range(1, len(texts) + 1)))


def test_commands_give_the_same_in_batches_and_a_late_error_keeps_the_old_output(shop, tmp_path, monkeypatch):
    succeed("train", shop, "--out", run := tmp_path / "run", "--agent", "svm")
    file, out = write_jsonl(tmp_path / "new.jsonl", shop_rows(23, 7)), tmp_path / "out.csv"

    def results():
        succeed("predict", run, file, "--out", out)
        scores = [json.loads(succeed("evaluate", run, *data, "--json").stdout) for data in ([], [file])]
        return out.read_text(), succeed("predict", run, file).stdout, np.array([[*part.values()] for part in scores])

    whole = results()
    monkeypatch.setattr(documents, "_BATCH", 5)
    batched = results()
    assert batched[:2] == whole[:2]
    np.testing.assert_allclose(batched[2], whole[2])
    file.write_text(file.read_text() + "{broken\n")
    refuse("line 24", "predict", run, file, "--out", out)
    assert out.read_text() == whole[0]
