"""What the sections show, read from a real browser and held against the record."""

import io
import re

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from normlab.runs import Run
from pages import go, layout, named, plots, texts, top_of

STALLED = "stalled"
# What the camera hands to the plotting library.
SPY = """() => {
    const download = Plotly.downloadImage;
    Plotly.downloadImage = (picture, options) => download((window.picture = picture), options);
}"""


def test_a_finding_has_its_first_layers_and_leads_to_its_step(page):
    go(page, filter="post depth=6")
    assert texts(page, "#runs .chip") == ["vanishing, step 11, layers 0-1 (later layers 0-3)"]
    page.click("#runs .chip")
    assert page.text_content("#step-shown") == "11" and 0 < top_of(page, "#depth") < 120
    line = max(plots(page, "#depth-first-panels")[0], key=lambda trace: trace["line"]["width"])
    np.testing.assert_allclose(line["y"], [1e-9, 1e-9, 0.1, 0.1, 0.1, 0.1], rtol=0.004)
    assert named(plots(page, "#heat")[0], "findings")[0]["x"] == [11]
    box = layout(page, "#heat")["shapes"][0]
    assert ((box["x0"] + box["x1"]) / 2, box["y0"], box["y1"]) == (pytest.approx(11), -0.5, 1.5)
    page.go_back()
    page.wait_for_selector("#step-shown:text-is('600')")


def test_the_summary_counts_the_undecided_runs_and_says_why(page):
    go(page)
    *_, failed, undecided = texts(page, "#sentences li")
    assert failed.startswith("The judged run with placement=post and depth=6 stalled.")
    assert "starts at step 11 in layers 0-1." in failed and failed.endswith("there is also 1 undecided.")
    assert undecided.startswith("1 run is undecided: the loss is not 0.25 nats under the floor")


def test_loss_against_depth_is_at_the_best_rate_and_against_rate_has_a_line_for_each_depth(page, sweep):
    def losses(pattern):
        return [Run(path).summary["val_loss"] for path in sorted(sweep.glob(pattern))]

    go(page)
    _, pre = named(plots(page, "#against-depth")[0], "loss")
    assert (pre["x"], pre["y"]) == ([2, 6], pytest.approx(losses("pre-2-*") + losses("pre-6-0.01-*")))
    assert texts(page, "#against-lr figcaption") == ["Post-LN", "Pre-LN"]
    shallow, deep = named(plots(page, "#against-lr")[1], "loss")
    assert (shallow["x"], deep["x"]) == ([0.001], [0.001, 0.01])
    assert shallow["line"]["color"] != deep["line"]["color"]
    interval = stats.ttest_1samp(losses("pre-6-0.001-*"), 0).confidence_interval()
    assert deep["error_y"]["array"] == [pytest.approx(interval.high - deep["y"][0]), None]
    assert "95% t interval over 2 seeds" in page.text_content("#against-lr .legend")
    assert named(plots(page, "#against-lr")[1], "best rate")[0]["x"] == [0.01]
    page.select_option("#against-rate", "each")
    assert texts(page, "#against-depth figcaption") == ["lr=0.001", "lr=0.01"]


def test_values_are_drawn_only_at_steps_where_they_were_measured(page):
    go(page, filter=STALLED, loss="val_loss", statistic="drop_loss_delta", second="drop_loss_delta", step=4)
    (traces,) = plots(page, "#loss-panels")
    assert named(traces, "median")[0]["x"] == [600]
    # The top edge has an axis of its own, which shows no numbers.
    assert [(marks["x"], marks["yaxis"]) for marks in named(traces, "failures")] == [([11], "y2")]
    assert plots(page, "#depth-second-panels") == [[]]
    assert "First measured at step 600" in page.text_content("#depth-second-panels")
    assert plots(page, "#heat")[0][0]["x"] == [580.5, 600.5]
    assert layout(page, "#heat")["xaxis"]["range"] == [0.5, 600.5]


def test_a_per_layer_statistic_can_be_followed_over_time(page, sweep):
    go(page, filter=STALLED)
    steps, entropy = Run(sweep / "post-6-0.01-0").grid("attn_entropy")
    page.select_option("#other-curve", label="Attention entropy")
    for layer, expected in {"mean": entropy.mean(1), "min": entropy.min(1), "4": entropy[:, 4]}.items():
        page.select_option("#layer", layer)
        (line,) = named(plots(page, "#other-panels")[0], "median")
        assert line["x"] == steps.tolist()
        np.testing.assert_allclose(line["y"], expected, rtol=2e-4)


