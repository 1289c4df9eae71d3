"""The dashboard in a real browser."""

import json

import numpy as np
import pytest

from normlab.judge import explain
from normlab.report import write_report
from normlab.runs import Run, RunWriter
from pages import apply_filter, layout, named, plots, report, texts
from synthetic import FLOOR, append, history, make_run, settings

HOSTILE = '</script><img src=x onerror="window.hacked=1"><b>&amp;%{x} {{ 7*7 }} 深'


def test_filter_slider_statistic_and_table_change_what_is_drawn(tmp_path, show):
    for placement, outcome in {"pre": "learned", "post": "stalled", "deep": "learned"}.items():
        make_run(tmp_path / placement, outcome, placement=placement, depth=12, gain=len(placement) / 4)
    page, post = show(report(tmp_path)), Run(tmp_path / "post")
    assert page.locator("#runs th").all_text_contents()[1:3] == ["placement", "Outcome"]
    colours = [trace["line"]["color"] for trace in named(plots(page, "#loss-panels")[0], "median")]
    assert colours == [trace["line"]["color"] for trace in plots(page, "#depth-first-panels")[0]]
    assert len(set(colours)) == len(plots(page, "#heat")) == 3

    page.click("#runs th button:text('Validation loss')")
    assert texts(page, "#runs td:nth-child(2)") == ["deep", "pre", "post"]
    page.uncheck("[aria-label='Draw placement=deep']")
    assert len(plots(page, "#heat")) == 2

    apply_filter(page, "vanishing lr=1e-3 -placement=pre,deep", "1 of 3 drawn")
    assert texts(page, "#runs td:nth-child(2)") == ["post"]
    assert len(named(plots(page, "#loss-panels")[0], "median")) == 1

    gradients = post.grid("grad_norm")[1]
    for position in (39, 0, 2):
        page.fill("#step", str(position))
        ((line,),) = plots(page, "#depth-first-panels")
        assert page.text_content("#step-shown") == str(position + 1)
        assert line["x"] == list(range(12))
        np.testing.assert_allclose(line["y"], gradients[position], rtol=0.004)

    for name in ("grad_norm", "stream_rms"):
        page.select_option("#statistic", name)
        ((heat, _),) = plots(page, "#heat")
        np.testing.assert_allclose(heat["z"], np.log10(post.grid(name)[1]).T, atol=0.002)

    apply_filter(page, "no-such-run", "0 of 3 drawn")
    assert plots(page, "#heat") == []


def test_seeds_that_died_stay_in_the_median(tmp_path, show):
    for seed, outcome in enumerate(["learned", "diverged", "diverged"]):
        make_run(tmp_path / str(seed), outcome, seed=seed, steps=500, depth=1, gain=2.0)
    (traces,) = plots(show(report(tmp_path)), "#loss-panels")
    (line,) = named(traces, "median")
    # The survivor ends near 1.2, and the others died near the floor of 3.2.
    assert line["x"][-1] > 490 and line["y"][-1] > 2.9


def test_five_seeds_make_one_band_with_the_spike_and_the_dead_seed_marked(tmp_path, show):
    def spike(metrics, layers):
        metrics[61_803, 0], layers[61_803, 1, 0] = 7.5, 1e4

    def die_at_step_7(metrics, layers):
        metrics[6:], layers[6:] = np.nan, np.nan

    long = {"steps": 100_000, "depth": 2}
    for seed in range(4):
        make_run(tmp_path / str(seed), seed=seed, edit=spike if seed == 2 else None, **long)
    finding = {"kind": "non_finite", "step": 7, "layers": [], "evidence": ""}
    make_run(tmp_path / "4", "diverged", die_at_step_7, {"findings": [finding]}, seed=4, **long)
    page = show(report(tmp_path))

    (traces,) = plots(page, "#loss-panels")
    (band,), (marks,) = named(traces, "band"), named(traces, "failures")
    assert len(named(traces, "median")) == 1
    assert max(band["y"]) == 7.5
    assert 61_804 - 250 <= band["x"][np.argmax(band["y"])] <= 61_804
    assert page.eval_on_selector("#loss-panels .js-plotly-plot", "plot => plot.layout.yaxis.range[1]") > 7.5
    assert marks["x"] == [7]
    assert "non_finite, step 7" in page.text_content("#runs")
    assert "step 61804, layer 1: 1e4" in plots(page, "#heat")[2][0]["text"][1]


