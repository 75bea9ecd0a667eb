"""A real, headless Chromium."""

import os
import shutil

import pytest

from tests.prepare import HEADLESS_SHELL


@pytest.fixture(scope="module")
def browser():
    """No longer than a module, because `asyncio.run` fails in this thread while Playwright's event loop is open."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which(HEADLESS_SHELL) or shutil.which("chromium")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--no-sandbox"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(120_000)  # other tests share the machine
        yield context.new_page()
