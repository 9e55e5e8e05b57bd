import json
import re
import subprocess
from pathlib import Path

import pytest

from htc_gym.cli import main
from htc_gym.config.settings import RewardConfig, TrainConfig
from scripts.simulated_llm import Endpoint, completion, offered_in
from tests.helpers import SHOP, cli, shop_rows, succeed, write_corpus
from tests.job import LEAVES, job_file

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = {page.relative_to(ROOT).as_posix(): page for page in sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])}
EXAMPLE = re.compile(r"```(python|sh|toml)\n(.*?)```", re.DOTALL)
CODE_BLOCK = re.compile(r"```.*?```", re.DOTALL)
# These install packages, run the tests or serve a page.
NOT_RUN = re.compile(r"^(scripts/(demo|test)|\. |python -m venv|tensorboard).*", re.MULTILINE)
EXAMPLE_URL = "http://127.0.0.1:8080/v1"
SHORT = ["--set", "epochs=1", "--set", "rl_epochs=1", "--set", "hidden_size=16"]


def read(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    """The page without its code blocks, whose comments would pass for headings."""
    return CODE_BLOCK.sub("", read(page))


def relative_links(page):
    """The file and the anchor of each link or image. The anchor is empty if there is none."""
    links = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        links.append((target.resolve(), anchor))
    return links


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def commands(script):
    """The arguments of each command, as the shell would pass them."""
    echoes = "".join(
        f"{name}() {{ printf '%s\\0' {name} \"$@\"; echo; }}\n" for name in ("htc-gym", "python", "torchrun")
    )
    script = "set -e; NODE=0 HOST=first\n" + echoes + NOT_RUN.sub("", script)
    return [line.split("\0")[:-1] for line in subprocess.check_output(["bash", "-c", script], text=True).splitlines()]


def run_shell(script, bert, monkeypatch):
    for program, *arguments in commands(script):
        if program == "python":
            continue  # tests/scripts checks these.
        if program == "torchrun":
            from torch.distributed.run import parse_args

            arguments = parse_args(arguments).training_script_args
        if arguments[0] == "serve":
            monkeypatch.setattr("htc_gym.server.listening.run", lambda app, listener: None)  # It would never return.
            monkeypatch.setattr("htc_gym.server.listening.tune_process", lambda: None)
            monkeypatch.setattr("webbrowser.open", lambda page: None)
            arguments += ["--port", "0"]
        if arguments[0] == "benchmark" and {"--agents", "--seeds"} & set(arguments):  # These train on the whole suite.
            arguments = [word for word in arguments if word != "--reference"]  # It goes with the whole suite's terms.
            arguments += ["--tasks", "corpus", "--steps", "64", "--seeds", "1"]
        if arguments[0] in ("train", "compare", "search"):
            arguments += SHORT
            if not Path(arguments[1]).exists() and not arguments[1].startswith("--"):
                arguments[1] = "corpus"
            if "agents/token-vs-sequence.toml" in arguments:
                arguments += ["--grid", "encoder=token:MODEL", "--grid", "encoder_options.overlap=200"]
                arguments += ["--set", "data=essays", "--set", "ordered=true"]
        result = succeed(*(re.sub(r"MODEL|google/[\w.-]+", str(bert), word) for word in arguments))
        assert "failed" not in result.stderr


def write_industries(folder):
    """A generated corpus folder that stands in for NAICS, with codes of two to five digits."""
    items, gold = job_file(400, clarity=0.7)
    codes = {leaf: f"1{1 + 'abc'.index(leaf[0])}1{leaf[1]}1" for leaf in LEAVES}
    edges = [(code[: size - 1] if size > 2 else "", code[:size]) for code in codes.values() for size in range(2, 6)]
    rows = [{"text": text, "labels": [codes[leaf]]} for text, leaf in zip(items, gold, strict=True)]
    folder.parent.mkdir()
    write_corpus(folder, list(dict.fromkeys(edges)), train=rows[:20], dev=rows[20:40], test=rows[40:])


@pytest.fixture
def endpoint():
    """Stands in for the endpoint that the examples name. It gives the last of what it is offered."""
    with Endpoint(lambda request: completion(json.dumps({"labels": offered_in(request)[-1:]}))) as endpoint:
        yield endpoint


@pytest.mark.slow
@pytest.mark.parametrize("page", [name for name, page in PAGES.items() if EXAMPLE.search(read(page))])
def test_a_pages_examples_run_in_order(page, bert, endpoint, tmp_path, monkeypatch):
    """With a tiny corpus and model in place of those that they name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setattr("htc_gym.datasets.loading.download", lambda name, *_: pytest.fail(f"It downloads {name}"))
    if page == "docs/tutorial.md":
        write_industries(tmp_path / "home" / "naics")
        monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path / "home"))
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
    products = re.search(r"```text\n(.*?)```", read(ROOT / "README.md"), re.DOTALL)[1]
    for name in ("products.csv", "tickets.csv"):
        (tmp_path / name).write_text(products + products.partition("\n")[2] * 5)
    names = {}
    for language, code in EXAMPLE.findall(read(PAGES[page]).replace(EXAMPLE_URL, endpoint.url)):
        file_name = re.match(r"# (\w+\.py)\n", code)
        if file_name:
            (tmp_path / file_name[1]).write_text(code)
        elif language == "python":
            exec(code, names)
        elif language == "toml":
            (tmp_path / "mine.toml").write_text(code)
            succeed("train", "mine.toml", "--out", "runs/toml", *SHORT)
        else:
            run_shell(code, bert, monkeypatch)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for target, anchor in relative_links(PAGES[page]):
        assert target.exists()
        if anchor:
            assert anchor in anchors(target), target


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {target for target, _ in relative_links(index)}
    assert [page.name for page in DOCS.glob("*.md") if page != index and page.resolve() not in listed] == []


def test_every_picture_is_shown():
    linked = set()
    for page in PAGES.values():
        linked.update(target for target, _ in relative_links(page))
    assert [picture.name for picture in DOCS.glob("*.png") if picture.resolve() not in linked] == []


def test_the_paths_in_the_guide_for_contributors_exist():
    paths = re.findall(r"`([\w./-]+(?:/|\.py))`", prose(ROOT / "CONTRIBUTING.md"))
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / "htc_gym" / path).exists()] == []


def test_every_command_is_documented():
    text = read(DOCS / "commands.md")
    assert [name for name in main.commands if f"| `{name} " not in text] == []


@pytest.mark.parametrize(("model", "page"), [(TrainConfig, "settings.md"), (RewardConfig, "environment.md")])
def test_every_setting_is_documented(model, page):
    text = read(DOCS / page)
    settings = model.model_fields.keys() - model.internal
    assert [name for name in settings if f"`{name}`" not in text] == []


@pytest.mark.slow
@pytest.mark.parametrize("recipe", sorted((ROOT / "agents").rglob("*.toml")), ids=lambda path: path.stem)
def test_each_recipe_trains(recipe, tmp_path):
    data = write_corpus(tmp_path, SHOP, train=shop_rows(6))
    result = cli(
        "train", data, "--out", tmp_path / "run", "--config", recipe, "--set", "epochs=1", "--set", "rl_epochs=1"
    )
    assert result.exit_code == 0, result.stderr