def test_a_sweep_has_its_map_its_loss_against_rate_and_depth_and_its_frontier(tmp_path, show):
    for depth in (2, 5):
        for lr in (0.001, 0.01):
            for seed in (0, 1):
                dies = lr == 0.01 and (depth == 5 or seed == 1)
                path = tmp_path / f"{depth}-{lr}-{seed}"
                make_run(path, "diverged" if dies else "learned", depth=depth, lr=lr, seed=seed)
    page = show(report(tmp_path))
    assert page.locator("#map-grid b").all_text_contents() == ["2 of 2", "1 of 2", "2 of 2", "0 of 2"]
    loss = np.mean([Run(tmp_path / f"2-0.001-{seed}").summary["val_loss"] for seed in (0, 1)])
    assert f"loss {loss:.3f}" in page.locator("#map-grid button").first.text_content()
    for key, x in {"lr": [0.001, 0.01], "depth": [2, 5]}.items():
        line = plots(page, f"#against-{key}")[0][0]
        assert (line["x"], line["y"][0]) == (x, pytest.approx(loss))
    assert "learns at 0.001, collapses at 0.01" in page.text_content("#frontier")
    assert {line["x"][-1] for line in plots(page, "#depth-first-panels")[0]} == {1}
    assert "Relative depth" in page.text_content("#depth-first-panels")

    page.select_option("#map-columns", "depth")
    assert page.locator("#map-grid b").all_text_contents() == ["2 of 2", "2 of 2", "1 of 2", "0 of 2"]
    page.locator("#map-grid button").last.click()
    assert page.text_content("#count") == "2 of 8 drawn"


def test_a_run_in_progress_shows_its_early_call_and_how_reliable_that_is(tmp_path, show):
    make_run(tmp_path / "ended", steps=300, seed=1)
    with RunWriter(tmp_path / "live") as live:
        live.begin(settings(steps=300), floor_loss=FLOOR)
        append(live, *history(300, 4, gain=2), stop=80)
        page = show(report(tmp_path))
        call = explain(Run(live.path)).call

    assert sorted(page.locator("#runs .pill").all_text_contents()) == [
        "learned",
        "running: will probably learn",
    ]
    assert f"Early call: 1 unfinished run will probably learn. {call.reliability}" in page.text_content(
        "#sentences"
    )
    assert call.text in page.text_content("#run-list")


def test_odd_folders_are_shown_or_skipped_and_users_text_stays_text(tmp_path, show):
    make_run(
        tmp_path / "a & <i>b", name=HOSTILE, depth=1, gain=3, summary={"source": "probe", "floor_loss": None}
    )
    make_run(tmp_path / "crashed", name="c", summary={"status": "crashed", "error": HOSTILE})
    make_run(tmp_path / "damaged", summary={"findings": "none"})
    make_run(tmp_path / "thousand", name="t", depth=1000, steps=5)
    with (make_run(tmp_path / "torn", name="torn") / "history" / "layers.table").open("ab") as table:
        table.write(b"half a record")
    (tmp_path / "foreign").mkdir()
    (tmp_path / "foreign" / "summary.json").write_text("[1, 2]")
    with RunWriter(tmp_path / "empty") as empty:
        empty.begin({})
    with RunWriter(tmp_path / "live") as live:
        live.begin(settings(name="live"))
        append(live, *history(3, 4))
        page = show(report(tmp_path))

    endings = sorted(page.locator("#runs .pill").all_text_contents())
    assert endings == ["crashed", "interrupted", "learned", "learned", "learned", "running"]
    assert "Skipped folders (2)" in page.text_content("#happened")
    for place in ("#runs", "#sentences", "#map-grid", "#curves .legend", "#heat", "#run-list"):
        assert HOSTILE in page.text_content(place)
    assert max(plot[0]["y"][-1] for plot in plots(page, "#heat")) == 999.5
    apply_filter(page, "hacked", "1 of 6 drawn")
    page.evaluate(
        "Plotly.Fx.hover(document.querySelector('#loss-panels .js-plotly-plot'), [{curveNumber: 1, pointNumber: 3}])"
    )
    assert HOSTILE in page.text_content("#loss-panels .hovertext")
    assert page.evaluate("window.hacked") is None


def test_another_tools_log_that_begins_late_fills_its_plot(tmp_path, show):
    rows = [{"step": step, "loss": 2 + (step == 90_500)} for step in range(90_001, 91_001)]
    (tmp_path / "trainer_state.json").write_text(json.dumps({"log_history": rows}))
    page = show(write_report([tmp_path / "trainer_state.json"], tmp_path / "page.html"))
    assert len(named(plots(page, "#loss-panels")[0], "median")[0]["x"]) > 300
    assert layout(page, "#loss-panels")["xaxis"]["range"][0] > 89_000
    assert "nats" not in page.text_content("#curves") + page.text_content("#happened")
    assert page.is_hidden("#heat") and "Against the floor" not in page.text_content("#runs")
