"""What a user's own placement may ask for, and what it is told when it forgets something."""

import pytest
import torch

import normlab
from methods import batch, small
from normlab.errors import ConfigError
from normlab.model.declared import layout_of
from normlab.model.placements.pre import Pre, PreConnection


def test_an_init_gain_of_zero_starts_a_matrix_at_zero(monkeypatch):
    monkeypatch.setattr(Pre, "init_gain", lambda self, role: float(role != "ffn_out"))
    assert [role for role, matrix in small().blocks[0].matrices() if not matrix.any()] == ["ffn_out"]


def decayed(model):
    return {p for p, role in layout_of(model).roles.items() if role.decays}


@pytest.mark.parametrize("name", ["shortcut", "shortcut.linear", "shortcut.linear.weight"])
def test_no_decay_takes_a_module_or_a_matrix_inside_one(name, monkeypatch):
    model = small("shortcut=projection depth=1")
    before = decayed(model)
    monkeypatch.setattr(PreConnection, "no_decay", (name,))
    links = model.blocks[0].attn_link, model.blocks[0].ffn_link
    assert before - decayed(model) == {link.shortcut.linear.weight for link in links}


@pytest.mark.parametrize("names", [("mix",), "shortcut"])
def test_no_decay_refuses_what_names_nothing(names, monkeypatch):
    monkeypatch.setattr(PreConnection, "no_decay", names)
    with pytest.raises(ConfigError, match=r"PreConnection\.no_decay"):
        decayed(small())


@pytest.mark.parametrize(
    ("own", "base", "name"),
    [(Pre, normlab.Placement, "connection"), (PreConnection, normlab.Connection, "write")],
)
def test_a_missing_mandatory_method_is_named(own, base, name, monkeypatch):
    monkeypatch.setattr(own, name, getattr(base, name))
    with pytest.raises(ConfigError, match=f"{own.__name__} must define {name}"), torch.no_grad():
        small()(*batch())


def test_streams_on_another_axis_than_the_first_are_refused(monkeypatch):
    monkeypatch.setattr(Pre, "enter", lambda self, embedded: torch.stack([embedded, embedded], dim=2))
    with pytest.raises(ConfigError, match=r"\(3, 7, 2, 16\).*\[S, B, T, D\]"):
        small().embed(*batch())
