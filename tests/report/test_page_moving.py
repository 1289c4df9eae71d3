"""Sending a view, moving about in it, and reading it while it changes: trained runs in a real browser."""

import json
import shutil
from dataclasses import replace

import pytest

from normlab.ablations import write_up
from normlab.ablations.design import design_of
from normlab.ablations.verdict import ablate
from normlab.report import write_report
from normlab.report.dashboard import Dashboard, Watcher
from normlab.runs import RunWriter
from pages import apply_filter, go, is_on_screen, report, texts, top_of
from simulated import World
from synthetic import append, history, make_run, settings

PHONE = {"viewport": {"width": 390, "height": 800}}


@pytest.mark.parametrize("opened", ["#run-list > details:last-child > summary", "#table-rates"])
def test_the_address_opens_at_what_the_sender_had_opened(real, show, opened):
    go(real, filter="depth=2 lr=0.01" if "run" in opened else "post depth=6 seed=0")
    real.click(opened)
    real.wait_for_function("() => location.hash.includes('open=')")
    copy = show(real.url, viewport={"width": 1280, "height": 400})
    assert is_on_screen(copy, opened) and is_on_screen(copy, f"{opened} + div :is(p, th)")


def test_back_undoes_a_filter_a_tick_and_a_click_on_the_map(real):
    go(real, filter="pre lr=0.1")
    apply_filter(real, "post depth=6", "4 of 19 drawn")
    # Both filters leave four runs.
    real.wait_for_function("() => location.hash.includes('post')")
    real.locator("#runs tbody input").first.uncheck()
    real.locator("#map-grid button").first.click()
    assert real.text_content("#count") == "1 of 19 drawn"
    for count, text in [(3, "post depth=6"), (4, "post depth=6"), (4, "pre lr=0.1")]:
        real.go_back()
        real.wait_for_function(
            "([count, text]) => document.querySelector('#count').value === count && filter.value === text",
            arg=[f"{count} of 19 drawn", text],
        )
        assert real.locator("#runs tbody input:checked").count() == count


@pytest.mark.parametrize("section", ["frontier", "against"])
def test_a_half_typed_filter_leaves_the_reader_where_they_are(real, section):
    go(real, section, filter="post")
    top = top_of(real, f"#{section}")
    for text, count in {"post placement=p": 0, "placement=post": 8}.items():
        apply_filter(real, text, f"{count} of 19 drawn")
        assert top_of(real, f"#{section}") == pytest.approx(top, abs=1)


def test_a_sort_can_be_cleared(real):
    go(real, filter="post depth=6")
    order = texts(real, "#runs tbody tr")
    for undo in (["#sort-seed"] * 2, ["#clear-sort"]):
        real.click("#sort-seed")
        assert texts(real, "#runs tbody tr") != order
        for control in undo:
            real.click(control)
        assert texts(real, "#runs tbody tr") == order and "sort" not in real.evaluate("location.hash")


def test_copied_turns_back_into_copy(real):
    go(real, filter="diverged")
    real.click("#runs button:text('explain')")
    button = real.locator("#run-list .command button").last
    button.evaluate("""button => {
        window.said = [];
        new MutationObserver(() => said.push(button.textContent)).observe(button, {childList: true});
    }""")
    button.click()
    real.wait_for_function("() => said.join() === 'Copied,Copy'")


def test_a_phone_opens_on_the_answer_and_shows_findings_and_whole_axis_titles(trained, show):
    page = show(f"{(trained / 'report.html').as_uri()}#happened?filter=post+depth%3D2", **PHONE)
    assert is_on_screen(page, "#answers")
    (answer,) = texts(page, "#answers li")
    assert answer.startswith("Post-LN, depth=2, lr=0.01 against Pre-LN.")
    assert answer.endswith("An interval needs 3 more seeds for each.")
    page.locator("#runs .chip").first.evaluate("chip => scrollBy(0, chip.getBoundingClientRect().top - 300)")
    assert is_on_screen(page, "#runs .chip")
    assert page.eval_on_selector("#runs-box", "box => box.scrollWidth <= box.clientWidth")

    longest = page.eval_on_selector_all(
        "#other-curve option[value^=layers]",
        "all => all.toSorted((a, b) => b.text.length - a.text.length)[0].value",
    )
    page.select_option("#other-curve", longest)
    plot, title = (page.locator(f"#other-panels {part}").first.bounding_box() for part in ("svg", ".ytitle"))
    assert plot["y"] <= title["y"] and title["y"] + title["height"] <= plot["y"] + plot["height"]
    assert plot["x"] <= title["x"] and page.locator("#other-panels .ytitle .line").count() > 1


