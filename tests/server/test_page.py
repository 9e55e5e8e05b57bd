"""Whole jobs in a real browser."""

import csv
import io
import re
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from htc_gym.model.asking import Interviewers
from htc_gym.server.access import Access
from tests.helpers import succeed
from tests.server.servers import PATIENCE, command, in_thread, sheet

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=document.title='run'>"
expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a page, which must never fail in a script, nor ask anything of another site."""
    faults = []
    pages = []

    def open_page(url, width=1280):
        page = browser.new_page(viewport={"width": width, "height": 800}, reduced_motion="reduce")
        pages.append(page)
        page.set_default_timeout(1000 * PATIENCE)
        site = re.match(r"http://[^/]+/", url)[0]

        def on_request(request):
            if site not in request.url:
                faults.append(request.url)

        def on_console(message):
            if "Content Security" in message.text:
                faults.append(message.text)

        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", on_request)
        page.on("console", on_console)
        page.goto(url)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


def press(page, key):
    """Press a key, and wait for the next turn."""
    before = page.locator(".workspace").get_attribute("data-turn")
    page.keyboard.press(key)
    expect(page.locator(".workspace")).not_to_have_attribute("data-turn", before)


def tab_to(page, name):
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == name:
            return page.keyboard.press("Enter")
    pytest.fail(f"the keyboard cannot reach {name}")


def bring(page, content, name="sheet.csv"):
    with page.expect_file_chooser() as chooser:
        tab_to(page, "Choose a file")
    chooser.value.set_files({"name": name, "mimeType": "text/csv", "buffer": content})


def set_label(page, label, applies=True):
    page.keyboard.press("/")
    page.keyboard.type(label)
    press(page, "Enter" if applies else "Shift+Enter")


def shown_id(page):
    return page.locator(".document .id").inner_text()


def placed(page):
    return set(page.locator(".tree .placed .name").all_inner_texts())


def settle(page, gold):
    """Answer truthfully about one document, and set its labels if the questions did not find them."""
    name = shown_id(page)
    while page.locator(".workspace").is_visible() and shown_id(page) == name:
        if page.locator(".label .name").count():
            press(page, "y" if page.locator(".label .name").inner_text() in gold[name] else "n")
        elif placed(page) != gold[name]:
            wrong = min(placed(page) ^ gold[name])
            set_label(page, wrong, wrong in gold[name])
        else:
            press(page, "y")
    return name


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
    two.get_by_role("button", name="No, set labels").click()
    expect(two.get_by_role("option")).to_have_count(4 + 5)  # The top labels, and the formats of an export
    two.get_by_role("button", name=f"Open {extra}").click()
    two.get_by_role("option", name=f"{extra}1").click()
    expect(two.locator(".tree .yes .name")).to_have_text(f"{extra}1")
    two.get_by_role("button", name="Yes, file it").click()
    expect(two.locator(".last")).to_contain_text(f"{extra}1")
    assert f"{extra}1" in next(each["labels"] for each in server.results(job) if each["id"] == name)


def test_arrow_keys_paging_a_new_precision_and_deleting_a_job(visit, server):
    job = server.bring(sheet(60)[0])["id"]
    page = visit(f"{server.url}#/jobs/{job}")
    page.emulate_media(reduced_motion="no-preference")
    expect(page.locator(".label .name")).to_be_visible()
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
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("article")).to_have_count(0)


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
        bring(page, b"", "<b>.csv")
        expect(page.get_by_role("alert").first).to_have_text("<b>.csv holds no documents")
        bring(page, f"id,text\n<i>1,{text}\n2,a bag\n".encode(), "<b>.csv")
        expect(page.locator(".question")).to_contain_text("being prepared")
        expect(page.locator(".job")).to_contain_text("cannot be promised")
        may_prepare.set()
        expect(page.locator(".label .name")).to_be_visible()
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


def test_the_page_asks_for_the_token_and_the_openapi_page_tries_a_route(visit, asking_run, tmp_path):
    with in_thread(asking_run, tmp_path / "store", Access(token="a-long-enough-secret")) as server:
        page = visit(server.url)
        for title, token in (("needs a token", "a-guess"), ("is wrong", "a-long-enough-secret")):
            expect(page.locator("dialog[open]")).to_contain_text(title)
            page.keyboard.type(f"{token}\n")
        expect(page.locator("#run")).to_contain_text("16 labels")
        page.get_by_role("link", name="API").click()
        routes = sum(map(len, server.get("/openapi.json").json()["paths"].values()))
        expect(page.locator(".route")).to_have_count(routes)
        page.get_by_text("/v1/predict").click()
        page.get_by_role("button", name="Send").click()
        expect(page.locator("pre").first).to_contain_text(re.compile(r'200 OK.*"top"', re.DOTALL))
        route = page.locator(".route", has_text="/v1/jobs/{job}/documents")
        route.locator("summary").click()
        route.get_by_label("job").fill("7")
        route.get_by_role("button", name="Send").click()
        expect(route.locator("pre")).to_contain_text("there is no job 7")
