"""No command writes over a run or over its own input."""

import json
import os
import shutil
import sys
from pathlib import Path
from stat import S_ISFIFO

import pytest

import htc_gym
from htc_gym.cli import main
from htc_gym.io.output import write_output
from tests.helpers import refuse, succeed

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX links and pipes")

RELEASED = Path(__file__).parent / "format-1-all"


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """Two finished runs, an unfinished one, their data in `shop`, and texts to label."""
    for name, copy in (("svm", "run"), ("svm", "other"), ("unfinished", "unfinished"), ("shop", "shop")):
        shutil.copytree(RELEASED / name, tmp_path / copy)
    (tmp_path / "new.csv").write_text("text\nlace mud\n")
    monkeypatch.chdir(tmp_path)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refuse_and_change_nothing(message, *arguments):
    before = files()
    refuse(message, *arguments)
    assert files() == before


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("run/run.json", "part of the run"),
        ("run/taxonomy.tsv", "part of the run"),
        ("shop/../other/agent.json", "part of the run"),
        ("unfinished/checkpoints/settings.json", "part of the run"),
        ("unfinished/run.json", "part of the run"),
        ("new.csv", "is the input"),
        ("shop/train.jsonl", "is the input"),
        ("shop/taxonomy.tsv", "is the input"),
    ],
)
def test_predict_spares_runs_and_inputs(out, message):
    refuse_and_change_nothing(message, "predict", "run", "new.csv", "--out", out)


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("target", ["new.csv", "run/run.json"])
def test_predict_sees_through_links(link, target):
    link(target, "out.csv")
    refuse_and_change_nothing("out.csv is", "predict", "run", "new.csv", "--out", "out.csv")


@pytest.mark.parametrize(
    ("stream", "file", "arguments", "message"),
    [
        ("stdin", "new.csv", ["--out", "new.csv"], "is the input .standard input."),
        ("stdout", "new.csv", ["new.csv"], "standard output is the input"),
        ("stdout", "run/run.json", ["new.csv"], "standard output is the input"),
    ],
)
def test_predict_sees_the_file_behind_a_redirection(monkeypatch, stream, file, arguments, message):
    before = files()
    with Path(file).open("r" if stream == "stdin" else "a") as opened, monkeypatch.context() as patch:
        patch.setattr(sys, stream, opened)
        with pytest.raises(Exception, match=message) as refusal:
            main(["predict", "run", *arguments], standalone_mode=False)
    assert (refusal.value.exit_code, files()) == (2, before)


@pytest.mark.parametrize("out", ["run/labels.json", "shop/labels.json", "run.json"])
def test_predictions_may_be_kept_and_replaced_beside_a_run_or_its_data(out):
    for _ in range(2):
        succeed("predict", "run", "new.csv", "--out", out)
    assert "boots" in json.loads(Path(out).read_text())[0]["labels"]


@pytest.mark.parametrize("target", ["other/run.json", "mine.toml", "tree.tsv", "more.jsonl"])
def test_report_spares_runs_and_all_that_its_data_names(target):
    shutil.copy("shop/taxonomy.tsv", "tree.tsv")
    shutil.copy("shop/test.jsonl", "more.jsonl")
    Path("mine.toml").write_text('data = "more.jsonl"\ntaxonomy = "tree.tsv"\n')
    Path("page.html").symlink_to(target)
    refuse_and_change_nothing("page.html is", "report", "run", "mine.toml", "--out", "page.html")


@pytest.mark.parametrize("target", ["other/run.json", "shop/train.jsonl", "recipe.toml", "svm.toml"])
def test_compare_spares_what_its_results_link_to(target):
    Path("recipe.toml").write_text("epochs = 1\n")
    Path("svm.toml").write_text('agent = "svm"\n')
    Path("study").mkdir()
    Path("study/results.json").write_text('{"htc_gym_version": "0"}')
    Path("study/results.md").symlink_to(Path(target).resolve())
    flags = ["--agents", "svm.toml", "--config", "recipe.toml"]
    refuse_and_change_nothing("results.md is", "compare", "shop", "--out", "study", *flags)


def test_predict_spares_the_results_that_a_study_resumes_from():
    succeed("search", "shop", "--out", "study", "--agent", "random", "--grid", "seed=0")
    refuse_and_change_nothing("results of a comparison", "predict", "run", "new.csv", "--out", "study/search.json")