def test_a_real_difference_and_an_open_one_are_told_apart_on_the_first_screen(tmp_path, show):
    for seed, luck in enumerate([0.3, -0.3, 0.1]):
        for placement, gain in {"pre": 2 + seed / 100, "post": 1, "deep": 1.9 + luck}.items():
            make_run(tmp_path / f"{placement}{seed}", gain=gain, placement=placement, seed=seed, depth=1)
    page = show(report(tmp_path))
    deep, post = texts(page, "#answers li")
    assert "Not shown: cannot be told apart." in deep and "3 more seeds for each" in deep
    assert "Yes: worse." in post and "more seeds" not in post
    page.click("#all-differences")
    assert is_on_screen(page, "#rows-differences")


def test_updates_keep_what_is_open_what_is_selected_and_the_slider(trained, tmp_path, show):
    def update(runs, steps):
        for path in paths[runs]:
            shutil.copytree(path, tmp_path / path.name)
        append(live, *record, start=steps[0], stop=steps[1])
        Dashboard([tmp_path]).write(tmp_path / "report.html", Watcher(0.2, patience=1e6))

    paths, record = sorted(trained.glob("*-d2-lr0.01-s[01]-*"), reverse=True), history(300, 2)
    with RunWriter(tmp_path / "live") as live:
        live.begin(settings(steps=300, depth=2))
        update(slice(1), (0, 50))
        page = show(f"{(tmp_path / 'report.html').as_uri()}#depth")
        assert "runs that have yet to reach step 120" in page.text_content("#depth")
        explanation = page.locator("#run-list > details:has(.pill.learned)").get_attribute("id")
        page.eval_on_selector(f"#{explanation} p", "text => getSelection().selectAllChildren(text)")
        selected = page.evaluate("getSelection().toString()")

        update(slice(1, 4), (50, 200))
        page.wait_for_selector("#count:text-is('5 runs')")
        assert page.get_attribute(f"#{explanation}", "open") is not None
        assert page.evaluate("getSelection().toString()") == selected != ""
        assert page.text_content("#step-shown") == "120" and "ended" not in page.text_content("#depth")
        page.click("#newest-step")
        assert page.text_content("#step-shown") == "200"
        update(slice(0), (200, 210))
        page.wait_for_selector("#step-shown:text-is('210')")


def test_an_ablations_verdict_leads_the_page_of_its_runs_and_names_no_folder(tmp_path, show):
    design = replace(design_of(["placement=post"]), typed=("name=<b>", "norm.table=/home/jane/table.txt"))
    found = ablate(design, World(lambda settings: 0.1 * ("placement" in settings)))
    for name, text in {"ablate-1": json.dumps(write_up.as_json(found)), "ablate-2": "[]"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "verdict.json").write_text(text)
    run = make_run(tmp_path / "run", depth=1)
    page = show(report(tmp_path))
    said = page.text_content("#answers")
    assert "name=<b> norm.table=folder-" in said and "table.txt: worse." in said and "jane" not in said
    assert write_up.sentences(found)[1] in said and is_on_screen(page, "#answers")
    assert texts(page, "#answers td:last-child") == [check.standing for check in found.checks] != []
    assert len(Dashboard([tmp_path]).skipped) == 1 and not Dashboard([run]).skipped


def test_logs_are_not_asked_for_more_seeds(tmp_path, show):
    for name, end in {"a": 2, "b": 3}.items():
        rows = "".join(f"{step},{end + 50 / step}\n" for step in range(10, 400, 10))
        (tmp_path / f"{name}.csv").write_text("step,loss\n" + rows)
    page = show(write_report(sorted(tmp_path.iterdir()), tmp_path / "page.html"))
    said = page.text_content("#answers")
    assert "Not shown: higher loss. Its loss differs by +1.000." in said and "more seed" not in said
