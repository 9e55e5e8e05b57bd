import json
import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers import SHOP, refuse, shop_rows, succeed, write_corpus, write_jsonl, write_shop

QUICK = ["--set", "epochs=2", "--set", "rl_epochs=1"]


@pytest.fixture(scope="module")
def run(shop, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    result = succeed("train", shop, "--out", out, *QUICK)
    assert "Samples-F1" in result.stdout
    assert "min_labels=1" in result.stderr
    return out


def test_a_copied_run_predicts_without_its_data_or_cache(tmp_path, monkeypatch):
    succeed("train", write_shop(tmp_path / "data"), "--out", tmp_path / "run", *QUICK)
    shutil.rmtree(tmp_path / "data")
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path / "empty"))
    texts = write_jsonl(
        tmp_path / "new.jsonl", [{"id": "x", "text": "mud lace hike"}, {"text": ""}, {"text": "pole peg camp"}]
    )
    rows = list(map(json.loads, succeed("predict", moved, texts).stdout.splitlines()))
    assert [row["id"] for row in rows] == ["x", "1", "2"]
    assert (rows[0]["labels"], rows[2]["labels"]) == (["shoes", "outdoor", "boots"], ["outdoor", "tents"])
    assert all(list(row["scores"]) == row["labels"] for row in rows)
    stored = json.loads((moved / "run.json").read_text())["results"]["test"]
    assert json.loads(succeed("evaluate", moved, "--json").stdout) == pytest.approx(stored)
    refuse("need DATA", "evaluate", moved, "--text-column", "text")


def test_a_run_holds_only_plain_formats(run):
    files = {path.name for path in run.iterdir() if path.is_file()}
    assert files == {
        "run.json",
        "taxonomy.tsv",
        "encoder.json",
        "encoder.safetensors",
        "agent.json",
        "agent.safetensors",
        "trained_on.bin",
        "documents.json",
        "documents.safetensors",
    }
    assert json.loads((run / "run.json").read_text())["format_version"] == 3


def test_tensorboard_gets_every_curve_and_the_config(shop, tmp_path):
    succeed("train", shop, "--out", tmp_path, "--agent", "hilap", *QUICK)
    tags = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()
    assert set(tags["scalars"]) >= {
        *(f"train/{name}" for name in ("loss", "flat_loss", "local_loss", "supervised_loss", "policy_loss", "entropy")),
        *(f"rollout/{name}_mean" for name in ("ep_rew", "greedy_rew", "ep_len")),
        *(f"eval/{name}_f1" for name in ("micro", "macro", "samples")),
        "time/fps",
        "time/documents_per_second",
    }
    assert set(tags["tensors"]) == {"config/text_summary", "_hparams_/session_start_info"}


def test_evaluate_agrees_with_training_and_takes_other_data(run, tmp_path):
    def scores(*arguments):
        return json.loads(succeed("evaluate", run, *arguments, "--json").stdout)

    assert scores() == json.loads((run / "run.json").read_text())["results"]["test"]
    assert "Scored 60 documents" in succeed("evaluate", run, "--split", "train").stderr
    new = write_jsonl(tmp_path / "new.jsonl", shop_rows(33, 5))
    assert "Scored 33 documents" in succeed("evaluate", run, new).stderr
    reordered = write_corpus(tmp_path / "other", SHOP[::-1], train=shop_rows(3), test=shop_rows(20, 2))
    assert scores(reordered) == scores()


def test_one_file_trains_and_is_scored_on_its_own_held_out_rows(tmp_path):
    lines = [f"{row['text']},{'|'.join('Shop > ' + label for label in row['labels'])}" for row in shop_rows(50)]
    (data := tmp_path / "items.csv").write_text("\n".join(["text,labels", *lines]))
    succeed("train", data, "--out", tmp_path / "run")
    result = succeed("evaluate", tmp_path / "run", data, "--json")
    held_out = json.loads((tmp_path / "run" / "run.json").read_text())["results"]["documents"]["test"]
    assert f"Scored {held_out} documents" in result.stderr
    assert json.loads(result.stdout)["samples_f1"] > 0.9


