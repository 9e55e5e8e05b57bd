"""Ordinary ways in which a page could store a label that no one meant, each tried in a real browser."""

import csv
import io
import random
import re

import pytest
from playwright.sync_api import expect

from tests.helpers import succeed
from tests.server.pages import choose_file, click, placed, press, ready, set_label, shown_id
from tests.server.servers import Reviewer, in_thread, wait_for

pytestmark = pytest.mark.slow

# As in NAICS, each code has a parent of the same name.
INDUSTRIES = {
    "325510": ("Chemicals", "Paint Manufacturing"),
    "325611": ("Chemicals", "Soap Manufacturing"),
    "333111": ("Machinery", "Farm Machinery Manufacturing"),
    "333120": ("Machinery", "Construction Machinery Manufacturing"),
}
WORDS = dict(zip(INDUSTRIES, ["varnish", "detergent", "plough", "bulldozer"], strict=True))


def generated(count, seed):
    """Each text's code. One text in three has the words of two codes."""
    rng = random.Random(seed)
    gold = {}
    for number in range(count):
        code, other = rng.sample(list(WORDS), 2)
        words = [WORDS[code], WORDS[other if number % 3 == 0 else code], f"maker{rng.randrange(20)}"]
        gold[" ".join([*rng.sample(words, 3), f"n{seed}x{number}"])] = code
    return gold


GOLD = generated(30, 1)
CODES = list(GOLD.values())
CONTENT = "\n".join(GOLD).encode()


@pytest.fixture(scope="module")
def industry_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("industries")
    lines = {"parent\tchild\tname": None}
    for code, (sector, name) in INDUSTRIES.items():
        lines |= dict.fromkeys([f"\t{code[:3]}\t{sector}", f"{code[:3]}\t{code[:5]}\t{name}"])
        lines[f"{code[:5]}\t{code}\t{name}"] = None
    (folder / "taxonomy.tsv").write_text("\n".join(lines))
    rows = ["text,labels", *map(",".join, generated(600, 0).items())]
    (folder / "train.csv").write_text("\n".join(rows))
    flags = ("--taxonomy", folder / "taxonomy.tsv", "--set", "rl_epochs=1", "--device", "cpu")
    succeed("train", folder / "train.csv", "--out", folder / "run", *flags)
    return folder / "run"


@pytest.fixture
def server(industry_run, tmp_path, quick_updates):
    """Its job 1 has filed documents and waiting ones."""
    with in_thread(industry_run, tmp_path / "store") as client:
        job = client.bring(CONTENT, "a.txt", precision=0.93)
        assert min(job["filed"], job["waiting"]) > 5
        yield client


def open_page(visit, server, row=None):
    page = visit(f"{server.url}#/jobs/1" + ("" if row is None else f"/rows/{row}"))
    ready(page)
    return page


def filed_row(server, code):
    return next(row for row, each in enumerate(server.results(1)) if not each["review"] and code in each["labels"])


def peoples(server):
    return {row: each["labels"] for row, each in enumerate(server.results(1)) if each["source"] == "person"}


def actions(server):
    return server.service.store.read_value("SELECT count(*) FROM history")


def held_requests(page, pattern):
    held = []
    page.route(pattern, lambda route: held.append(route), times=1)
    return held


def test_a_new_code_replaces_the_old_and_removing_one_leaves_no_parent(visit, server):
    row = filed_row(server, "333111")
    page = open_page(visit, server, row)
    page.get_by_role("button", name="Remove Farm Machinery Manufacturing").last.click()
    expect(page.locator(".tree .placed")).to_have_count(0)
    press(page, "u")
    click(page, "No, set labels")
    page.keyboard.type("325510")
    press(page, "Enter")
    assert placed(page) == {"Chemicals", "Paint Manufacturing"}
    press(page, "y")
    assert peoples(server) == {row: ["325", "32551", "325510"]}


