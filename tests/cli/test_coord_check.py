"""The coordinate check: its slopes on known powers, and its verdicts on real models."""

import numpy as np
import pandas as pd
import pytest

from normlab.cli.main import main
from normlab.comparisons.coord_check import series_of
from normlab.runs.columns import COORDINATES
from normlab.sweeps.coord_check import at_one_rate
from normlab.sweeps.grid import expand
from normlab.trainer.coordinates import measure
from support import configure


def frame_of(powers, sizes=(32, 64, 256)):
    rows = [
        {"step": step, "width": size}
        | {name: step * seed * size**power for name, power in zip(COORDINATES, powers, strict=True)}
        for step in range(3)
        for size in sizes
        for seed in (1, 2)
    ]
    return pd.DataFrame(rows)


@pytest.mark.parametrize(
    ("powers", "verdict"),
    [
        ((0, 0.1, -0.5, -0.2), "flat"),
        ((0.3, 1, 0, 0.5), "not flat: stream_change grows with width"),
        ((0, 0, 0.5, 0), "not flat: logits grows with width"),
        ((0, -0.5, 0, 0), "not flat: stream_change shrinks with width"),
    ],
)
def test_slopes_and_verdict(powers, verdict):
    [series] = series_of(frame_of(powers), ["width"])
    assert list(series.slopes.values()) == pytest.approx(powers, abs=1e-9)
    assert series.verdict == verdict


def test_a_seed_that_broke_leaves_no_slope():
    frame = frame_of((0, 0, 0, 0))
    frame.loc[len(frame) - 1, "stream"] = np.nan
    assert series_of(frame, ["width"])[0].verdict.startswith("no slope")


def verdict(settings, axis, sizes):
    small = [
        "steps=5",
        "warmup=0",
        "schedule=constant",
        "probe.every=0",
        "batch_size=4",
        "seq_len=16",
        "depth=2",
    ]
    rows = [
        {axis: size} | row
        for size in sizes
        for row in measure(configure(*small, *settings.split(), f"{axis}={size}"), 1, print)
    ]
    return series_of(pd.DataFrame(rows), [axis])[0].verdict


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize(
    ("parametrization", "axis", "sizes"),
    [("mup", "width", (32, 256)), ("completep", "depth", (2, 32)), ("depth_mup", "depth", (2, 32))],
)
def test_flat_under_each_parametrisation_and_not_in_the_standard_model(
    parametrization, axis, sizes, optimizer
):
    assert verdict(f"optimizer={optimizer} parametrization={parametrization}", axis, sizes) == "flat"
    assert "grows" in verdict(f"optimizer={optimizer}", axis, sizes)


@pytest.mark.parametrize("optimizer", ["sgd", "adafactor", "lion"])
@pytest.mark.parametrize(("axis", "sizes"), [("width", (32, 128)), ("depth", (2, 16))])
def test_the_derived_rules_are_flat_too(axis, sizes, optimizer):
    # The gradient's norm falls with the width, so clipping would shorten SGD's steps only in the narrow model.
    assert verdict(f"width=32 clip=0 optimizer={optimizer} parametrization=completep", axis, sizes) == "flat"


def test_the_command_prints_a_table_and_draws(tmp_path, capsys):
    grid = ["parametrization=completep", "placement=pre,post", "depth=1,2", "width=16", "seed=0", "steps=2"]
    assert main(["coord-check", *grid, "jobs=1", "device=cpu", "-o", str(tmp_path / "check")]) == 0
    printed = capsys.readouterr()
    assert "verdict" in printed.out and "passes through norms" in printed.err
    rows = pd.read_csv(tmp_path / "check.csv")
    assert rows[["step", "depth"]].to_numpy().tolist() == [
        [step, depth] for step in range(3) for depth in (1, 2)
    ]
    assert (rows.query("step == 0").stream_change == 0).all() and (
        tmp_path / "check.png"
    ).stat().st_size > 10_000


@pytest.mark.parametrize(
    ("setting", "cause"), [("out=x", "keeps no run"), ("width=32", "several widths or depths")]
)
def test_refusals(setting, cause, capsys):
    assert main(["coord-check", setting]) == 2
    assert cause in capsys.readouterr().err


def test_every_width_has_the_default_rate_of_the_narrowest():
    configs = expand(["optimizer=adamw,muon", "width=1024,256"]).configs
    assert [config.lr for config in configs] == [5e-4, 1e-3, 2.5e-3, 5e-3]
    assert [config.lr for config in at_one_rate(configs)] == [1e-3, 1e-3, 5e-3, 5e-3]


@pytest.mark.parametrize("command", [["scan"], ["coord-check", "steps=1", "seed=0", "jobs=1"]])
def test_the_table_says_where_a_recipe_alters_the_method(command, tmp_path, capsys):
    assert main([*command, "recipe=modern", "depth=1,2", "width=16", "-o", str(tmp_path)]) == 0
    assert "scaled branches, QK-norm" in capsys.readouterr().out
