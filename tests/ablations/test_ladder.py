"""The ladder of results/agreement, with losses from a formula in place of training."""

import importlib
import json
import math
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from normlab.ablations import agreement
from normlab.ablations.design import PROXY
from support import ROOT

sys.path.insert(0, str(ROOT / "scripts" / "agreement"))
ladder, publish, climb = map(importlib.import_module, ["ladder", "publish", "climb"])
del sys.path[0]


def trainer(faithful, trained):
    """The rungs in `faithful` give the published differences. The others give their opposites."""

    def train(trial):
        trained.append(trial)
        rungs = [name for name in ladder.RUNGS if trial.side[: len(s := ladder.side_of(name, ()))] == s]
        rung = max(rungs, key=lambda name: len(ladder.RUNGS[name]))
        change = list(trial.side[len(ladder.side_of(rung, ())) :])
        pairs = ladder.CHOOSING + ladder.SCORING
        effect = sum(p.published * ((p.new == change) - (p.old == change)) for p in pairs if change)
        loss = 1.6 + effect * (1 if rung in faithful else -1) + 0.01 * math.log(trial.rate / 0.024) ** 2
        seconds = 400 if rung == "steps-5000" else 60
        return {"loss": str(loss), "outcome": "learned", "parameters": "200000", "cpu_s": str(seconds)}

    return train


def climbed(path, faithful, pairs=None):
    trained = []
    list(islice(ladder.Ladder(path, trainer(faithful, trained)).climb(), pairs))
    return trained


def test_the_ladder_goes_on_from_its_table_and_scores_only_a_proxy_that_it_has_chosen(tmp_path):
    table, quoted = tmp_path / "runs.csv", tmp_path / "agreement.json"
    first = climbed(table, ["deep", "steps-5000"], len(ladder.PLAN["candidates"]) * len(ladder.CHOOSING))
    held_out = {setting for pair in ladder.SCORING for setting in [*pair.new, *pair.old]}
    assert not held_out & {trial.side[-1] for trial in first}
    assert ladder.Ladder(table).proxy() == "deep"
    assert publish.quoted(ladder.Ladder(table), "deep") is None

    assert not set(first) & set(climbed(table, ["deep", "steps-5000"]))
    publish.publish(ladder.Ladder(table), tmp_path, quoted)
    both, proxy = (json.loads(quoted.read_text())["proxy"][pairs] for pairs in ("all", "held_out"))
    assert (both["right"], both["guessed"], both["placements"]) == (20, 14, 17)
    assert (proxy["right"], proxy["guessed"], proxy["correlation"]) == (10, 8, pytest.approx(1))
    assert proxy["verdicts"] == {"better": [8, 9], "worse": [2, 3]}
    assert "| 0 of 10 | 8 | -1.00 | Admin, ResiDual, " in (tmp_path / "README.md").read_text()


def test_a_rung_that_misses_a_firm_pair_is_not_chosen_whatever_its_merit(tmp_path):
    missed = {"steps-200": ["post"], "deep": ["rezero", "layerscale", "ngpt"]}
    honest, contrary = trainer(missed, []), trainer([], [])

    def train(trial):
        wrong = [(*ladder.side_of(rung, ()), f"placement={name}") for rung in missed for name in missed[rung]]
        return (contrary if trial.side in wrong else honest)(trial)

    runs = ladder.Ladder(tmp_path / "runs.csv", train)
    short, deep = (publish.scores(runs, rung, ladder.CHOOSING).merit for rung in missed)
    assert short > deep and runs.proxy() == "deep"


def test_climbers_that_share_a_table_train_each_run_once(tmp_path):
    def climb_on(table):
        def train(trial):
            time.sleep(0.01)
            return formula(trial)

        formula = trainer(["deep"], trained := [])
        list(islice(ladder.Ladder(table, train).climb(), 12))
        return trained

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(climb_on, [tmp_path / "shared.csv"] * 2)
    assert first and second and not set(first) & set(second)
    assert len(ladder.Ladder(tmp_path / "shared.csv").rows) == len(first) + len(second)


def test_an_incomplete_rung_has_no_score(tmp_path):
    runs = ladder.Ladder(tmp_path / "runs.csv", trainer([], []))
    runs.measure("steps-50", ladder.CHOOSING[0])
    page = publish.page(ladder.Ladder(tmp_path / "runs.csv"), None, False)
    assert "| steps-50 | - | - | incomplete: 1 of 10 pairs |" in page and "| deep | - | - | not run |" in page


def test_the_published_page_and_the_proxy_follow_from_the_published_runs():
    runs = ladder.Ladder(ladder.RESULTS / "runs.csv")
    proxy = runs.proxy()
    page = publish.page(runs, proxy, (ladder.RESULTS / "agreement.png").exists())
    assert page == (ladder.RESULTS / "README.md").read_text(encoding="utf-8")
    assert agreement.measured() == json.loads(json.dumps(publish.quoted(runs, proxy)))
    assert agreement.same_set_up(PROXY, ladder.RUNGS[proxy])


def test_runs_on_another_text_or_under_other_defaults_are_not_mixed_in(tmp_path):
    trial = ladder.Trial(ladder.side_of("steps-50", ()), 0.012, 0)
    row = {"rung": "steps-50", "side": "baseline", "lr": "0.012", "seed": "0", "data_hash": "other"}
    runs = ladder.Ladder(tmp_path / "runs.csv")
    for settings, complaint in ((ladder.fingerprint(trial.config()), "not the text"), ("0", "has changed")):
        runs.rows = {0: row | {"settings": settings}}
        with pytest.raises(SystemExit, match=complaint):
            climb.check_unchanged(runs, "data=builtin")
