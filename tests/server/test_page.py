"""Whole jobs in a real browser."""

import csv
import io
import re
import threading

import pytest
from playwright.sync_api import expect

from htc_gym.model.asking import Interviewers
from htc_gym.server.access import Access
from tests.helpers import succeed
from tests.server.pages import bring, choose_file, click, placed, press, ready, set_label, settle, shown_id, tab_to
from tests.server.servers import PATIENCE, command, in_thread, sheet, wait_for

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=document.title='run'>"


def test_a_whole_job_by_keyboard_through_sigkill_an_update_and_back(visit, asking_run, tmp_path):
    content, gold = sheet(12)
    arguments = (asking_run, "--store", tmp_path / "store")
    with command(*arguments) as server:
        page = visit(server.page)
        bring(page, content)
        expect(page.locator(".label .name")).to_be_visible()
        job = server.triaged(1)
        expect(page.locator(".figures .waiting b")).to_have_text(str(job["waiting"]))
        expect(page.locator(".figures .filed b")).to_have_text(str(job["filed"]))
        done = [settle(page, gold)]
        second = shown_id(page)
        question = page.locator(".label").inner_text()
        press(page, "d")
        expect(page.locator(".tree .unknown")).to_have_count(1)
    expect(page.locator("#banners")).to_contain_text("not answering")
    page.keyboard.press("s")
    expect(page.locator("#toast")).to_contain_text("may not have been saved")

    with command(*arguments, port=server.base_url.port) as server:
        expect(page.locator("#banners")).to_be_empty()
        page.reload()
        expect(page.locator(".tree .unknown")).to_have_count(1)
        press(page, "u")
        assert (shown_id(page), page.locator(".label").inner_text()) == (second, question)
        press(page, "s")
        while page.locator(".workspace").is_visible():
            done.append(settle(page, gold))
        assert (len(set(done)), done[-1]) == (job["waiting"], second)
        expect(page.locator(".ending")).to_contain_text("Nothing is waiting")
        expect(page.locator(".figures .questions b")).to_have_text(re.compile(r"\d\.\d"))

        with page.expect_download() as download:
            tab_to(page, "Take the sheet back")
        rows = list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig"))))
        assert (download.value.suggested_filename, [row["id"] for row in rows]) == ("sheet-labelled.csv", [*gold])
        assert all(set(each["labels"]) == gold[each["id"]] for each in server.results(1) if each["confirmed"])

        tab_to(page, "Model")
        expect(page.locator("article", has_text="The original run")).to_contain_text("In use")
        tab_to(page, "Update the model")
        expect(page.locator("article", has_text="Version 1")).to_contain_text("In use")
        expect(page.locator(".verdict")).to_contain_text("About as good as the original run")
        tab_to(page, "What changed")
        expect(page.locator("article", has_text="Version 1")).to_contain_text("get other labels than from the original")
        tab_to(page, "Go back to the original run")
        expect(page.get_by_role("button", name="Use version 1")).to_be_visible()
        assert server.call("GET", "status")["version"] == 0


def test_two_people_get_different_documents_and_can_correct_a_filed_one(visit, server):
    job = server.bring(sheet(30)[0])["id"]
    one, two = (visit(f"{server.url}#/jobs/{job}") for _ in range(2))
    assert shown_id(one) != shown_id(two)
    expect(two.locator(".figures .people")).to_have_text("2 people at work")
    two.get_by_role("link", name="Documents").click()
    two.get_by_role("button", name="Filed").click()
    expect(two.locator(".documents .waiting")).to_have_count(0)
    two.locator(".documents a").first.click()
    name = shown_id(two)
    extra = min({"c", "d"} - placed(two))
    click(two, "No, set labels")
    expect(two.get_by_role("option")).to_have_count(4)
    two.get_by_role("button", name=f"Open {extra}").click()
    two.get_by_role("option", name=f"{extra}1").click()
    expect(two.locator(".tree .yes .name")).to_have_text(f"{extra}1")
    click(two, "Yes, file it")
    expect(two.locator(".last")).to_contain_text(f"{extra}1")
    assert f"{extra}1" in next(each["labels"] for each in server.results(job) if each["id"] == name)


