"""One browser, and one set of runs of each kind, for all tests of the dashboard."""

import os
import shutil

import pytest

from pages import Tab, train_sweep, write_sweep

PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "chrome")
QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture(scope="package")
def browser():
    if not (program := next(filter(None, map(shutil.which, PROGRAMS)), None)):
        give_up = pytest.fail if os.environ.get("NORMLAB_REQUIRE_TOOLS") == "1" else pytest.skip
        give_up("The dashboard is not tested: no Chromium on PATH.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET.split())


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
def trained(tmp_path_factory):
    return train_sweep(tmp_path_factory.mktemp("trained"))


@pytest.fixture(scope="package")
def sweep_tab(browser, sweep):
    return Tab(browser, sweep / "report.html")


@pytest.fixture(scope="package")
def trained_tab(browser, trained):
    return Tab(browser, trained / "report.html", permissions=["clipboard-write"])


@pytest.fixture
def page(sweep_tab):
    """The made-up sweep's page, as the last test left it: each test begins by setting the address."""
    yield from sweep_tab.lend()


@pytest.fixture
def real(trained_tab):
    """The same for the runs that were trained."""
    yield from trained_tab.lend()
