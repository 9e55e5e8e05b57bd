"""A browser for the tests, and what a person does in it."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.servers import PATIENCE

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

    def open_page(url, width=1280, height=800):
        page = browser.new_context(viewport={"width": width, "height": height}, reduced_motion="reduce").new_page()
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
        page.context.close()
    assert faults == []


def ready(page):
    """Wait until a document has been on the screen long enough to take input."""
    expect(page.locator(".workspace[data-turn*='/']:not([aria-busy])")).to_be_visible()


def click(page, name):
    ready(page)
    page.get_by_role("button", name=name, exact=True).click()


def press(page, key):
    """Press a key, and wait for the next turn."""
    ready(page)
    before = page.locator(".workspace").get_attribute("data-turn")
    page.keyboard.press(key)
    expect(page.locator(".workspace")).not_to_have_attribute("data-turn", before)


def tab_to(page, name):
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == name:
            return page.keyboard.press("Enter")
    pytest.fail(f"the keyboard cannot reach {name}")


def choose_file(page, content, name="sheet.csv"):
    with page.expect_file_chooser() as chooser:
        tab_to(page, "Choose files")
    chooser.value.set_files({"name": name, "mimeType": "text/csv", "buffer": content})


def bring(page, content, name="sheet.csv"):
    choose_file(page, content, name)
    expect(page.get_by_role("button", name="Take this file")).to_be_enabled()
    tab_to(page, "Take this file")


def set_label(page, label, applies=True):
    ready(page)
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
