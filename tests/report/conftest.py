"""One browser for all tests of the dashboard. Firefox runs the same tests under the `slow` marker."""

import os
import shutil

import pytest

from pages import Tab, write_sweep

PROGRAMS = {
    "chromium": ("chromium", "chromium-browser", "google-chrome", "chrome"),
    "firefox": ("firefox-esr", "firefox"),
}
QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture(scope="package", params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def browser(request, tmp_path_factory):
    if not (program := next(filter(None, map(shutil.which, PROGRAMS[request.param])), None)):
        required = os.environ.get("NORMLAB_REQUIRE_TOOLS") == "1" and request.param == "chromium"
        (pytest.fail if required else pytest.skip)(
            f"The dashboard is not tested: no {request.param} on PATH."
        )
    from playwright.sync_api import Error, sync_playwright

    with sync_playwright() as playwright:
        if request.param == "chromium":
            yield playwright.chromium.launch(executable_path=program, args=QUIET.split())
        else:
            folder = str(tmp_path_factory.mktemp("downloads"))
            downloads = {"browser.download.folderList": 2, "browser.download.dir": folder}
            # This channel drives an ordinary Firefox, not Playwright's own build.
            firefox = playwright.firefox.launch(
                executable_path=program, channel="moz-firefox", firefox_user_prefs=downloads
            )
            try:
                firefox.new_page().close()
            except Error as error:
                if "unknown command" not in error.message:
                    raise
                pytest.skip(
                    f"This Playwright needs a newer Firefox; 1.60 drives Firefox 153. {error.message}"
                )
            yield firefox


@pytest.fixture
def show(browser):
    """Opens a report in a tab of its own."""
    tabs = []

    def open_page(address, **options):
        tabs.append(Tab(browser, address, **options))
        return tabs[-1].page

    yield open_page
    for tab in tabs:
        tab.page.close()
    assert [trouble for tab in tabs for trouble in tab.troubles] == []


@pytest.fixture(scope="package")
def sweep(tmp_path_factory):
    return write_sweep(tmp_path_factory.mktemp("sweep"))


@pytest.fixture(scope="package")
def sweep_tab(browser, sweep):
    return Tab(browser, sweep / "report.html")


@pytest.fixture
def page(sweep_tab):
    """The sweep's page, as the last test left it: each test begins by setting the address."""
    yield sweep_tab.page
    troubles, sweep_tab.troubles[:] = list(sweep_tab.troubles), []
    assert troubles == []
