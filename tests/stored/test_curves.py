"""Short loss curves, stored for each numerics version, to catch a silent change in the numbers.

A run is found again by its settings, so code that moves a curve would hand users another code's result. After
a change that is meant, raise NUMERICS in runs/releases.py. Then store the missing curves:
PYTHONPATH=tests python tests/stored/test_curves.py. That never rewrites a stored one.

The same command pins a new method, before it is released. From then on the tests also ask for its equation in
tests/equations.py, its init, its norms on the stream and its row in docs/methods.md.
"""

import json
import tempfile
from pathlib import Path

import pytest
import torch

from methods import OPTIONS, SHIPPED, VOCAB, small, with_references
from normlab.model.declared import layout_of
from normlab.optim.optimizer import Optimizer
from normlab.runs import Run
from normlab.runs.releases import NUMERICS
from normlab.trainer.launch import launch
from support import QUICK, configure

HERE = Path(__file__).parent
PLACEMENTS = [choice for choice in SHIPPED if choice.startswith("placement=")]
# The changelog's settings for the curves that these had before they got their companions.
AS_IN_0_1 = {
    "placement=ngpt": "placement.logit_scale=1",
    "placement=olmo2": "init_std=0.02 embedding_std=0.02",
}
# Whole runs, under recipe=classic unless they name another, so that the data, the schedules, clipping and the
# probes are covered too.
RUNS = [
    *(choice for choice in SHIPPED if not choice.startswith(("placement=", "norm=batchnorm"))),
    # A bias before BatchNorm has only rounding errors for a gradient. With a tiny eps, Adam would follow them.
    "norm=batchnorm adam_eps=1e-5",
    *OPTIONS,
    *("seed=1", "objective=clm tokenizer=char", "masking=bert data.packed=false positions=learned"),
    *(
        "schedule=wsd dropout=0.1 z_loss=0.01 init=normal",
        "schedule=noam block_lr_scale=0.5 clip=0.1 accumulate=2",
    ),
    *("recipe=stable depth=8", "recipe=stable placement=deep depth=50", "recipe=stable placement=ngpt"),
    *("recipe=llama", "recipe=modern"),
]


def curve(settings):
    # Spelt out, so that a new default for training does not move the curves.
    pinned = "depth=4 heads=2 rope_base=100 lr=1e-2"
    own = AS_IN_0_1.get(settings, "init=xavier embedding_std=1 activation=relu beta2=0.98 weight_decay=0.01")
    model, losses = small(f"{settings} {pinned} {own}").double(), []
    optimizer = Optimizer(layout_of(model), model.config)
    tokens = (torch.arange(32) ** 3 // 5 % VOCAB).view(4, 8)
    for step in range(6):
        model.set_progress(10 * step)
        loss = torch.nn.functional.cross_entropy(model(tokens).mT, tokens.roll(1, 1))
        loss.backward()
        optimizer.gather()
        optimizer.step(model.config.lr)
        optimizer.zero_grad()
        model.project()
        losses.append(round(loss.item(), 6))
    return losses


def whole_run(settings):
    with tempfile.TemporaryDirectory() as out:
        small_run = [*QUICK, "steps=6", "warmup=2", "lr=1e-2", f"data.path={HERE / 'text.txt'}", "threads=1"]
        run = Run(launch(configure("recipe=classic", *small_run, *settings.split(), f"out={out}")).path)
        assert not any("measuring failed" in note for note in run.summary["notes"])
        probed = run.layers.query("step == 1 and layer == 1")[
            ["stream_rms", "attn_entropy", "token_similarity"]
        ]
        numbers = [*run.metrics.loss, run.summary["val_loss"], run.summary["floor_loss"], *probed.iloc[0]]
    return [round(number, 6) for number in numbers]


KINDS = {"placements": (curve, PLACEMENTS), "runs": (whole_run, RUNS)}


def stored(kind):
    path = HERE / "curves" / f"{kind}-{NUMERICS}.json"
    return path, json.loads(path.read_text()) if path.exists() else {}


@pytest.mark.parametrize("settings", with_references(PLACEMENTS))
def test_a_placements_curve_is_the_stored_one(settings):
    # The float32 normals of the init differ in their last bits between processors.
    assert curve(settings) == pytest.approx(stored("placements")[1][settings], abs=1e-4), __doc__


@pytest.mark.parametrize("settings", with_references(RUNS))
def test_a_runs_curve_is_the_stored_one(settings):
    assert whole_run(settings) == pytest.approx(stored("runs")[1][settings], abs=1e-3), __doc__


if __name__ == "__main__":
    for kind, (measure, cases) in KINDS.items():
        path, curves = stored(kind)
        curves |= {settings: measure(settings) for settings in cases if settings not in curves}
        path.write_text("{\n" + ",\n".join(f'  "{key}": {value}' for key, value in curves.items()) + "\n}\n")
