import json
import random
import statistics
import subprocess
from dataclasses import replace

import pytest

import normlab
from normlab import NormlabError, load_runs
from normlab.ablations import agreement, controls, write_up
from normlab.ablations.design import design_of
from normlab.ablations.runner import Runner
from normlab.ablations.trials import config_of
from normlab.ablations.verdict import ablate
from normlab.cli.main import main
from simulated import World

TINY = ["depth=1", "width=16", "heads=1", "seq_len=16", "steps=120", "lr=0.032", "eval.tokens=512"]
ALONE = ["jobs=1", "threads=1", "device=cpu"]


@pytest.mark.parametrize(
    ("change", "on", "complaint"),
    [
        ("placement=pre", "", "changes nothing"),
        ("logger=wandb", "", "changes nothing"),
        ("placement=post,deep", "", "2 values"),
        ("placement=post", "depth=2,4", "2 values"),
        ("lr=0.1", "", "own best rate"),
        ("plcement=post", "", "no setting plcement"),
        ("mask_rate=0.3", "", "masks nothing"),
        ("placement=post", "placement.warmup=5", "no effect"),
        ("tokenizer=bpe", "", "different things"),
        ("recipe=classic", "", "objective=mlm"),
        ("data.path=other.txt", "", "different things"),
        ("placement=post", "experiment=depth", "no effect"),
    ],
)
def test_a_trial_that_could_not_be_fair_is_refused(change, on, complaint):
    with pytest.raises(NormlabError, match=complaint):
        design_of(change.split(), on.split())


def test_a_setting_of_the_new_method_may_follow_on():
    design = design_of(["placement=prores"], ["placement.warmup=5"])
    assert config_of(design.change).placement.params["warmup"] == 5


def test_the_second_init_is_one_that_both_sides_take():
    assert [one.settings for one in design_of(["placement=post"]).inits] == ["init=gpt2"]
    assert [one.settings for one in design_of(["placement=hybridnorm"]).inits] == ["init=xavier"]
    assert design_of(["init=gpt2"]).inits == []


def test_another_optimiser_starts_its_search_at_its_own_scale():
    assert design_of(["optimizer=muon"]).ratio == 5


def test_the_search_at_the_proxy_starts_at_the_baselines_best_rate():
    assert design_of(["placement=post"]).first_rate == 0.006
    assert design_of(["placement=post"], ["optimizer=muon"]).first_rate == pytest.approx(0.03)
    assert design_of(["placement=post"], ["lr=0.001"]).first_rate == 0.001


def test_the_proxy_does_not_read_its_default_text_twice():
    assert Runner(design_of(["placement=post"])).passes < 0.5
    assert Runner(design_of(["placement=post"], ["data=builtin"])).passes > 5


def test_the_controls_match_the_real_models(tmp_path):
    on = [*TINY, *ALONE, "data=builtin", f"out={tmp_path}"]
    design = design_of(["placement=layerscale", "ffn_mult=7", "bias=true"], on)
    train = Runner(design).train
    (small, wide), notes = controls.controls(design, train)
    ours, scaled, widened = controls._starts(train, [design.change, small.baseline, wide.baseline])
    assert notes == [] and 0.7 < scaled.branch_size / ours.branch_size < 1.42
    assert 0 <= widened.parameters - ours.parameters < 3 * 16


