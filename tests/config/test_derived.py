"""Settings follow the model's size, and a method or an init brings its paper's companions."""

import random

import pytest

from normlab.errors import ConfigError
from support import configure

FOLLOWING = ("heads", "rope_base", "mask_rate", "eval.tokens")


def values(settings, *keys):
    flat = configure(*settings.split()).flat()
    return tuple(flat[key] for key in keys)


@pytest.mark.parametrize("recipe", ["stable", "modern objective=mlm"])
def test_a_large_model_has_none_of_the_toys_values(recipe):
    assert values(f"recipe={recipe}", *FOLLOWING) == (2, 10, 0.25, 16384)
    assert values(f"recipe={recipe} width=768 seq_len=1024", *FOLLOWING) == (12, 10_000, 0.15, 256 * 1024)


def test_classic_follows_nothing_but_keeps_a_presets_values():
    assert values("recipe=classic width=768 seq_len=1024", *FOLLOWING, "lr") == (2, 10, 0.25, 16384, 1e-3)
    assert values("recipe=classic size=base", *FOLLOWING) == (8, 10_000, 0.15, 16384)
    assert values("recipe=classic init=normal", "init_std") == (0.02,)


def test_a_given_value_is_used_as_it_is():
    assert values("width=768 seq_len=1024 heads=4 rope_base=10 lr=3e-4", "heads", "rope_base", "lr") == (
        4,
        10,
        3e-4,
    )
    assert values("size=small width=768 heads=auto lr=auto", "heads", "lr") == values(
        "width=768", "heads", "lr"
    )


def test_the_width_changes_nothing_of_the_task():
    task = ("mask_rate", "eval.tokens", "rope_base")
    assert values("width=32", *task) == values("width=2048", *task)


def test_every_width_that_two_heads_allow_still_composes():
    for width in random.Random(0).sample(range(4, 4096, 4), 60):
        heads, groups = values(f"width={width} norm=groupnorm", "heads", "norm.groups")
        assert heads == groups and width % (2 * heads) == 0 and (heads == 2 or width // heads >= 64)


def test_the_papers_values_come_out_at_the_papers_widths():
    assert values("recipe=llama width=768", "init_std", "embedding_std") == (0.02, 0.02)
    assert values("recipe=llama width=768", "lr")[0] == pytest.approx(6e-4, rel=0.05)
    assert values("placement=olmo2 width=4096", "init_std", "embedding_std") == (0.02, 0.02)


@pytest.mark.parametrize(
    "settings", ["recipe=llama", "init=gpt2", "placement=olmo2", "placement=olmo2 recipe=classic"]
)
def test_a_narrow_matrix_has_the_gain_of_the_papers(settings):
    std, embedding_std = values(f"{settings} width=32", "init_std", "embedding_std")
    assert std == embedding_std and std * 32**0.5 == pytest.approx(0.02 * 768**0.5, rel=0.02)


def test_mup_is_not_scaled_twice():
    keys = ("lr", "init_std")
    assert values("parametrization=mup init=normal width=1024", *keys) == values("init=normal", *keys)


def test_a_setting_without_effect_tells_no_widths_apart():
    assert values("width=32", "init_std") == values("width=128", "init_std")


@pytest.mark.parametrize("recipe", ["stable", "classic", "llama"])
def test_companions_beat_the_recipe_and_yield_to_the_user(recipe):
    assert values(f"recipe={recipe} init=t_fixup", "norm", "warmup") == ("none", 0)
    assert values(f"recipe={recipe} independent_decay=true", "weight_decay") == (1e-4,)
    config = configure(f"recipe={recipe}", "init=t_fixup", "norm=layernorm")
    assert config.norm.name == "layernorm" and "init=t_fixup prescribes" in config.notes[0]


def test_a_placement_comes_before_an_init():
    assert values("placement=keel init=t_fixup", "norm", "warmup") == ("rmsnorm", 0)


@pytest.mark.parametrize("setting", ["width=0", "width=wide", "seq_len=-3", "width=1e400", "width=null"])
def test_a_bad_size_is_the_only_complaint(setting):
    with pytest.raises(ConfigError, match=f"^{setting.partition('=')[0]}=[^\n]*$"):
        configure(setting)


def test_a_recipes_parameters_stay_with_its_own_methods(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs" / "optimizer").mkdir(parents=True)
    (tmp_path / "configs" / "optimizer" / "mine.yaml").write_text(
        "_target_: torch.optim.RMSprop\nmomentum: 0.5"
    )
    assert values("optimizer=mine", "optimizer.momentum", "parametrization") == (0.5, "stream_rates")
    assert values("optimizer=muon", "optimizer.momentum") == (0.9,)