def test_a_run_predicts_though_the_places_that_it_names_cannot_be_looked_at():
    manifest = json.loads(Path(shutil.copytree(RELEASED / "flat-frozen", "far"), "run.json").read_text())
    far = "/" + "x" * 300  # Like another user's home, this is an error to look at and not merely absent.
    manifest["config"] |= {"data": far, "taxonomy": far, "encoder": f"frozen:{far}"}
    manifest["config"]["encoder_options"]["model"] = far
    Path("far/run.json").write_text(json.dumps(manifest))
    Path("out.csv").write_text("old")
    succeed("predict", "far", "new.csv", "--out", "out.csv", "--model-folder", RELEASED / "bert")
    assert "lace mud" in Path("out.csv").read_text(encoding="utf-8")


def test_search_spares_a_run_that_its_results_link_to():
    Path("study").mkdir()
    Path("study/search.json").symlink_to("../run/run.json")
    refuse_and_change_nothing("part of the run", "search", "shop", "--out", "study", "--grid", "seed=0")


def test_resume_does_not_take_a_users_checkpoints_folder_for_a_runs():
    Path("shop/checkpoints").mkdir()
    Path("shop/checkpoints/best.pt").write_text("a week of training")
    refuse_and_change_nothing("not an empty folder", "train", "shop", "--out", "shop", "--resume", "--agent", "random")


@pytest.mark.parametrize("place", ["unfinished/taxonomy.tsv", "unfinished/checkpoints/tree.tsv"])
def test_resume_spares_an_input_that_finishing_would_replace_or_delete(place):
    shutil.copy("shop/taxonomy.tsv", place)
    refuse_and_change_nothing("is the input", "train", "shop", "--out", "unfinished", "--resume", "--taxonomy", place)


def test_no_run_is_put_among_checkpoints_that_will_be_deleted():
    refuse_and_change_nothing("part of the run", "train", "shop", "--out", "unfinished/checkpoints/new")
    with pytest.raises(htc_gym.InputError, match="part of the run"):
        htc_gym.load("run").save("unfinished/checkpoints/new")


@pytest.mark.parametrize(("name", "start"), [("pipe", b'{"id"'), ("pipe.csv", b'\xef\xbb\xbf"id"'), ("a.xlsx", b"PK")])
def test_a_named_pipe_is_written_and_stays_a_pipe(name, start):
    os.mkfifo(name)
    with os.fdopen(os.open(name, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        succeed("predict", "run", "new.csv", "--out", name)
        assert pipe.read().startswith(start)
    assert Path(name).is_fifo()


def test_dev_stdout_is_added_to_and_not_replaced(capfd):
    os.write(1, b"earlier\n")
    succeed("predict", "run", "new.csv", "--out", "/dev/stdout")
    succeed("report", "run", "--out", "/dev/stdout")
    earlier, predicted, page = capfd.readouterr().out.split("\n", 2)
    assert (earlier, "boots" in json.loads(predicted)["labels"], "<html" in page) == ("earlier", True, True)


@pytest.fixture
def pipes_as_on_windows(monkeypatch):
    """There every pipe has the inode 0 on the device 0."""

    def without_identity(stat):
        def changed(*arguments, **options):
            found = stat(*arguments, **options)
            return os.stat_result((found.st_mode, 0, 0, *found[3:])) if S_ISFIFO(found.st_mode) else found

        return changed

    monkeypatch.setattr(os, "fstat", without_identity(os.fstat))
    monkeypatch.setattr(os, "stat", without_identity(os.stat))


def test_two_pipes_are_not_one_file_on_windows(pipes_as_on_windows, monkeypatch):
    reading, feeding = os.pipe()
    draining, writing = os.pipe()
    os.write(feeding, b"lace mud\n")
    os.close(feeding)
    with os.fdopen(reading) as stdin, os.fdopen(writing, "w") as stdout, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", stdin)
        patch.setattr(sys, "stdout", stdout)
        main(["predict", "run"], standalone_mode=False)
    with os.fdopen(draining) as printed:
        assert "boots" in json.loads(printed.read())["labels"]


def test_a_named_pipe_is_not_standard_output_on_windows(pipes_as_on_windows, monkeypatch):
    os.mkfifo("pipe")
    reading = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    monkeypatch.setattr(os, "fstat", lambda _: Path("pipe").stat())  # Standard output is some pipe too.
    write_output(Path("pipe"), b"sent")
    assert os.read(reading, 9) == b"sent"
    os.close(reading)
