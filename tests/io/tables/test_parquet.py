"""Parquet's types, and what pandas and Hugging Face keep in its metadata."""

import json
import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.io.documents.stream import read_rows
from htc_gym.io.tables.arrow_cells import cells_of
from htc_gym.io.tables.parquet import read_parquet
from htc_gym.io.tables.records import cell_of
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from tests.io.reading import CASES, labels_by_text

CLASSES = {"_type": "ClassLabel", "names": ["World", "Sports"]}


def saved(folder, column, feature=None):
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})} if feature else None
    pq.write_table(pa.table({"label": column}, metadata=metadata), folder / "a.parquet")
    return folder / "a.parquet"


def cells(path, taxonomy=None):
    return next(read_parquet(path, taxonomy=taxonomy)).column(0)


def test_a_map_is_a_dict_of_scores():
    assert labels_by_text(read_corpus(CASES / "score-map.parquet")) == {"a doc": ["Shoes"], "b doc": ["Bags"]}


def test_a_class_label_is_its_name():
    found = labels_by_text(read_corpus(CASES / "class-label.parquet"))
    assert [found[f"doc {row}"] for row in range(6)] == [["World"], ["Sports"], ["Tech"], ["World"], ["Sports"], None]


@pytest.mark.parametrize(
    ("values", "feature", "expected"),
    [
        ([1, None, -1], CLASSES, ["Sports", "", ""]),
        (pa.array([1, 0], pa.uint8()), CLASSES, ["Sports", "World"]),
        ([[1, 0], [], None], {"_type": "Sequence", "feature": CLASSES}, [["Sports", "World"], [], ""]),
        ([[1]], {"_type": "List", "feature": CLASSES}, [["Sports"]]),
        ([[[1, 0]]], [[CLASSES]], [[["Sports", "World"]]]),
        ([{"a": 1, "b": 1}], {"a": CLASSES, "b": {"_type": "Value"}}, [{"a": "Sports", "b": "1"}]),
        ([{"a": [1]}], {"_type": "Sequence", "feature": {"a": CLASSES}}, [{"a": ["Sports"]}]),
        (["Tech"], CLASSES, ["Tech"]),  # The metadata outlived a change of the column.
    ],
)
def test_class_labels_in_every_form(tmp_path, values, feature, expected):
    assert cells(saved(tmp_path, values, feature)) == expected


def test_a_class_that_has_no_name_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"a\.parquet.*2"):
        cells(saved(tmp_path, [0, 2], CLASSES))


@pytest.mark.parametrize(
    ("names", "expected"), [({}, ["1", "0"]), ({"0": "World", "1": "Sports"}, ["Sports", "World"])]
)
def test_classes_stay_numbers_for_a_taxonomy_that_lacks_their_names(tmp_path, names, expected):
    assert cells(saved(tmp_path, [1, 0], CLASSES), Taxonomy([("", "0"), ("", "1")], names)) == expected


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array(["a", None, "a"]).dictionary_encode(), ["a", "", "a"]),
        (pa.array([" a "], pa.large_string()), ["a"]),
        (pa.array([Decimal("1.10"), None]), ["1.10", ""]),
        (pa.array([1.1, None, np.nan], pa.float32()), ["1.1", "", ""]),
        (pa.array([0.5], pa.float16()), ["0.5"]),
        (pa.array([2**63 + 1, None], pa.uint64()), [str(2**63 + 1), ""]),
        (pa.array([True, None]), ["true", ""]),
        (pa.array([None, None]), ["", ""]),
        (pa.array([date(2024, 1, 2)]), ["2024-01-02"]),
        (pa.array([0], pa.timestamp("ms")), ["1970-01-01 00:00:00"]),
        (pa.array(["caf\u00e9".encode(), b"\x89PNG\r\n\x1a\n\0\0"]), ["caf\u00e9", ""]),
        (pa.array([["a"], None, []], pa.large_list(pa.string())), [["a"], "", []]),
        (pa.array([[0, 1], [1, 0]], pa.list_(pa.int8(), 2)), [["0", "1"], ["1", "0"]]),
        (pa.array([{"a": ["b"]}, None]), [{"a": ["b"]}, ""]),
        (pa.array([[(1, True)], [], None], pa.map_(pa.int8(), pa.bool_())), [{"1": "true"}, {}, ""]),
        (pa.array([[0.25] * 384]), [""]),
        (pa.array([[1.0] + [0.0] * 383]), [["1.0"] + ["0.0"] * 383]),
    ],
)
def test_each_type_as_a_cell(tmp_path, column, expected):
    assert cells(saved(tmp_path, column)) == expected


@given(
    st.lists(st.none() | st.lists(st.none() | st.fixed_dictionaries({"a": st.none() | st.integers(-9, 9)}))),
    st.integers(0, 3),
)
def test_nested_values_are_the_cells_that_json_gives(rows, start):
    array = pa.array(rows, pa.list_(pa.struct([("a", pa.int8())])))
    assert cells_of(array[start:], None) == cell_of(rows[start:])


def test_times_that_python_cannot_hold_need_no_pandas(tmp_path):
    times = {
        "stamp": pa.array([1], pa.timestamp("ns")),
        "zoned": pa.array([1], pa.timestamp("ns", "Europe/Paris")),
        "far": pa.array([2**60], pa.timestamp("us")),
        "nested": pa.array([{"at": [1]}], pa.struct([("at", pa.list_(pa.timestamp("ns")))])),
        "duration": pa.array([1], pa.duration("ns")),
        "time": pa.array([1], pa.time64("ns")),
    }
    pq.write_table(pa.table({"text": ["warm boots"], **times}), tmp_path / "a.parquet")
    program = """if True:
        import pathlib, sys
        class NoPandas:
            def find_spec(name, *_):
                if name == "pandas":
                    raise ImportError
        sys.meta_path.insert(0, NoPandas)
        from htc_gym.io.tables.parquet import read_parquet
        print(next(read_parquet(pathlib.Path(sys.argv[1]))).rows[0][1][:2])
    """
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "a.parquet"], text=True)
    assert printed.strip() == "['warm boots', '1970-01-01 00:00:00.000000001']"


@pytest.mark.parametrize("index", [pd.RangeIndex(10, 40, 10, name="id"), pd.Index([10, 20, 30], name="id")])
def test_a_frames_index_gives_the_ids(tmp_path, index):
    pd.DataFrame({"text": ["a b", "c d", "e f"], "label": ["x", "y", "x"]}, index).to_parquet(tmp_path / "a.parquet")
    assert read_rows(tmp_path / "a.parquet").documents.ids == ["10", "20", "30"]


def test_codes_that_a_blank_made_floats_are_whole_numbers(tmp_path):
    pd.DataFrame({"text": ["a b", "c d", "e f"], "label": [10, None, 20]}).to_parquet(tmp_path / "a.parquet")
    assert labels_by_text(read_corpus(tmp_path / "a.parquet")) == {"a b": ["10"], "c d": None, "e f": ["20"]}