def test_right_answers_file_only_the_right_code_and_only_after_it_was_shown(visit, server):
    page = open_page(visit, server)
    while page.locator(".workspace").is_visible():
        row = int(shown_id(page))
        shown = page.locator(".wording .code").all_inner_texts()
        if page.locator(".label .name").count():
            press(page, "y" if CODES[row].startswith(shown[0]) else "n")
        elif shown == [CODES[row]]:
            press(page, "y")
        else:
            set_label(page, CODES[row])
        if not server.results(1)[row]["review"]:
            assert shown == [CODES[row]] == peoples(server)[row][-1:]
    assert not any(each["review"] for each in server.results(1))


def test_a_number_key_files_its_choice_on_any_layout_and_0_files_none(visit, server):
    page = open_page(visit, server)
    keyboard = page.context.new_cdp_session(page)
    expected = {}
    for key, code in (("2", "Digit2"), ("é", "Digit2"), ("๑", "Digit2")):
        ready(page)
        row = int(shown_id(page))
        expected[row] = [page.locator(".choice[data-id='2'] .code").inner_text()]
        keyboard.send("Input.dispatchKeyEvent", {"type": "keyDown", "key": key, "code": code})
        expect(page.locator(".document .id")).not_to_have_text(str(row))
    expected[int(shown_id(page))] = []
    press(page, "0")
    assert {row: labels[-1:] for row, labels in peoples(server).items()} == expected

    # In Russian, the keys of U and / give these.
    keyboard.send("Input.dispatchKeyEvent", {"type": "keyDown", "key": "\N{CYRILLIC SMALL LETTER GHE}", "code": "KeyU"})
    expect(page.locator(".figures .reviewed b")).to_have_text("3")
    ready(page)
    keyboard.send("Input.dispatchKeyEvent", {"type": "keyDown", "key": ".", "code": "Slash"})
    expect(page.locator("dialog.search")).to_be_visible()


def test_a_document_can_be_given_several_labels_all_the_same(visit, server):
    row = filed_row(server, "333111")
    page = open_page(visit, server, row)
    page.keyboard.press("m")
    second = page.locator(".choice[data-id='2'] .code").inner_text()
    press(page, "2")
    press(page, "a")
    assert {"333111", second} == {label for label in peoples(server)[row] if len(label) == 6} != {second}


def test_a_search_sets_the_code_and_not_its_parent_of_the_same_name(visit, server):
    page = open_page(visit, server, filed_row(server, "325611"))
    set_label(page, "construction machinery")
    expect(page.locator(".wording .code")).to_have_text("333120")
    expect(page.locator(".tree .placed .code")).to_have_text(["333", "33312", "333120"])


@pytest.mark.parametrize("twice", ["click", "key"])
def test_accepting_twice_files_one_document(visit, server, twice):
    page = open_page(visit, server)
    accept = page.locator(".controls [data-id=a], .answers [data-id=y]").last
    # The second comes as soon as the next document is drawn.
    if twice == "key":
        page.evaluate(
            """() => new MutationObserver((_, observer) => {
                observer.disconnect();
                dispatchEvent(new KeyboardEvent("keydown", { key: "a" }));
            }).observe(document.querySelector(".workspace"), { attributeFilter: ["data-shown"] })"""
        )
        press(page, "a")
    else:
        accept.click()
        expect(page.locator(".figures .reviewed b")).to_have_text("1")
        ready(page)
        accept.hover()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
    ready(page)
    assert actions(server) == 1


def test_what_is_typed_while_a_reply_is_pending_answers_nothing(visit, server):
    page = open_page(visit, server)
    held = held_requests(page, "**/confirm")
    page.evaluate("addEventListener('keydown', (event) => { window.lastKeyAt = event.timeStamp; })")
    with page.expect_request("**/confirm"):
        page.keyboard.type("1/da")
    held[0].continue_()
    expect(page.locator(".figures .reviewed b")).to_have_text("1")
    ready(page)
    # The typing goes on without a break, until well after the reply. The times are set, so a busy machine adds none.
    page.evaluate(
        """() => {
            const end = performance.now() + 1000;
            for (let at = 0; window.lastKeyAt < end; at += 1) {
                const event = new KeyboardEvent("keydown", { key: "nnyasunday1"[at % 11] });
                dispatchEvent(Object.defineProperty(event, "timeStamp", { value: window.lastKeyAt + 200 }));
            }
        }"""
    )
    expect(page.locator("#toast")).to_contain_text("taken for typing")
    ready(page)
    assert actions(server) == 1


