"""A real browser, in which a page may neither fail nor load anything from elsewhere."""

import os
import shutil
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import sync_playwright

HOSTILE = '</script><img src=x onerror="window.broken=1"><!-- & $\\frac$ 北京'


@contextmanager
def chromium():
    """Starts a browser for a module's tests to share. Until it stops, this thread can run no other event loop."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None and not os.environ.get("CI"):
        pytest.skip("no Chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@contextmanager
def watched(page, allowed):
    """Fails if the page reports an error, or asks for an address that does not begin with `allowed`."""
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on(
        "request", lambda request: request.url.startswith(("data:", "blob:", allowed)) or problems.append(request.url)
    )
    yield problems
    assert problems == []


@contextmanager
def browsing(url, browser=None):
    """Opens `url` with an empty storage, in `browser` or else in one of its own."""
    with ExitStack() as stack:
        context = stack.enter_context((browser or stack.enter_context(chromium())).new_context())
        with watched(page := context.new_page(), url):
            page.goto(url)
            yield page
