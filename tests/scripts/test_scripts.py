"""Every script, at a tiny size. The test of `scripts/NAME.py` is called `test_NAME`."""

import csv
import json
import pickle
import re
import runpy
import sys
from importlib.util import find_spec
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image
from scipy import sparse

import htc_gym
from htc_gym.io.documents.corpus_files import read_corpus
from tests.helpers import SHOP, shop_rows, succeed, write_corpus, write_jsonl
from tests.job import JOB, job_file
from tests.scripts.running import (
    ROOT,
    SCRIPTS,
    assert_between,
    assert_costs,
    assert_ratio,
    column,
    needs_chromium,
    number,
    numbers,
    run_script,
    tables,
)

pytestmark = pytest.mark.slow


def only_table(name, *arguments):
    [rows] = tables(run_script(name, *arguments))
    return rows


def colours(picture):
    with Image.open(picture) as image:
        counts = image.convert("RGB").getcolors(1 << 24)
    return {"#" + bytes(colour).hex() for _, colour in counts}


def test_measuring():
    measure = runpy.run_path(str(SCRIPTS / "measuring.py"))["measure"]
    program = "import os, time; held = b'x' * int(os.environ['BYTES']); time.sleep(0.2)"
    cost = measure([sys.executable, "-S", "-c", program], {"BYTES": "100000000"}, stdout=None)
    assert cost.seconds >= 0.2
    assert 0.1 <= cost.gigabytes < 0.15  # Without this process's own, far larger, peak
    with pytest.raises(SystemExit, match="failed"):
        measure([sys.executable, "-S", "-c", "raise SystemExit(3)"], stdout=None)


def test_serving(tmp_path, monkeypatch):
    """The benchmarks of the server show that it starts one. If it cannot, it gives the server's own reason."""
    monkeypatch.syspath_prepend(SCRIPTS)
    serving = runpy.run_path(str(SCRIPTS / "serving.py"))["serving"]
    with pytest.raises(SystemExit, match="no such run folder"), serving(tmp_path / "missing", tmp_path / "store"):
        pass


def test_benchmark(shop, bert, short_training):
    """LibMultiLabel and napkinXC are left out, since they need an environment of their own."""
    flags = ["--peers", "svc", "svc-characters", "--ours", "default", "frozen", "--model", bert, "--seeds", 1]
    rows = only_table("benchmark.py", short_training(shop), *flags)
    assert column(rows, 0) == [
        "LinearSVC, tuned",
        "LinearSVC with character 4-grams too, tuned",
        "htc-gym, default",
        f"htc-gym, `encoder=evidence:{bert}`",
    ]
    for row in rows:
        assert_between(90, 100, *row[1:4])
        assert_costs(*row[4:])
    assert ["embedding" in cell for cell in column(rows, 4)] == [False, False, False, True]


@pytest.mark.parametrize("method", ["svc", "libmultilabel", "napkinxc"])
def test_peers(method, tmp_path):
    if method != "svc" and not find_spec(method):
        pytest.skip(f"{method} is not in the dev extra: see scripts/peers-requirements.txt")
    is_first = np.arange(20) % 2 == 0
    gold = np.column_stack([is_first, ~is_first])
    for name in ("gold", "train", "dev", "test"):  # The vectors are the gold itself.
        sparse.save_npz(tmp_path / f"{name}.npz", sparse.csr_array(gold))
    run_script("peers.py", method, tmp_path)
    with np.load(tmp_path / "scores.npz") as scores:
        assert scores["test"].argmax(axis=1).tolist() == gold.argmax(axis=1).tolist()
        assert scores["seconds"] > 0


def test_benchmark_published(tmp_path):
    """napkinXC is left out. The corpora only have the names of the published ones."""
    splits = {"train": shop_rows(40), "dev": shop_rows(12, 1), "test": shop_rows(12, 2)}
    roots = [("", "GO0003674"), ("", "GO0005575"), ("", "GO0008150")]
    write_corpus(tmp_path / "clus-eisen-go", SHOP + roots, **splits)
    write_corpus(tmp_path / "tib-gnd", SHOP, **splits)
    rows = only_table("benchmark_published.py", tmp_path, "--corpora", "clus-eisen-go", "tib-gnd")
    assert [row[:3] for row in rows] == [
        ["clus-eisen-go", "Micro average precision", "htc-gym, `--refit-dev`"],
        ["tib-gnd", "nDCG@5", "htc-gym"],
    ]
    assert_between(0.9, 1, *column(rows, 3))


