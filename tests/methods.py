"""Every shipped method as overrides, and small models to try them on."""

import json
from functools import cache

import pytest
import torch

from normlab.config import search_path
from normlab.model.encoder import Encoder
from support import ROOT, configure

VOCAB = 11
SMALL = ["recipe=classic", "depth=3", "width=16", "ffn_mult=2", "seq_len=8"]
DEFAULTS = {"norm=layernorm", "shortcut=identity", "attention=standard", "ffn=dense"}
# From the folders, so that a new YAML is covered without a new test. placement=pre stands for the defaults.
SHIPPED = [
    choice
    for group in ("norm", "placement", "shortcut", "attention", "ffn")
    for path in sorted((search_path.CONFIGS / group).glob("*.yaml"))
    if (choice := f"{group}={path.stem}") not in DEFAULTS
]
# Methods whose curves are stored must also have their equation, their stated init and their row in the manual.
PINNED = {
    settings.split()[0]
    for path in (ROOT / "tests" / "stored" / "curves").glob("*.json")
    for settings in json.loads(path.read_text())
}
OPTIONS = [
    *("attention.gate=true", "attention.value_residual=true", "attention.soft_cap=2", "attention.kv_heads=1"),
    *("logit_soft_cap=2", "tie_embeddings=true", "activation=relu2"),
]
ALL_OPTIONS = " ".join(OPTIONS)
VARIANTS = [
    "attention.qk_norm=true",
    "attention.fused=false",
    "attention=realformer placement=post",
    "attention=realformer attention.mode=mean placement=post",
    "norm=prepbn norm.init=llama",
    "placement=hyper placement.dynamic=false",
    "placement=sandwich placement.embedding_norm=true",
    "shortcut=gated shortcut.exclusive=false",
    "placement=attnres placement.groups=2",
    "placement=hybridnorm placement.first_pre=true",
    "placement=prores placement.base=post placement.warmup=40",
    "ffn=moe ffn.scores=sigmoid ffn.renormalise=true ffn.scale=2.5 ffn.shared=1 ffn.balance=bias",
    ALL_OPTIONS,
]


def with_references(cases):
    """For a test against values written out for each method. A new YAML has none yet, and is skipped."""
    skip = pytest.mark.skip(reason="A new method: tests/stored/test_curves.py says how to pin it.")
    return [pytest.param(case, marks=[skip] * (case in SHIPPED and case not in PINNED)) for case in cases]


_configure = cache(configure)


def small(settings="", *more):
    return Encoder(_configure(*SMALL, *settings.split(), *more), VOCAB)


def scrambled(model, seed=0):
    """In float64, with every parameter moved: gains of 1 and gates of 0 would hide a wrong formula."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in model.double().parameters():
            parameter.add_(0.2 * torch.randn(parameter.shape, generator=generator, dtype=torch.float64))
    return model


def batch(padded=False, seed=0):
    tokens = torch.randint(VOCAB, (3, 7), generator=torch.Generator().manual_seed(seed))
    return tokens, torch.arange(7) < torch.tensor([[7], [4], [2]]) if padded else None
