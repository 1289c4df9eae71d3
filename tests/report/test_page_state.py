"""The reader's choices in a real browser: kept in the address, followed by every section, and easy to undo."""

import functools
import http.server
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from pages import apply_filter, go, layout, plots, texts, top_of, zoom_in
from support import child_env
from synthetic import make_run

VIEW = """() => ({
    menus: [...document.querySelectorAll("select, #filter, #step")].map(control => control.value),
    ticks: [...document.querySelectorAll("#runs input")].map(box => [box.ariaLabel, box.checked]),
    open: [...document.querySelectorAll("details[open] > summary")].map(summary => summary.id),
    plots: [...document.querySelectorAll(".js-plotly-plot")]
        .filter(plot => plot.offsetParent)
        .map(plot => [plot.data, plot.layout.xaxis.range]),
})"""


def focused(page):
    return page.evaluate("document.activeElement.id")


def test_a_reload_and_a_copied_address_give_the_same_view(page, show):
    go(page, filter="post")
    apply_filter(page, "post depth=6", "2 of 7 drawn")
    page.uncheck("[aria-label='Draw placement=post  depth=6  lr=0.001  seed=0']")
    page.click("#runs th button:text('Validation loss')")
    page.click("#table-groups")
    page.select_option("#loss-curve", "gap")
    page.select_option("#statistic", "stream_rms")
    page.fill("#step", "7")
    zoom = zoom_in(page, "#loss-panels")
    page.click("nav a[href='#heat']")
    view, top = page.evaluate(VIEW), top_of(page, "#heat")
    assert 0 < zoom[0] < zoom[1] < 300 and 0 < top < 120 and "table-groups" in view["open"]

    copy = show(page.url)
    assert (copy.evaluate(VIEW), top_of(copy, "#heat")) == (view, pytest.approx(top, abs=2))
    copy.mouse.wheel(0, 60)
    copy.wait_for_function("top => history.state?.top < top - 50", arg=top)
    copy.reload()
    copy.wait_for_selector("body[data-ready]")
    assert (copy.evaluate(VIEW), top_of(copy, "#heat")) == (view, pytest.approx(top - 60, abs=2))
    copy.locator("#loss-panels .nsewdrag").dblclick(force=True)
    copy.wait_for_selector("#clear-zoom", state="detached")
    assert layout(copy, "#loss-panels")["xaxis"]["range"][1] > 600


def test_an_address_with_choices_that_the_page_lacks_still_opens(page):
    go(
        page,
        "nowhere",
        filter="depth=2",
        statistic="gone",
        step="x",
        sort="?",
        **{"zoom.curves.loss-panels.": "a"},
    )
    assert (page.input_value("#statistic"), page.text_content("#step-shown")) == ("grad_norm", "600")
    assert len(plots(page, "#heat")) == 2


def test_every_section_follows_the_filter_or_says_what_it_covers(page):
    go(page, filter="placement=post depth=6")
    first, *others = texts(page, "#sentences li")
    assert first == "2 of the 7 runs have placement=post depth=6: 1 undecided, 1 stalled."
    assert "vanishing, which starts at step 11" in others[0] and "fewer than 1000 steps" in others[1]
    assert page.text_content("#all-runs") == "The summary of all 7 runs"
    assert texts(page, "#comparisons tbody td:first-child") == ["Post-LN"] * 4
    assert texts(page, "#map-grid th[scope=row]") == ["Post-LNdepth=6"]
    assert layout(page, "#frontier")["yaxis"]["ticktext"] == ["Post-LN, depth=6, seed=0"]
    assert len(plots(page, "#heat")) == len(texts(page, "#run-list > details")) == 2
    assert "left out" not in page.text_content("#frontier")

    go(page, filter="seed=1")
    assert "also count 1 run that you left out" in page.text_content("#comparisons")


def test_a_cell_narrows_every_section_and_can_be_cleared_once_it_is_filtered_away(page):
    go(page, "map", filter="depth=6")
    top = top_of(page, "#map")
    # By position: to click an element, Playwright may scroll.
    box = page.locator("#map-grid button").nth(1).bounding_box()
    page.mouse.click(box["x"] + 10, box["y"] + 10)
    assert top_of(page, "#map") == pytest.approx(top, abs=1)
    assert texts(page, "#sentences li")[0].endswith("lr=0.01 placement=post: 1 stalled.")
    assert len(texts(page, "#runs tbody tr")) == len(texts(page, "#rows-groups tbody tr")) == 1
    assert "also count 1 run that you left out" in page.text_content("#frontier")
    assert "keeps all 5 runs" in page.text_content("#map")

    apply_filter(page, "depth=2", "0 of 7 drawn")
    assert "No run of the chosen cell matches the filter" in page.text_content("#runs")
    page.click("button:text('Cell: depth=6 lr=0.01 placement=post')")
    assert page.text_content("#count") == "2 of 7 drawn"


