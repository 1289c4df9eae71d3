"""A recipe follows the size preset, and yields to the methods and the user."""

import pytest

from methods import SHIPPED
from normlab.errors import ConfigError, Refused
from normlab.sweeps.grid import expand
from support import configure


def modern(*settings):
    return configure("recipe=modern", *settings).flat()


def test_stable_is_the_default():
    assert configure("recipe=stable").flat() == configure().flat()


def test_the_command_line_wins_without_a_note():
    config = configure("recipe=modern", "objective=mlm", "optimizer=adamw", "schedule=cosine", "size=small")
    assert (config.objective, config.optimizer.params, config.width, config.notes) == ("mlm", {}, 256, ())
    assert (config.activation, config.lr, modern()["lr"]) == ("swiglu", 4e-3, 2e-2)


def test_a_methods_prescriptions_and_refusals_win():
    ngpt = modern("placement=ngpt")
    assert (ngpt["warmup"], ngpt["attention.qk_norm"], ngpt["parametrization"]) == (0, False, "standard")
    assert (ngpt["optimizer"], modern()["attention.qk_norm"]) == ("muon", True)


def test_a_recipe_never_changes_the_task_for_one_method_alone():
    with pytest.raises(Refused, match="objective=clm"):
        modern("norm=batchnorm")


def test_it_composes_with_every_method():
    for choice in SHIPPED:
        assert modern(*choice.split(), "objective=mlm")["optimizer"] == "muon"
    assert len(expand(["recipe=classic,modern", "optimizer=adamw,sgd,muon"]).configs) == 6


def test_a_users_own_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs" / "recipe").mkdir(parents=True)
    (tmp_path / "configs" / "recipe" / "mine.yaml").write_text("norm: rmsnorm\nprobe:\n  every: 5\nclip: 0")
    (tmp_path / "configs" / "recipe" / "typo.yaml").write_text("clipp: 0")
    config = configure("recipe=mine")
    assert (config.norm.name, config.probe.every, config.clip) == ("rmsnorm", 5, 0)
    assert configure("recipe=mine", "placement=rezero").norm.name == "none"
    with pytest.raises(ConfigError, match="no setting clipp"):
        configure("recipe=typo")
