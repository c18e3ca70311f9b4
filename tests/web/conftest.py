import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

# A first answer may have to compile kernels.
PATIENCE_MS = 120_000


@pytest.fixture(scope="package")
def browser():
    """One context, so that Plotly is compiled once. Pages share no token, which is kept by tab."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("There is no chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as chromium:
        context = chromium.new_context(viewport={"width": 1280, "height": 900})
        context.set_default_timeout(PATIENCE_MS)
        yield context


@pytest.fixture
def console_errors():
    """What the page has logged. A test that provokes an error takes it out."""
    return []


@pytest.fixture
def page(browser, console_errors):
    """A page that fails its test if it logs an error, opens a dialog, or asks anything of another host."""
    requests = []
    with browser.new_page() as page:
        page.on("console", lambda message: message.type == "error" and console_errors.append(message.text))
        page.on("pageerror", lambda error: console_errors.append(error.stack or error.message))
        page.on("dialog", lambda dialog: (console_errors.append("A dialog opened."), dialog.dismiss()))
        page.on("request", lambda request: requests.append(request.url))
        yield page
    own = requests[0] if requests[0].startswith("file:") else "/".join(requests[0].split("/")[:3]) + "/"
    assert console_errors == []
    assert [url for url in requests if not url.startswith((own, "data:", "blob:"))] == []