def test_interventions_are_marked_and_a_users_own_columns_are_offered(page, sweep):
    go(page, filter="pre depth=2", beside="acc", statistic="gate <b>")
    (marks,) = named(plots(page, "#loss-panels")[0], "interventions")
    loss = Run(sweep / "pre-2-0.001-0").series("loss")[1]
    assert (marks["x"], marks["y"]) == ([333, 50], pytest.approx(loss[[332, 49]]))
    legend = page.text_content("#curves .legend")
    assert "skipped" in legend and "ZClip" in legend and "QK-clip" not in legend
    assert named(plots(page, "#other-panels")[0], "median")[0]["y"][-1] == pytest.approx(299.75, rel=2e-4)
    assert page.text_content("#other-panels .definition").startswith("Accuracy · Share right.")
    assert layout(page, "#other-panels")["yaxis"]["type"] == "log"
    # A layer that does not report is blank, and not red.
    assert [trace["z"] for trace in plots(page, "#heat")[0]] == [[[1, None, 3], [None, None, None]]]
    assert page.text_content("#heat .definition b") == "gate <b>"


def test_a_saved_picture_has_title_step_and_legend_and_the_toolbar_hides_no_data(page):
    go(page, "depth", filter="depth=2", step=1)
    page.evaluate(SPY)
    plot = page.locator("#depth-first-panels .js-plotly-plot")
    plot.hover()
    toolbar, area = (plot.locator(part).first.bounding_box() for part in (".modebar", ".nsewdrag"))
    assert toolbar["y"] + toolbar["height"] <= area["y"]
    camera = plot.locator("[data-title='Download plot as a PNG']")
    with page.expect_download() as download:
        camera.click()
    assert download.value.suggested_filename == "block_gradient_against_depth.png"
    with Image.open(download.value.path()) as picture:
        assert picture.width == 1920 and np.asarray(picture).std() > 5
    drawn = page.evaluate("async () => decodeURIComponent(await Plotly.toImage(picture, {format: 'svg'}))")
    words = re.findall(r">([^<]+)</text>", drawn)
    assert {"Block gradient against depth · step 1 · runs with depth=2", "Pre-LN", "Post-LN"} <= set(words), (
        words
    )


def test_the_page_follows_the_dark_theme(page):
    def brightness():
        shots = (page.locator(part).screenshot() for part in ("nav", "#loss-panels"))
        return [np.asarray(Image.open(io.BytesIO(shot)).convert("L")).mean() for shot in shots]

    go(page, filter=STALLED)
    assert min(brightness()) > 230
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(
        "() => document.querySelector('.js-plotly-plot').layout.paper_bgcolor !== '#ffffff'"
    )
    dark = brightness()
    page.emulate_media(color_scheme="light")
    assert max(dark) < 50


def test_a_phone_can_read_the_page_and_scroll_it_over_a_plot(sweep, show):
    address = f"{(sweep / 'report.html').as_uri()}#curves?filter=post+depth%3D6"
    page = show(address, viewport={"width": 390, "height": 800}, has_touch=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator("#map-grid th[scope=row] span").first.bounding_box()["height"] < 25
    assert page.locator("#frontier .nsewdrag").bounding_box()["width"] > 300
    box, top = page.locator("#loss-panels .nsewdrag").bounding_box(), top_of(page, "#curves")
    touch = page.context.new_cdp_session(page)
    for kind, lift in [("touchStart", 0), ("touchMove", 50), ("touchMove", 120), ("touchEnd", None)]:
        points = [] if lift is None else [{"x": box["x"] + 100, "y": box["y"] + 150 - lift}]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    page.wait_for_function(
        "top => document.querySelector('#curves').getBoundingClientRect().top < top - 50", arg=top
    )
    assert page.locator("#clear-zoom").count() == 0


@pytest.mark.parametrize("unit", ["tokens", "flops", "seconds"])
def test_the_loss_can_be_drawn_against_tokens_flops_and_time(real, trained, unit):
    def ends():
        lines = [line for plot in plots(real, "#loss-panels") for line in named(plot, "median")]
        return np.array([line["x"][-1] for line in lines])

    go(real)
    steps = ends()
    real.select_option("#unit", unit)
    runs = [Run(path.parent).summary for path in trained.rglob("summary.json")]
    per_token = {
        "tokens": lambda s: 1,
        "flops": lambda s: s["flops_per_token"],
        "seconds": lambda s: 1 / s["tokens_per_s"],
    }
    known = [s["tokens_per_step"] * per_token[unit](s) for s in runs if s["tokens_per_s"]]
    assert 0.999 * min(known) <= ends().max() / steps.max() <= 1.001 * max(known)