def test_benchmark_published_counts_only_the_leaves_of_a_flat_corpus(tmp_path, monkeypatch):
    """Every test document is of sandals, and is said to be of boots. So only their parent can be right."""
    wrong = [row | {"labels": ["boots"]} for row in shop_rows(30, 2) if row["labels"] == ["sandals"]]
    write_corpus(tmp_path / "reuters", SHOP, train=shop_rows(40), dev=shop_rows(12, 1), test=wrong)
    monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path))
    [row] = only_table("benchmark_published.py", "--corpora", "HTC-Reuters-v0")
    assert (row[1], number(row[3])) == ("Micro-F1 on leaves", 0)


def test_benchmark_published_scores_a_peers_ranking(tmp_path):
    corpus = read_corpus(write_corpus(tmp_path / "tib-gnd", SHOP, train=shop_rows(20), test=shop_rows(8, 2)))
    gold = corpus.test.gold.toarray()

    def rank_perfectly(command):
        labels = np.argsort(~gold, axis=1, kind="stable")
        probabilities = np.take_along_axis(gold, labels, axis=1).astype(float)
        np.savez(command[3] / "ranking.npz", labels=labels, probabilities=probabilities)
        return sys.modules["measuring"].Cost(3, 1)

    with patch("measuring.measure", rank_perfectly):
        flags = ["--corpora", "tib-gnd", "--skip-default", "--peer-python", "python"]
        [row] = only_table("benchmark_published.py", tmp_path, *flags)
    assert row[2].startswith("napkinXC")
    assert number(row[3]) == 1


def test_benchmark_speed(shop, short_training):
    flags = ["--turns", 1, "--repeats", 1, "--stepped", 2]
    output = run_script("benchmark_speed.py", short_training(shop), *flags)
    [start_up], [training], [prediction], [first_prediction], [epochs] = tables(output)
    assert min(numbers(*start_up, first_prediction[1])) > 0

    assert_costs(*training[1:7])
    assert number(training[1]) >= number(training[4])  # The whole command takes longer than its training.
    assert_between(90, 100, training[7])

    assert_ratio(*prediction[1:4])
    assert_ratio(*prediction[4:7])
    assert_ratio(*prediction[7:10])
    assert 0 < number(prediction[10]) <= number(prediction[11])

    assert epochs[1] == "`sparse`"
    assert_costs(*epochs[2:])


def test_benchmark_speed_on_vectors_beside_another_checkout(short_training, tmp_path):
    corpus = write_corpus(tmp_path / "vectors", SHOP)
    for name in ("train", "dev", "test"):
        (corpus / f"{name}.svm").write_text("sandals 1:1 4:0.5\nboots 2:1\ntents 3:1 4:0.2\n" * 4)
    other = tmp_path / "other"
    other.mkdir()
    (other / "htc_gym").symlink_to(ROOT / "htc_gym")
    flags = ["--only", "training", "prediction", "--turns", 1, "--repeats", 1, "--beside", other]
    training, prediction = tables(run_script("benchmark_speed.py", short_training(corpus), *flags))
    assert column(training, 0) == column(prediction, 0) == ["short.toml", "short.toml, the other checkout"]
    assert_between(90, 100, *column(training, 7))


def test_time_prediction(shop_run, large_shop, tmp_path):

    from benchmark_speed import fit_linear_peer

    corpus = read_corpus(large_shop)
    texts = corpus.test.documents.texts[:3]
    inputs = {"documents": texts, "count": 3, "peer": fit_linear_peer(corpus)}
    (tmp_path / "inputs.pickle").write_bytes(pickle.dumps(inputs))
    with patch.object(htc_gym.HTCClassifier, "predict") as predict:
        run_script("time_prediction.py", shop_run, tmp_path, 2)

    # Every call is timed, and no batch has warmed the model before the single texts.
    calls = [call.args[0] for call in predict.call_args_list]
    assert calls == [texts[:1], texts[1:2], texts[2:], texts, texts]
    seconds = json.loads((tmp_path / "seconds.json").read_text())
    assert len(seconds["single"]["ours"]) == len(seconds["single"]["peer"]) == 3
    assert len(seconds["bulk"]["ours"]) == len(seconds["bulk"]["peer"]) == 2