def test_the_command_plans_judges_resumes_and_reuses_the_baseline(tmp_path, capsys, monkeypatch):
    # The checks would double the runs, and test_verdict.py has them.
    monkeypatch.setattr("normlab.ablations.design._LENGTHS", {})
    monkeypatch.setattr("normlab.ablations.design._INITS", ())
    draw, text, out = random.Random(0), tmp_path / "words.txt", tmp_path / "runs"
    words = ["".join(draw.choices("abcd", k=length)) for length in (5, 6, 8, 9)]
    text.write_text("\n".join(" ".join(draw.choices(words, k=20)) for _ in range(200)))
    on = ["--on", *TINY, *ALONE, "judge.margin=0.05", f"data.path={text}", f"out={out}", "--format", "json"]

    def answer(*arguments):
        assert main(["ablate", *arguments, *on]) == 0
        return json.loads(capsys.readouterr().out)

    assert answer("steps=40", "--plan")["runs"] == 20 and not out.exists()
    found, runs = answer("steps=40"), load_runs(out)
    rates = {40: found["rates"]["change"], 120: found["rates"]["baseline"]}
    losses = {
        (run.config["steps"], run.config["seed"]): run.summary["val_loss"]
        for run in runs
        if run.config["lr"] == rates[run.config["steps"]]
    }
    differences = [losses[40, seed] - losses[120, seed] for seed in range(2, 2 + found["seeds"])]
    assert found["difference"] == pytest.approx(statistics.mean(differences))
    assert (
        found["verdict"] == "worse" and 0 < found["interval"][0] < found["difference"] < found["interval"][1]
    )
    assert "has not been measured" in found["agreement"]
    again = normlab.ablate(steps=40, on=on[1:-3], out=out)
    assert again.to_dict() == found and len(load_runs(out)) == len(runs)
    assert (again.verdict, again.to_pandas()["difference"][0]) == ("worse", found["difference"])
    assert "steps=40: worse" in again._repr_html_() and again.plot().rows
    capsys.readouterr()
    baseline, change, *_ = answer("placement=deep", "--plan")["stages"]
    assert (baseline["finished"], change["finished"]) == (baseline["runs"], 0)


def test_the_plan_prices_each_side_by_its_own_step(tmp_path, monkeypatch):
    seconds = {"pre": 0.5, "mhc": 2.0}
    monkeypatch.setattr("normlab.ablations.cost.fastest_step", lambda config: seconds[config.placement.name])
    plan = normlab.ablate(placement="mhc", on=[*TINY, "data=builtin"], out=tmp_path, plan=True).to_dict()
    # A run of 120 steps takes 1 minute or 4.
    assert [stage["core_minutes"] for stage in plan["stages"]] == [6, 24, 20, 5, 20, 25]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    design = replace(design_of(["placement=post"]), typed=("name=<b>$a_b$&50%",))
    folder = tmp_path_factory.mktemp("page")
    write_up.write(ablate(design, World(lambda settings: 0.1 * ("placement" in settings))), folder)
    return folder


def test_the_users_words_stay_text_on_the_page(written):
    page = (written / "index.html").read_text()
    assert "<b>" not in page and "name=&lt;b&gt;$a_b$&amp;50%: worse" in page


def test_the_table_compiles(written, latex):
    (written / "paper.tex").write_text(r"\documentclass{article}\begin{document}\input{table}\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=written, check=True, capture_output=True)
    text = subprocess.run(["pdftotext", "paper.pdf", "-"], cwd=written, capture_output=True, text=True).stdout
    assert "(steps=4000)" in text and "worse" in text


def test_agreement_is_quoted_only_for_the_set_up_that_was_measured(monkeypatch):
    held_out = {"right": 7, "guessed": 8, "decided": 10, "correlation": 0.25, "verdicts": {"better": [3, 4]}}
    both = {"right": 12, "decided": 20, "verdicts": {"better": [5, 9]}}
    proxy = {"settings": ["size=proxy", "recipe=llama"], "held_out": held_out, "all": both}
    monkeypatch.setattr(agreement, "measured", lambda: proxy)
    quoted = agreement.quote(design_of(["placement=post"], ["data=builtin", "seed=3"]).baseline, "better")
    for part in ("right sign for 7", "gets 8", "12 of 20", "5 of 9 (3 of 4 held out)", "0.25"):
        assert part in quoted
    assert "not been measured" in agreement.quote(
        design_of(["placement=post"], ["depth=6"]).baseline, "better"
    )
