"""A stored run reads its data as it did, though a new run would be asked how to, or read it another way."""

import json

import pytest

from tests.helpers import refuse, shop_rows, succeed
from tests.io.reading import book, table
from tests.io.samples import save

ROWS = [(row["text"], row["labels"]) for row in shop_rows(60)]
FIRST = [(text, labels[0]) for text, labels in ROWS]
CZECH = "p\u0159\u00edli\u0161 \u017elu\u0165ou\u010dk\u00fd k\u016f\u0148"
# Each file, with the settings that read it as release 0.2.0 did without any.
FILES = {
    "signs.csv": (
        table([("text", "label"), *((text, "#".join(labels)) for text, labels in ROWS)]),
        {"label_separator": "none"},
    ),
    "wide.csv": (
        table([("text", "label"), *((text, f"gear\uff1e{label}") for text, label in FIRST)]),
        {"path_separator": "none"},
    ),
    "verdicts.csv": (
        table([("text", "label", "answer"), *((*row, ["accept", "reject"][at % 2]) for at, row in enumerate(FIRST))]),
        {"verdict_column": "none"},
    ),
    "levels.csv": (table([("text", "l1", "l2"), *((*row, "na") for row in FIRST)]), {"missing_value": ""}),
    "columns.csv": (
        table([("text", "category", "topic"), *((*row, "ab"[at % 2]) for at, row in enumerate(FIRST + FIRST[:1]))]),
        {"label_column": "category"},
    ),
    "czech.csv": (
        table([("text", "label"), *((f"{text} {CZECH}", label) for text, label in FIRST)]).encode("cp1250"),
        {"encoding": "cp1252:replace"},
    ),
    "sheets.xlsx": (book(A=[("text", "label"), *FIRST], B=[("Satz", "label"), *FIRST[:9]]), {"sheet": "A"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("keeps_documents", ["true", "false"])
@pytest.mark.parametrize("name", FILES)
def test_a_run_of_format_2_scores_and_resumes_as_it_did(tmp_path, name, keeps_documents):
    content, settings = FILES[name]
    data = save(tmp_path, name, content)
    run = tmp_path / "run"
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    succeed("train", data, "--out", run, "--agent", "svm", "--set", f"keep_documents={keeps_documents}", *flags)
    manifest = json.loads((run / "run.json").read_text())
    for key in (*settings, "verdict_column", "missing_value", "header_row", "file_pattern"):
        manifest["config"].pop(key, None)
    (run / "run.json").write_text(json.dumps(manifest | {"format_version": 2}))
    for arguments in ([], [data]):
        scores = json.loads(succeed("evaluate", run, *arguments, "--json").stdout)
        assert scores == pytest.approx(manifest["results"]["test"])
    assert "finished already" in succeed("train", "--out", run, "--resume").stderr
    succeed("strip", run, "--out", tmp_path / "copy")


def test_data_that_has_changed_is_not_passed_for_the_runs(tmp_path):
    data = save(tmp_path, "a.csv", table([("text", "label"), *FIRST]))
    succeed("train", data, "--out", tmp_path / "run", "--agent", "svm", "--set", "keep_documents=false")
    save(tmp_path, "a.csv", FILES["signs.csv"][0] + "a new row,hats\n")
    refuse("may be one label or several", "evaluate", tmp_path / "run")
