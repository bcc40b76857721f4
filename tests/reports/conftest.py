import os
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from dev.binaries import NoProgramError, chromium


@pytest.fixture(scope="module")
def browser():
    try:
        program, environment = chromium()
    except NoProgramError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, env=environment)


@pytest.fixture
def open_page(browser):
    """Fails the test if a page asks for anything, or logs a complaint."""
    complaints, pages = [], []

    def open_(audited, **options):
        address = Path(audited.report.html_location).as_uri()
        pages.append(page := browser.new_page(**options))
        page.on("request", lambda request: request.url == address or complaints.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(address)
        return page

    yield open_
    for page in pages:
        page.close()
    assert complaints == []