def test_what_is_typed_in_the_export_menu_answers_nothing(visit, server):
    page = open_page(visit, server)
    page.get_by_role("button", name="Export as").click()
    page.get_by_label("Format").focus()
    page.keyboard.type("json")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download", exact=True).click()
    assert (download.value.suggested_filename, actions(server)) == ("a-labelled.jsonl", 0)


def test_nothing_goes_out_as_filed_after_the_precision_is_raised_or_an_undo(visit, server):
    page = open_page(visit, server, filed_row(server, "333111"))
    press(page, "a")
    server.service.triage_worker.stop()  # So the export comes before any row is read again.
    page.get_by_role("link", name="Files").click()
    page.get_by_role("button", name="Change the precision").click()
    page.keyboard.type("99.9\n")
    expect(page.locator(".figures .filed b")).to_have_text("0")
    page.get_by_role("navigation").get_by_role("link", name="Review").click()
    press(page, "u")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export", exact=True).click()
    rows = csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig")))
    assert [row["needs_review"] for row in rows] == ["yes"] * 30


def test_a_share_typed_as_a_percentage_is_refused(visit, server):
    page = visit(server.url)
    choose_file(page, CONTENT, "b.txt")
    page.get_by_label("Precision to promise").fill("0.95")
    page.get_by_role("button", name="Take this file").click()
    page.get_by_role("button", name="Change the precision").click()
    page.keyboard.type("0.95\n")
    for field in page.locator("input[name=precision]").all():
        assert "For 95%, type 95" in field.evaluate("input => input.validationMessage")
    expect(page.locator("dialog")).to_be_visible()
    assert [job["precision"] for job in server.call("GET", "jobs")["jobs"]] == [0.93]


def test_a_duplicate_of_a_tab_is_another_reviewer_and_a_reloaded_tab_is_the_same(visit, server):
    page = open_page(visit, server)
    press(page, "1")
    with page.expect_popup() as opened:
        page.evaluate("open(location.href)")  # It gets a copy of the tab's storage, as a duplicate does.
    duplicate = opened.value
    ready(duplicate)
    assert shown_id(duplicate) != shown_id(page)
    expect(duplicate.get_by_role("button", name="Undo")).to_be_disabled()
    page.reload()
    press(page, "u")
    assert peoples(server) == {}


def test_deleting_a_file_keeps_what_it_taught_and_the_latest_answer_wins(visit, server):
    text = next(iter(GOLD))
    Reviewer(server, server.bring(CONTENT, "newer.txt")["id"]).give(0, "325611")
    page = open_page(visit, server, 0)
    set_label(page, "325510")
    press(page, "y")
    page.get_by_role("link", name="Files").click()
    page.locator("article", has_text="a.txt").get_by_role("button", name="Delete").click()
    expect(page.get_by_label(re.compile("Keep the answers about 1 document"))).to_be_checked()
    page.get_by_role("button", name="Delete the file").click()
    expect(page.locator(".kept")).to_contain_text("a.txt: 1 answered document")
    page.get_by_role("link", name="Model").click()
    page.get_by_role("button", name="Update the model").click()
    expect(page.locator("article", has_text="Version 1")).to_contain_text("In use")
    wait_for(lambda: not server.call("GET", "status")["updating"])
    assert server.labels_of(text)[-1] == "325510"

    page.get_by_role("link", name="Files").click()
    page.get_by_role("button", name="Erase").click()
    expect(page.locator("dialog")).to_contain_text("Erase the answers about 1 document, and 1 version of the model")
    page.locator("dialog").get_by_role("button", name="Erase").click()
    expect(page.locator(".kept")).to_have_count(0)
    assert server.call("GET", "status")["version"] == 0