# Filters with the same runs follow each other, since the page then has nothing to draw.
@pytest.mark.parametrize(
    ("text", "count", "message"),
    [
        ("placement=post,depth=6", 2, ""),
        ("placement = post , depth = 6", 2, ""),
        ("depth>2 Placement=Post-LN", 2, ""),
        ("placement=post and depth ≥ 6", 2, ""),
        ("placement!=pre -depth<=2", 2, ""),
        ("stalled,undecided", 2, ""),
        ('depth = 2, 48 "pre","post"', 2, "No run has depth=48; they have 2, 6."),
        (
            "depth<6 dept=6",
            2,
            "“dept=6” is not understood and is left out: no run has a setting dept (did you mean depth?).",
        ),
        ("depth==2 lr>", 2, "it needs a value"),
        ("depth=2 lr>fast", 2, "needs one number"),
        ("depth=2 placement>1", 2, "placement is not a number"),
        ("depth=2 or 2<depth", 2, "write alternatives with a comma"),
        ('depth=2 lr=>1 "', 2, "“>1” is not understood"),
        ("finding=vanishing lr=1e-2 loss>3", 1, ""),
        ("placement=psot", 0, "No run has placement=psot; they have post, pre."),
        ("vanishng", 0, "No run has the word vanishng."),
    ],
)
def test_a_filter_is_understood_or_marked(page, text, count, message):
    go(page, filter=text)
    said = page.text_content("#filter-messages")
    assert page.text_content("#count") == f"{count} of 7 drawn"
    assert message in said and bool(said) == bool(message)
    assert (page.get_attribute("#filter", "aria-invalid") == "true") == ("not understood" in said)


def test_the_keyboard_keeps_its_focus_and_the_page_its_place(page):
    go(page, filter="depth=2")
    for control, key in [
        ("#runs tbody input", "Space"),
        ("#runs th button", "Enter"),
        ("#map-grid button", "Enter"),
    ]:
        page.locator(control).first.focus()
        before = focused(page), top_of(page, ":focus"), page.url
        page.keyboard.press(key)
        assert (focused(page), top_of(page, ":focus")) == (before[0], pytest.approx(before[1], abs=1))
        assert before[0] and page.evaluate("location.href") != before[2]

    go(page, "heat", filter="post")
    top = top_of(page, "#heat")
    page.focus("#filter")
    page.keyboard.press("End")
    page.keyboard.type(" depth=2")
    page.wait_for_selector("#count:text-is('1 of 7 drawn')")
    assert (focused(page), top_of(page, "#heat")) == ("filter", pytest.approx(top, abs=1))


@contextmanager
def watching(folder, every):
    command = [sys.executable, "-m", "normlab", "report", folder, "--watch", "--every", every]
    # A shell that starts the tests in the background makes its children ignore Ctrl-C.
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    watcher = subprocess.Popen(command, env=child_env(), preexec_fn=heed)
    try:
        while not (folder / "report.html").exists():
            assert watcher.poll() is None
            time.sleep(0.1)
        yield watcher
    finally:
        watcher.kill()


@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
def test_a_watched_page_keeps_zoom_and_typing_and_says_when_the_watcher_ends_and_restarts(tmp_path, show):
    with watching(tmp_path, "0.5") as watcher:
        page = show(tmp_path / "report.html")
        assert "No runs yet" in page.text_content("#runs")
        make_run(tmp_path / "post", placement="post")
        page.wait_for_selector("#count:text-is('1 run')")
        zoom = zoom_in(page, "#loss-panels")
        page.click("#filter")
        page.keyboard.type("po")
        make_run(tmp_path / "pre", placement="pre")
        page.wait_for_selector("#count:text-is('1 of 2 drawn')")
        page.keyboard.type("st")
        assert page.input_value("#filter") == "post"
        assert layout(page, "#loss-panels")["xaxis"]["range"] == zoom
        assert page.text_content("#watcher") == ""
        watcher.send_signal(signal.SIGINT)
        assert watcher.wait(60) == 0
        page.wait_for_selector("#watcher:has-text('The watcher has ended')")
    with watching(tmp_path, "0.5"):
        page.wait_for_selector("#watcher:empty", state="attached")
        assert "updates every 0.5 s" in page.text_content("#watched")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
@pytest.mark.parametrize(("ending", "words"), [("terminate", "has ended"), ("kill", "seems to have ended")])
def test_a_served_page_follows_too_and_tells_a_watcher_that_was_killed(tmp_path, show, ending, words):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        watching(tmp_path, "0.5") as watcher,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = show(f"http://127.0.0.1:{server.server_port}/report.html")
        make_run(tmp_path / "run")
        page.wait_for_selector("#count:text-is('1 run')")
        getattr(watcher, ending)()
        page.wait_for_selector(f"#watcher:has-text('{words}')", timeout=180_000)
        page.close()
        server.shutdown()
