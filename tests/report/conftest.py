import shutil
from contextlib import contextmanager

import pytest


@pytest.fixture(scope="module")
def opened():
    """Opens a page in Chromium with no network. Any console message or request for a file fails the test."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")

    @contextmanager
    def open_page(path, scripts=True):
        page = browser.new_page(
            viewport={"width": 1280, "height": 800}, offline=True, java_script_enabled=scripts
        )
        page.set_default_timeout(60_000)
        problems, own = [], (path.as_uri(), "blob:")
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
        page.goto(path.as_uri())
        if scripts:
            page.wait_for_selector("body[aria-busy=false]")
        assert problems == []
        yield page
        page.close()
        assert problems == []

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield open_page