def test_arrow_keys_paging_a_new_precision_and_deleting_a_job(visit, server):
    job = server.bring(sheet(60)[0])["id"]
    page = visit(f"{server.url}#/jobs/{job}")
    page.emulate_media(reduced_motion="no-preference")
    expect(page.locator(".label .name")).to_be_visible()
    ready(page)
    page.keyboard.press("/")
    active = page.locator("#found [aria-selected=true] .name")
    for key, label in [("Up", "d"), ("Down", "a"), ("Up", "d"), ("Right", "d0"), ("Left", "a")]:
        page.keyboard.press(f"Arrow{key}")
        expect(active).to_have_text(label)
    press(page, "Enter")
    expect(page.locator(".tree .yes .name")).to_have_text("a")

    page.get_by_role("link", name="Documents").click()
    page.get_by_role("button", name="Next").click()
    expect(page.locator(".documents a")).to_have_count(10)
    expect(page.get_by_role("button", name="Next")).to_be_disabled()

    page.get_by_role("link", name="Files").click()
    page.get_by_role("button", name="Change the precision").click()
    page.keyboard.type("40.25\n")
    expect(page.locator(".figures .filed")).to_contain_text("filed at 40.25% precision")
    page.get_by_role("button", name="Delete").click()
    page.get_by_label("Erase the answers about 1 document.").check()
    page.get_by_role("button", name="Delete the file").click()
    expect(page.locator("article")).to_have_count(0)
    assert server.call("GET", "jobs/deleted")["jobs"] == []


def test_a_run_with_no_labels_in_a_narrow_window_shows_markup_as_text(visit, tmp_path, monkeypatch):
    rows = [("", "shoes", "Shoes", "For feet"), ("shoes", "boots", f"Boots {MARKUP}", f"For mud {MARKUP}")]
    rows += [("shoes", "sandals", "Sandals", "For the beach"), ("", "bags", "Bags", "To carry things")]
    lines = ["parent\tchild\tname\tdescription", *map("\t".join, rows)]
    (tmp_path / "taxonomy.tsv").write_text("\n".join(lines))
    succeed("train", "--taxonomy", tmp_path / "taxonomy.tsv", "--out", tmp_path / "run", "--device", "cpu")
    may_prepare = threading.Event()
    prepare = Interviewers.for_reviewer

    def prepare_when_allowed(*arguments):
        may_prepare.wait(PATIENCE)
        return prepare(*arguments)

    monkeypatch.setattr(Interviewers, "for_reviewer", prepare_when_allowed)
    text = f"<b>mud</b> or beach <script>1</script> {'w' * 200}"
    with in_thread(tmp_path / "run", tmp_path / "store") as server:
        page = visit(server.url, width=340)
        choose_file(page, b"", "<b>.csv")
        expect(page.locator(".preview .notice")).to_have_text("<b>.csv holds no documents")
        page.get_by_role("button", name="Leave it out").click()
        bring(page, f"id,text\n<i>1,{text}\n2,a bag\n".encode(), "<b>.csv")
        expect(page.locator(".question")).to_contain_text("being prepared")
        expect(page.locator(".job")).to_contain_text("cannot be promised")
        may_prepare.set()
        expect(page.locator(".label .name")).to_be_visible()
        if shown_id(page) == "2":
            press(page, "s")
        assert (shown_id(page), page.locator(".text").inner_text()) == ("<i>1", text)
        while "Boots" not in page.locator(".label .name").inner_text():
            press(page, "d")
        expect(page.locator(".path")).to_have_text("Shoes")
        expect(page.locator(".about")).to_have_text(f"For mud {MARKUP}")
        expect(page.get_by_role("button", name="Don't know")).to_be_in_viewport(ratio=1)
        set_label(page, "sandal")
        assert "Sandals" in placed(page)
        for link, mark in (("Review", ".tree"), ("Documents", ".documents a"), ("Files", "article")):
            page.get_by_role("navigation").get_by_role("link", name=link).click()
            expect(page.locator(mark).first).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") <= 340
            assert (page.locator("main img, main script, h1 b, .text b, .excerpt b, .id i").count(), page.title()) == (
                0,
                f"{link} · htc-gym",
            )


def test_the_page_asks_for_the_token_and_every_example_of_the_api_works(visit, asking_run, tmp_path, quick_updates):
    token = "a-long-enough-secret"
    with in_thread(asking_run, tmp_path / "store", Access(token=token)) as server:
        server.headers["Authorization"] = f"Bearer {token}"
        real_job = server.bring(sheet(20)[0])
        page = visit(server.url)
        for title, typed in (("needs a token", "a-guess"), ("is wrong", token)):
            expect(page.locator("dialog[open]")).to_contain_text(title)
            page.keyboard.type(f"{typed}\n")
        expect(page.locator("#run")).to_contain_text("16 labels")
        page.get_by_role("link", name="API").click()
        routes = sum(map(len, server.get("/openapi.json").json()["paths"].values()))
        expect(page.locator(".route")).to_have_count(routes)
        for route in page.locator(".route").all():
            wait_for(lambda: not server.call("GET", "status")["updating"])
            route.locator("summary").click()
            route.get_by_role("button", name="Send").click()
            assert re.match(r"20\d ", route.locator("pre:not([hidden])").inner_text()), route.inner_text()
        page.get_by_role("link", name="Files").click()
        wait_for(lambda: len(server.call("GET", "jobs")["jobs"]) == 1)
        assert server.triaged(real_job["id"]) == real_job


