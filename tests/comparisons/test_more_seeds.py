import csv
import itertools
import shlex

import pytest

from histories import write_cell
from normlab import load_runs
from normlab.cli.main import main
from normlab.comparisons import compare
from normlab.comparisons.more_seeds import seed_advice
from normlab.report.tables import to_csv
from support import QUICK


def write(folder, **losses):
    return [
        write_cell(folder, loss, placement=placement, seed=seed)
        for placement in losses
        for seed, loss in enumerate(losses[placement])
    ]


def test_only_unsettled_differences_get_seeds_and_one_command_trains_both_sides(tmp_path):
    runs = write(tmp_path, pre=[2, 2.1, 2.2], post=[2, 2.2, 2.4], deep=[3, 3.11, 3.2], keel=[2.3, 2.1, 1.93])
    _, (command,) = seed_advice(compare(runs))
    assert shlex.split(command)[2:] == ["-m", "placement=pre,keel,post", f"out={tmp_path}", "seed=3,4,5"]


def test_no_number_of_seeds_is_promised_to_settle_a_difference(tmp_path):
    comparison = compare(write(tmp_path, pre=[2, 2.1], post=[2.00515, 2.10685]))
    assert f"{comparison.differences[0].delta:+.3f}" == "+0.006 ± 0.011"
    (sentence,), _ = seed_advice(comparison)
    assert "settle" not in sentence and not any(map(str.isdigit, sentence))
    assert {row["more_seeds"] for row in csv.DictReader(to_csv(comparison).splitlines())} == {""}


@pytest.mark.parametrize("seeds", [1, 2])
def test_the_seeds_promised_for_an_interval_give_one_after_a_sweep_of_rates(tmp_path, seeds):
    def train(placement, lr, seed):
        loss = 2.5 + lr + (placement == "post") * (0.1 + seed / 1000)
        write_cell(tmp_path, loss, placement=placement, lr=lr, seed=seed)

    for cell in itertools.product(("pre", "post"), (0.01, 0.1), range(seeds)):
        train(*cell)
    (sentence,), (command,) = seed_advice(compare(load_runs(tmp_path)))
    assert "3 new ones at the best rate give an interval" in sentence
    asked = {key: values.split(",") for key, values in (one.split("=") for one in shlex.split(command)[3:])}
    for cell in itertools.product(asked["placement"], map(float, asked["lr"]), map(int, asked["seed"])):
        train(*cell)
    (found,) = compare(load_runs(tmp_path)).differences
    assert (list(found.group.losses), found.verdict) == ([seeds, seeds + 1, seeds + 2], "worse")


@pytest.mark.slow
def test_the_printed_command_adds_the_seeds_to_the_same_groups(tmp_path, capsys):
    out = tmp_path / "it's runs, v2"
    sweep = [
        "-m",
        "placement=pre,post",
        "jobs=1",
        "threads=1",
        *QUICK,
        "steps=3",
        f"out={tmp_path / 'first'}",
    ]
    assert main(["train", *sweep]) == 0
    (tmp_path / "first").rename(out)
    capsys.readouterr()
    assert main(["compare", str(out)]) == 0
    *_, sentence, command = capsys.readouterr().out.splitlines()
    assert sentence.startswith("One seed gives no interval")
    assert main([*shlex.split(command)[1:], "jobs=1"]) == 0
    assert [one.loss.n for one in compare(load_runs(out)).groups] == [3, 3]