def test_flags_override_the_recipe_which_overrides_the_definition(shop, tmp_path):
    (tmp_path / "env.toml").write_text(f"data = '{shop}'\nmax_labels = 4\nmin_labels = 2\nreward = 'f2'")
    (tmp_path / "recipe.toml").write_text("max_labels = 3\nrl_epochs = 5\nseed = 1")
    flags = ["--config", tmp_path / "recipe.toml", "--set", "rl_epochs=0", "--set", "reward.cost=0.1", "--seed", 7]
    succeed("train", tmp_path / "env.toml", "--out", tmp_path / "run", *flags)
    config = json.loads((tmp_path / "run" / "run.json").read_text())["config"]
    assert [config[key] for key in ("min_labels", "max_labels", "rl_epochs", "seed")] == [2, 3, 0, 7]
    assert [config["reward"][key] for key in ("beta", "cost", "rarity")] == [2, 0.1, 0]


def test_inspect(shop):
    facts = json.loads(succeed("inspect", shop, "--json").stdout)
    assert [facts[key] for key in ("labels", "edges", "depth", "is_tree", "documents")] == [5, 4, 2, False, 100]
    assert succeed("inspect", "--taxonomy", shop / "taxonomy.tsv").stdout.startswith(
        "shoes\n  sandals\n  boots\noutdoor\n  tents\n"
    )


@pytest.mark.parametrize(
    ("edges", "rows", "flags", "message"),
    [
        ([*SHOP, ("boots", "shoes")], shop_rows(5), [], "cycle: shoes -> boots -> shoes"),
        (SHOP, [*shop_rows(2), {"text": "a", "labels": ["tent"]}], [], "train.jsonl, line 3: unknown label 'tent'"),
        (SHOP, [], [], "train.jsonl: the file is empty"),
        (SHOP, [{"text": "a", "labels": []}], [], "no training document has a label"),
        (SHOP, [{"text": "", "labels": ["boots"]}], [], "hold no words"),
        (SHOP, shop_rows(5), ["--taxonomy", "nowhere.tsv"], "nowhere.tsv: no such file"),
        (SHOP, shop_rows(5), ["--set", "epoch=1"], "Did you mean 'epochs'"),
        (SHOP, shop_rows(5), ["--set", "epochs"], "expected KEY=VALUE"),
        (SHOP, shop_rows(5), ["--agent", "hylap"], "Did you mean 'hilap'"),
        (SHOP, shop_rows(5), ["--device", "abacus"], "unknown device"),
    ],
)
def test_bad_input_is_explained_and_leaves_nothing_behind(tmp_path, edges, rows, flags, message):
    refuse(message, "train", write_corpus(tmp_path, edges, train=rows), "--out", tmp_path / "run", *flags)
    assert not (tmp_path / "run").exists()


def test_missing_things_are_named(run, tmp_path):
    refuse("no such file or folder", "train", tmp_path / "nowhere", "--out", tmp_path / "run")
    refuse("Did you mean 'HTC-HPO-v0'", "inspect", "HTC-HOP-v0")
    refuse("no such file", "predict", run, tmp_path / "nowhere.jsonl")
    refuse("no such run folder", "evaluate", tmp_path / "run")


def test_a_used_out_folder_is_left_alone(shop, tmp_path):
    (tmp_path / "run.json").write_text("mine")
    for out in (tmp_path, tmp_path / "run.json"):
        refuse("already exists", "train", shop, "--out", out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.json", '{"format_version": 99}', "upgrade htc-gym"),
        ("run.json", "{", "run.json is damaged"),
        ("taxonomy.tsv", "parent\tchild\n\tshoes\n", "taxonomy.tsv is missing or damaged"),
        ("agent.safetensors", "x", "agent.safetensors is missing or damaged"),
        ("encoder.json", "{}", "encoder.json is missing or damaged"),
    ],
)
def test_a_damaged_or_newer_run_is_refused(run, tmp_path, name, content, message):
    (shutil.copytree(run, tmp_path / "run") / name).write_text(content)
    refuse(message, "evaluate", tmp_path / "run")