def test_several_files_are_previewed_and_their_columns_changed_before_they_are_taken(visit, server):
    page = visit(server.url)
    files = {
        "clear.csv": b"ref,note,text\nA7,w2 f9 and so on,w1 f1\nB8,w3 f9 and so on,w2 f2\n",
        "unclear.csv": b"one,two\nw1 f1 and some more,w2 f2 and some more\nw3 f1 and the rest,w4 f2 and the rest\n",
    }
    chosen = [{"name": name, "mimeType": "text/csv", "buffer": content} for name, content in files.items()]
    page.set_input_files("input[type=file]", chosen)
    clear, unclear = (page.get_by_role("form", name=name, exact=True) for name in files)
    expect(clear.get_by_label("What text holds")).to_have_value("text")
    expect(clear.locator("tbody tr").first).to_contain_text("A7")
    expect(unclear.get_by_role("button", name="Take this file")).to_be_disabled()
    expect(unclear.locator(".notice")).to_be_visible()
    assert ("--" in page.locator("main").inner_text(), server.call("GET", "jobs")["jobs"]) == (False, [])

    clear.get_by_label("What ref holds").select_option("Id")
    unclear.get_by_label("What two holds").select_option("Text")
    page.get_by_role("button", name="Take them all").click()
    expect(page.locator("article")).to_have_count(2)
    firsts = [
        server.call("GET", f"jobs/{job['id']}/documents")["documents"][0] for job in server.call("GET", "jobs")["jobs"]
    ]
    assert [(each["id"], each["text"]) for each in firsts] == [("0", "w2 f2 and some more"), ("A7", "w1 f1")]


def test_a_slow_upload_shows_and_its_failure_follows_the_user(visit, server):
    page = visit(server.url)
    held = []
    page.route("**/v1/jobs?*", lambda route: held.append(route))
    bring(page, sheet(20)[0])
    expect(page.locator("#slow")).to_be_visible()
    page.get_by_role("link", name="Model").click()
    held[0].fulfill(status=507, json={"detail": "the server cannot use its disk"})
    expect(page.locator("#failures")).to_contain_text("sheet.csv was not taken: the server cannot use its disk")
    expect(page.locator("#slow")).to_be_hidden()
    page.get_by_role("link", name="Files").click()
    expect(page.get_by_role("button", name="Take this file")).to_be_enabled()


def test_the_search_the_place_in_the_list_and_the_open_document_outlast_back_and_a_reload(visit, server):
    job = server.bring(sheet(200)[0])["id"]
    page = visit(f"{server.url}#/jobs/{job}/documents")
    page.get_by_label("Search the documents").fill("w1")
    matches = server.call("GET", f"jobs/{job}/documents?query=w1")["total"]
    expect(page.get_by_text(f"1\N{EN DASH}50 of {matches}")).to_be_visible()
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_text("51\N{EN DASH}")).to_be_visible()
    last = page.locator(".documents a").last
    name = last.locator(".id").inner_text()
    last.click()
    for _ in range(2):
        assert shown_id(page) == name
        page.reload()
    page.go_back()
    for _ in range(2):
        expect(last.locator(".id")).to_have_text(name)
        expect(last).to_be_in_viewport()
        expect(page.get_by_label("Search the documents")).to_have_value("w1")
        page.reload()


def test_the_label_that_is_asked_about_is_in_view_under_a_long_path(visit, tmp_path):
    path = " > ".join(f"Level {level} of a taxonomy whose names run long {'x' * 40}" for level in range(8))
    (tmp_path / "taxonomy.txt").write_text("\n".join(f"{path} > {name}" for name in ("Boots", "Sandals", "Clogs")))
    succeed("train", "--taxonomy", tmp_path / "taxonomy.txt", "--out", tmp_path / "run", "--device", "cpu")
    with in_thread(tmp_path / "run", tmp_path / "store") as server:
        job = server.bring(("boots or sandals " * 200).encode(), "a.txt")["id"]
        for size in ((360, 640), (1280, 600)):
            page = visit(f"{server.url}#/jobs/{job}", *size)
            expect(page.locator(".label .name")).to_have_text(re.compile("Boots|Sandals|Clogs"))
            for part in (".label .name", ".answers", ".document h2"):
                expect(page.locator(part)).to_be_in_viewport(ratio=1)
            assert page.evaluate("document.documentElement.scrollWidth") <= size[0]
            page.get_by_role("link", name="Files").click()
            wait_for(lambda: not server.call("GET", f"jobs/{job}")["reviewers"])