def test_benchmark_update(large_shop, tmp_path):
    output = run_script("benchmark_update.py", large_shop, "--keep", tmp_path / "kept")
    [rows] = tables(output)
    assert column(rows, 0) == ["Before", "`update`", "Training anew"]
    assert rows[2][2] == "1.00"
    for row in rows:
        assert_costs(*row[1:3])
        assert_between(90, 100, *row[3:])
    results = json.loads((tmp_path / "kept" / "updated-0" / "run.json").read_text())["results"]
    assert results["update"]["new"] == 20  # A tenth more than the 200 of the first run
    assert re.search(r"20 corrections .*: median \d+\.\d+ s, longest \d+\.\d+ s of 1", output)


def test_benchmark_scale():
    flags = ["--only", "training", "rollouts", "streaming", "rcv1", "--labels", 30, "--shrink", 400]
    [training], [rollouts], streaming, rcv1 = tables(run_script("benchmark_scale.py", *flags))
    assert_between(170, 230, training[0])
    assert training[1] == "30"
    assert_between(0.5, 1, training[4])

    assert_between(1, 30, rollouts[1])
    assert min(numbers(*rollouts[2:])) > 0

    assert column(streaming, 0) == ["`predict`", "`evaluate`"] * 2
    assert column(streaming, 1) == ["195", "195", "1,953", "1,953"]
    assert column(rcv1, 0) == ["`lsa`", "`sparse`"]
    assert_costs(*column(streaming, 2), *column(rcv1, 1))


@needs_chromium
def test_benchmark_scale_opens_the_report():
    rows = only_table("benchmark_scale.py", "--only", "report", "--shrink", 100)
    assert column(rows, 0) == ["5", "50"]
    assert min(numbers(*column(rows, 3))) > 0


@needs_chromium
def test_benchmark_serve(shop_run, large_shop):
    flags = ["--clients", 2, "--seconds", 0.3, "--waiting", 60, "--presses", 3, "--first", 5]
    printed = run_script("benchmark_serve.py", shop_run, large_shop / "test.jsonl", *flags)
    [first], [requests], beside, [presses] = tables(printed)
    assert (first[0], number(first[3]) >= 1, len(beside)) == ("5", True, 4)
    same, sent = numbers(requests[4])
    assert same == sent >= 2
    assert presses[:2] == ["60", "3"]
    assert_between(0, 3, presses[2])
    assert 0 < number(presses[3]) <= number(presses[4]) <= number(presses[5])


@needs_chromium
def test_benchmark_page(tmp_path):
    # Twelve labels, of which nine are on keys. The texts name none, so some must be searched for.
    labels = [f"{letter}-label" for letter in "abcdefghijkl"]
    (tmp_path / "taxonomy.tsv").write_text("parent\tchild\n" + "".join(f"\t{label}\n" for label in labels))
    write_jsonl(
        tmp_path / "file.jsonl",
        [{"id": label, "text": f"word{at}", "labels": [label]} for at, label in enumerate(labels)],
    )
    succeed("train", "--taxonomy", tmp_path / "taxonomy.tsv", "--out", tmp_path / "run", "--device", "cpu")
    ([[reviewed, keys, searched, right, *_]],) = tables(
        run_script("benchmark_page.py", tmp_path / "run", tmp_path / "file.jsonl")
    )
    assert (reviewed, searched, right) == ("12 of 12", "25%", "12")
    assert number(keys) > 1


def test_benchmark_embedding(shop, bert):
    output = run_script("benchmark_embedding.py", shop, "--model", bert, "--documents", 30)
    assert output.startswith("30 documents")
    [[exact, default]] = tables(output)
    assert exact[:2] == ["float32", "float32"]
    assert numbers(*exact[4:]) == [1, 1, 1, 0]
    assert default[0] == "default"
    assert_between(0.95, 1, *default[5:7])


