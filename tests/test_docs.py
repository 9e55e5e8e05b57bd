import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from htc_gym.config.settings import RewardConfig, TrainConfig
from tests.helpers import SHOP, cli, shop_rows, succeed, write_corpus

ROOT = Path(__file__).parents[1]
PAGES = {
    page.stem: page for page in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
}
BLOCKS = {
    name: blocks
    for name, page in PAGES.items()
    if (blocks := re.findall(r"```(python|sh|toml)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}
# These install packages, run the tests or serve a page.
NOT_RUN = re.compile(r"^(scripts/(demo|test)|\. |python -m venv|tensorboard).*", re.MULTILINE)
SHORT = ["--set", "epochs=1", "--set", "rl_epochs=1", "--set", "hidden_size=16"]


def commands(script):
    """The arguments of each command, as the shell would pass them."""
    echoes = "".join(
        f"{name}() {{ printf '%s\\0' {name} \"$@\"; echo; }}\n" for name in ("htc-gym", "python", "torchrun")
    )
    script = "set -e; NODE=0 HOST=first\n" + echoes + NOT_RUN.sub("", script)
    return [line.split("\0")[:-1] for line in subprocess.check_output(["bash", "-c", script], text=True).splitlines()]


def run_shell(script, bert, monkeypatch, capsys):
    for program, *arguments in commands(script):
        if program == "python":
            # A benchmark takes many minutes, so it must only load, and know the flags.
            monkeypatch.syspath_prepend(ROOT / "scripts")
            monkeypatch.setattr(sys, "argv", [arguments[0], "--help"])
            with pytest.raises(SystemExit, match="0"):
                runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
            assert {word for word in arguments if word.startswith("--")} <= set(
                re.findall(r"--[\w-]+", capsys.readouterr().out)
            )
            continue
        if program == "torchrun":
            from torch.distributed.run import parse_args

            arguments = parse_args(arguments).training_script_args
        if arguments[0] == "serve":
            monkeypatch.setattr("htc_gym.server.listening.run", lambda app, listener: None)  # It would never return.
            monkeypatch.setattr("htc_gym.server.listening.tune_process", lambda: None)
            monkeypatch.setattr("webbrowser.open", lambda page: None)
            arguments += ["--port", "0"]
        if arguments[0] in ("train", "compare", "search"):
            arguments += SHORT
            if not Path(arguments[1]).exists() and not arguments[1].startswith("--"):
                arguments[1] = "corpus"
            if "agents/token-vs-sequence.toml" in arguments:
                arguments += ["--grid", "encoder=token:MODEL", "--grid", "encoder_options.overlap=200"]
        result = succeed(*(re.sub(r"MODEL|google/[\w.-]+", str(bert), word) for word in arguments))
        assert "failed" not in result.stderr


@pytest.mark.parametrize("page", BLOCKS)
def test_a_pages_examples_run_in_order(page, bert, tmp_path, monkeypatch, capsys):
    """With a tiny corpus and model in place of those that they name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    rows = [row | {"labels": row["labels"][:1]} for row in shop_rows(7)]
    write_corpus(tmp_path / "corpus", SHOP, train=rows[:3], dev=rows[3:5], test=rows[5:])
    (tmp_path / "essays").mkdir()
    (tmp_path / "essays" / "train.csv").write_text(
        "text,label\n" + "".join(f"w{i} w{i % 3},{i % 3}\n" for i in range(10))
    )
    (tmp_path / "nli").symlink_to("essays")
    (tmp_path / "agents").symlink_to(ROOT / "agents")
    (tmp_path / "new.txt").write_text("boots for the mud\n")
    (tmp_path / "glove.txt").write_text("".join(f"{word} 0.1 0.2\n" for word in rows[0]["text"].split()))
    products = re.search(r"```text\n(.*?)```", PAGES["README"].read_text(encoding="utf-8"), re.DOTALL)[1]
    for name in ("products.csv", "tickets.csv"):
        (tmp_path / name).write_text(products + products.partition("\n")[2] * 5)
    names = {}
    for language, code in BLOCKS[page]:
        if named := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / named[1]).write_text(code)
        elif language == "python":
            exec(code, names)
        elif language == "toml":
            (tmp_path / "mine.toml").write_text(code)
            succeed("train", "mine.toml", "--out", "runs/toml", *SHORT)
        else:
            run_shell(code, bert, monkeypatch, capsys)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text(encoding="utf-8")):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize(("model", "page"), [(TrainConfig, "settings.md"), (RewardConfig, "rewards.md")])
def test_every_setting_is_documented(model, page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    assert [name for name in model.model_fields if f"`{name}`" not in text] == []


@pytest.mark.parametrize("recipe", sorted((ROOT / "agents").rglob("*.toml")), ids=lambda path: path.stem)
def test_each_recipe_trains(recipe, tmp_path):
    data = write_corpus(tmp_path, SHOP, train=shop_rows(6))
    result = cli(
        "train", data, "--out", tmp_path / "run", "--config", recipe, "--set", "epochs=1", "--set", "rl_epochs=1"
    )
    assert result.exit_code == 0, result.stderr
