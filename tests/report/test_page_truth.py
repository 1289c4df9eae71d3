"""The page shows what happened: trained runs of every ending, read from a browser and held against their record."""

import json

import numpy as np
import pytest

from normlab import load_runs
from normlab.comparisons import compare
from normlab.report import write_report
from pages import go, layout, named, picture_words, plots, texts


@pytest.fixture(scope="module")
def runs(trained):
    return load_runs(trained)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Its loss blows up at step 25 and stays finite. Its gradient has a spike just before the end."""
    folder, random = tmp_path_factory.mktemp("logs") / "hot", np.random.default_rng(0)
    losses = [1.4] * 4 + [3.3, 24, 37, 20, 12] + [7.5] * 51
    norms = [*random.uniform(0.2, 0.3, 57), 88, 12, 0.44]
    rows = [
        {"step": 5 * (at + 1), "loss": loss + random.normal(0, 0.01), "grad_norm": norm}
        for at, (loss, norm) in enumerate(zip(losses, norms, strict=True))
    ]
    folder.mkdir()
    (folder / "trainer_state.json").write_text(json.dumps({"log_history": rows}))
    return folder


def tick_labels(page, host, axis):
    return page.locator(f"{host} .js-plotly-plot").first.locator(f".{axis}tick text").all_text_contents()


def test_a_gradient_of_zero_is_drawn_as_zero_and_one_that_is_not_finite_as_such(real, runs):
    (run,) = [run for run in runs if run.summary["outcome"] == "diverged"]
    found = {one["kind"]: one["step"] for one in run.summary["findings"]}
    steps, gradients = run.grid("grad_norm")
    assert not gradients[steps == found["vanishing"]].any()

    go(real, filter="diverged")
    real.click("#runs .chip:has-text('vanishing')")
    assert texts(real, "#depth-first-panels figcaption")[0].endswith(f"step {found['vanishing']}")
    line, zeros = plots(real, "#depth-first-panels")[0]
    assert (line["y"], zeros["x"], zeros["text"]) == ([None, None], [0, 1], ["0", "0"])
    assert "exactly 0" in real.text_content("#depth .legend")
    heat = plots(real, "#heat")[0]
    is_zero = np.array(named(heat, "zero")[0]["z"]) == 1
    assert is_zero.tolist() == (gradients.T == 0).tolist() and set(np.array(heat[0]["z"])[is_zero]) == {None}

    real.click("#runs .chip:has-text('non_finite')")
    assert texts(real, "#depth-first-panels figcaption")[0].endswith(f"step {found['non_finite']}")
    assert named(plots(real, "#depth-first-panels")[0], "not finite")

    go(real, filter="diverged", beside="layers:grad_norm", layer="max")
    (zeros,) = named(plots(real, "#other-panels")[0], "zero")
    assert zeros["x"] == steps[(gradients == 0).all(axis=1)].tolist()


def test_a_log_is_marked_where_it_blew_up_named_by_its_name_and_hovered_as_measured(
    log, runs, tmp_path, show
):
    beside = [run.path for run in runs if "-d2-lr0.01-s0" in run.name]
    page = show(write_report([log, *beside], tmp_path / "page.html"))
    assert "=-" not in page.inner_text("main") and "hot" in page.text_content("#curves .legend")
    assert "hot" not in page.text_content("#depth .legend")
    assert "not on record for 1 of the 3 runs" in page.text_content("#depth-first-panels")

    go(page, filter="hot")
    (mark,) = named(plots(page, "#loss-panels")[0], "failures")
    assert (mark["x"], mark["y"], mark["yaxis"]) == ([25], [pytest.approx(3.3, abs=0.05)], "y")
    (line,) = named(plots(page, "#other-panels")[0], "median")
    assert line["y"][-1] == pytest.approx(0.44, rel=1e-3) and line["text"][-1] == "step 300: 0.44"
    assert line["text"][-3].startswith("step 290: 88<br>smoothed: ")


def test_a_filter_on_the_rate_gives_the_loss_at_that_rate(real, runs):
    go(real, filter="lr=0.1")
    assert real.text_content("#against-depth h3") == "Validation loss against depth (layers): lr=0.1"
    post, _ = named(plots(real, "#against-depth")[0], "loss")
    losses = [run.summary["val_loss"] for run in runs if run.name.startswith("post") and "lr0.1-" in run.name]
    assert post["y"] == pytest.approx(np.reshape(losses, (2, 2)).mean(axis=1))

    go(real, filter="lr=0.1", rate="best")
    _, pre = named(plots(real, "#against-depth")[0], "loss")
    best = [one.judged.loss.mean for one in compare(runs).rates if one.settings["placement"] == "pre"]
    assert pre["y"] == pytest.approx(best) and "that you left out" in real.text_content("#against-depth")


@pytest.mark.parametrize("text", ["depth=2", "depth=6", "learned"])
def test_the_best_of_some_runs_keeps_its_caveat(real, text):
    go(real, filter=text)
    best = texts(real, "#sentences li")[1]
    assert "placement=pre" in best and "Its seeds also chose its rate" in best and "±" not in best


def test_a_filter_hides_cells_and_seeds_but_changes_no_number(real):
    def cells():
        return real.eval_on_selector_all(
            "#map-grid button", "all => all.map(one => [one.id, one.textContent])"
        )

    go(real, rows="placement", columns="depth")
    before = cells()
    assert any("1 diverged" in text for _, text in before)
    go(real, filter="-diverged", rows="placement", columns="depth")
    assert cells() == before and "also count 1 run that you left out" in real.text_content("#map")

    go(real, filter="pre depth=2 lr=0.01")
    (line,) = named(plots(real, "#loss-panels")[0], "median")
    assert line["meta"].endswith("(4 seeds)")
    go(real, filter="pre depth=2 lr=0.01 learned")
    assert [line["meta"][-6:] for line in named(plots(real, "#loss-panels")[0], "median")] == [
        "seed=0",
        "seed=1",
    ]


def test_summary_table_and_frontier_give_one_account_of_a_run(real):
    go(real, filter="post depth=6 lr=0.01")
    assert texts(real, "#runs .pill") == ["undecided: collapsed", "stalled"]
    assert layout(real, "#frontier")["yaxis2"]["ticktext"] == [
        "no rate learned; collapses at 0.01 in an undecided run",
        "no rate learned; collapses at 0.01",
    ]
    said = real.text_content("#happened")
    assert "undecided: training has collapsed" in said and "too short to count as stalled" not in said


# Filters with the same runs follow each other, since the page then has nothing to draw.
@pytest.mark.parametrize(
    ("filters", "keeps"),
    [
        (["depth 6", "depth:6", "depth : 6", "6", "not depth 2"], lambda run: run.config["depth"] == 6),
        (["placement Post-LN lr 1e-2"], lambda run: run.name.startswith("post") and "lr0.01" in run.name),
        (["failed"], lambda run: run.summary["outcome"] in ("stalled", "diverged") or "-s2-" in run.name),
        (["not stalled", "-stalled"], lambda run: run.summary["outcome"] != "stalled"),
        (["unfinished"], lambda run: run.summary["status"] == "interrupted"),
    ],
)
def test_a_filter_is_read_as_people_write_it(real, runs, filters, keeps):
    for text in filters:
        go(real, filter=text)
        shown = [path.partition("/")[2] for path in texts(real, "#run-list .path")]
        assert sorted(shown) == [run.name for run in runs if keeps(run)] != [], text
        assert real.text_content("#filter-messages") == ""


def test_a_word_that_finds_nothing_gets_a_hint_and_only_a_whole_hash_finds_its_run(real, runs):
    go(real, filter="broken")
    assert "stalled" in real.text_content("#filter-messages") and "placement=" in real.text_content(
        "#filter-messages"
    )
    for text, count in {runs[0].name[-4:]: 0, runs[0].name[-8:]: 1}.items():
        go(real, filter=text)
        assert real.text_content("#count") == f"{count} of 19 drawn"


@pytest.mark.parametrize("decades", ["-1.7_-1.1", "-2.02_-1.98", "-9_-1"])
def test_a_zoomed_axis_has_several_labels_and_none_twice(real, decades):
    zoom = {"zoom.depth.depth-first-panels.lr=0.01": f"-0.2_3.2_{decades}"}
    go(real, filter="depth=6 lr=0.01", **zoom)
    assert tick_labels(real, "#depth-first-panels", "x") == ["0", "1", "2", "3"]
    labels = [float(label) for label in tick_labels(real, "#depth-first-panels", "y")]
    low, high = (10 ** float(end) for end in decades.split("_"))
    assert len(set(labels)) == len(labels) >= 3 and low <= min(labels) and max(labels) <= high


def test_legends_marks_and_notes_are_those_of_what_is_drawn_also_in_a_saved_picture(real):
    go(real, filter="pre lr!=0.1", beside="layers:stream_rms", layer=4, split="(one panel)")
    (traces,) = plots(real, "#other-panels")
    assert len(named(traces, "median")) == 2 and not named(traces, "failures")
    words = picture_words(real, "#other-panels")
    assert "not on record for 5 of the 7 runs" in words
    assert not any(word in words for word in ("diverged", "crashed", "depth=2"))
    assert "The axis is cut; values reach" in picture_words(real, "#loss-panels")
    marks = {
        trace["yaxis"]: trace["hovertext"] for trace in named(plots(real, "#loss-panels")[0], "failures")
    }
    assert "crashed" in marks["y"][0] and "diverged" in marks["y2"][0]