def test_benchmark_few_labels(shop, bert, tmp_path):
    picture = tmp_path / "curve.png"
    rows = only_table("benchmark_few_labels.py", shop, "--counts", 0, 20, "--model", bert, "--plot", picture)
    with_encoder = "htc-gym with the sentence encoder"
    assert [row[:3] for row in rows] == [
        ["0", "htc-gym", "no"],
        ["0", "htc-gym", "yes"],
        ["0", with_encoder, "no"],
        ["0", with_encoder, "yes"],
        ["20", "htc-gym", "yes"],
        ["20", with_encoder, "yes"],
        ["20", "LinearSVC", "no"],
        ["20", "Logistic regression", "no"],
    ]
    for row in rows[:6]:
        assert_between(0, 1, *row[3:])
    assert_between(0.9, 1, rows[4][3], rows[6][3])
    assert {"#1f77b4", "#ff7f0e", "#2ca02c", "#d62728"} <= colours(picture)  # One for each of the four curves


def test_benchmark_chosen_rows(shop):
    rows = only_table("benchmark_chosen_rows.py", shop, "--counts", 12, 24, "--rows", 40)
    assert column(rows, 0) == ["random", "doubted", "wrong", "sorted"]
    assert len(set(column(rows, 1))) == 1  # All start from the same model.
    for row in rows:
        assert_between(0, 1, *row[1:])
    assert number(rows[0][3]) >= 0.9


def test_benchmark_job(tmp_path):
    items, gold = job_file(400, clarity=0.6)
    rows = [{"text": text, "labels": [label]} for text, label in zip(items, gold, strict=True)]
    folder = write_corpus(tmp_path / "job", JOB.edges, train=rows[:20], test=rows[20:])
    (row,) = only_table("benchmark_job.py", folder, "--seeds", 1, "--step", 100)
    assert_between(0.1, 0.9, row[1], row[2])
    assert number(row[3]) == pytest.approx(number(row[2]) / number(row[1]), abs=0.01)
    assert row[5] == "4 of 4"


def test_benchmark_job_with_a_language_model(tmp_path):
    items, gold = job_file(400, clarity=0.4)
    rows = [{"text": text, "labels": [label]} for text, label in zip(items, gold, strict=True)]
    folder = write_corpus(tmp_path / "job", JOB.edges, train=rows[:20], test=rows[20:])
    (row,) = only_table("benchmark_job.py", folder, "--seeds", 1, "--step", 100, "--llm", 0.9)
    assert number(row[3]) < 0.6


def test_benchmark_llm(tmp_path):
    items, gold = job_file(700, clarity=0.4)
    rows = [{"text": text, "labels": [label]} for text, label in zip(items, gold, strict=True)]
    folder = write_corpus(tmp_path / "job", JOB.edges, train=rows[:100], dev=rows[100:400], test=rows[400:])
    none, good, _, _, random = only_table("benchmark_llm.py", folder, "--seeds", 1)
    assert number(good[1]) > number(none[1]) + 15
    assert (random[1], random[-1]) == (none[1], "60")


def test_simulated_llm():
    script = runpy.run_path(str(SCRIPTS / "simulated_llm.py"))
    labels = [str(label) for label in range(9)]
    gold = {f"text {row}": [labels[row % 9]] for row in range(900)}

    def are_right(choose):
        return np.array([choose(text, labels) == own for text, own in gold.items()]).reshape(100, 9)

    assert are_right(script["simulated"](gold, 0.9)).mean() == pytest.approx(0.9, abs=0.03)
    assert are_right(script["at_random"]()).mean() == pytest.approx(1 / 9, abs=0.03)
    assert sorted(are_right(script["blind_to_a_third"](gold)).mean(axis=0)) == [0] * 3 + [1] * 6


def test_benchmark_pick(shop, short_training):
    flags = ["--plans", "24:0", "12:1", "0:1", "--rows", 24, "--seeds", 1]
    rows = only_table("benchmark_pick.py", short_training(shop), *flags)
    assert [row[1:3] for row in rows] == [["24", "0"], ["12", "1"], ["0", "1"]]
    assert_between(70, 100, *column(rows, 3))


def test_benchmark_audit(shop):
    rows = only_table("benchmark_audit.py", shop, "--seeds", 1)
    found = {row[1].partition(":")[0]: row[2] for row in rows}  # cleanlab has rows too if it is installed.
    assert_between(50, 100, found["audit"], found["Log loss"])
    with pytest.raises(SystemExit, match="too shallow"):
        run_script("benchmark_audit.py", shop, "--seeds", 1, "--near")


def test_benchmark_triage(shop_run, tmp_path):
    foreign = tmp_path / "foreign.txt"
    foreign.write_text("the orbit of a distant comet\na sonata for two violins\n")
    flags = ["--foreign", foreign, "--dev-size", 60, "--train-size", 60, "--draws", 2]
    output = run_script("benchmark_triage.py", shop_run, *flags)
    precision = re.search(r"promised 0.800, precision (\S+),", output)[1]
    assert_between(0.8, 1, precision)
    assert re.search(r"\d+ junk texts, promise 0.8: filed 0\n", output)
    assert "2 foreign texts, promise 0.8: review 1.000" in output
    assert "dev of 60, promise 0.8: made 2 of 2, short in 0" in output
    assert "all words: the promise stands" in output
    assert re.search(r"60 documents, out of fold too: precision 1.000, 1.000", output)


def test_benchmark_question(shop_run):
    output = run_script("benchmark_question.py", shop_run, "--documents", 3)
    choices, median, _, slow = numbers(output)
    assert choices >= 3
    assert 0 < median <= slow


def test_reward_study(shop):
    rows = only_table("reward_study.py", shop, "--rewards", "f1", "{budget=2}", "--seeds", 1, "--set", "rl_epochs=1")
    assert column(rows, 1) == ["`f1`", "`{budget=2}`"]
    assert_between(90, 100, *rows[0][2:7])
    assert number(rows[0][7]) == 2  # The depth of every leaf
    assert_between(0, 100, *rows[1][2:])


def test_benchmark_envs():
    rows = only_table("benchmark_envs.py", "--documents", 200, "--steps", 3, "--turns", 1)
    assert column(rows, 0) == ["1", "1,024"]
    for row in rows:
        assert_ratio(*row[1:])


def test_benchmark_rules(shop):
    rows = only_table("benchmark_rules.py", shop, "--documents", 20, "--steps", 3, "--turns", 1)
    assert set(column(rows, 0)) == {"One episode", "Compiled batch", "Shortlist tables", "Memoryless rollouts"}
    for row in rows:
        assert_costs(*row[2:])


def test_benchmark_sparse(shop):
    rows = only_table("benchmark_sparse.py", shop, "--turns", 1)
    operations = {re.match(r"`(\w+)`", title)[1] for title in column(rows, 0)}
    assert operations == {"dense_product", "top_products", "pair_products", "take_rows", "add_to_rows"}
    for row in rows:
        assert len(numbers(row[2])) >= 2  # A time for each form
        assert_costs(row[2])


def test_plot_curves(shop_run, tmp_path):
    picture = tmp_path / "curves.png"
    run_script("plot_curves.py", picture, f"First={shop_run}", shop_run / "tensorboard", "--lowest", 0.3)
    assert {"#1f77b4", "#ff7f0e"} <= colours(picture)


def test_plot_path(shop_run, tmp_path):
    picture = tmp_path / "path.png"
    run_script("plot_path.py", picture, shop_run, "strap beach toe")
    # The text's box, a placed label's, and the line to a label that was passed over
    assert {"#fff3d6", "#cfe6f5", "#cccccc"} <= colours(picture)


def test_write_demo_data(tmp_path):
    run_script("write_demo_data.py", tmp_path / "corpus", tmp_path / "sheet.csv")
    corpus = read_corpus(tmp_path / "corpus")
    with (tmp_path / "sheet.csv").open(encoding="utf-8", newline="") as file:
        sheet_ids = {row["id"] for row in csv.DictReader(file)}
    assert len(corpus.train) == 10_762
    assert len(sheet_ids) == len(corpus.test) == 1534
    assert sheet_ids.isdisjoint(corpus.train.documents.ids + corpus.dev.documents.ids + corpus.test.documents.ids)
    assert any(corpus.taxonomy.descriptions)


def test_write_reference_scores(shop, tmp_path):
    succeed("benchmark", "--out", tmp_path / "runs", "--tasks", shop, "--agents", "svm,random", "--steps", 10)
    run_script("write_reference_scores.py", tmp_path / "runs", "--out", tmp_path / "shipped.json")
    results = json.loads((tmp_path / "runs" / "results.json").read_text())
    shipped = json.loads((tmp_path / "shipped.json").read_text())
    assert shipped["terms"] == {"env_steps": 10, "eval_interval": 1, "reward": "f1"}
    for kept, run in zip(shipped["runs"], results["runs"], strict=True):
        assert run.keys() - kept.keys() == {"run", "seconds"}
        assert kept["test"] == pytest.approx(run["test"], abs=1e-5)
