"""Whole runs, through the command's entry point."""

import json

import numpy as np
import pytest
import torch

import normlab
from normlab.cli.main import main
from normlab.config import search_path
from normlab.config.keys import recorded_by
from normlab.runs.columns import LAYERS, METRICS
from normlab.trainer.launch import launch
from normlab.trainer.step import Stepper
from support import QUICK, configure


def train(out, *overrides):
    return normlab.Run(launch(configure(*QUICK, f"out={out}", *overrides)).path)


def test_a_run_is_shown_recorded_and_found_again(tmp_path, capsys):
    out = tmp_path / "my [bold]数据"
    arguments = ["train", *QUICK, "optimizer=adamw", "norm=RMSNorm", "warmup=4", f"out={out}"]
    assert main(arguments) == 0
    shown, [run] = capsys.readouterr().out, normlab.load_runs(out)
    assert all(
        text in shown for text in ("step 20/20", "tokens/s", "Outcome: undecided", "by layer", str(run.path))
    )
    assert (run.config["norm"], run.config["depth"]) == ("rmsnorm", 2)
    assert run.summary.items() >= {"format": 1, "status": "finished", "steps_done": 20}.items()
    assert run.summary["val_loss"] == run.metrics.val_loss.iloc[-1]
    assert run.metrics.step.tolist() == list(range(1, 21))
    assert run.metrics.lr[:4].tolist() == pytest.approx(run.config["lr"] * np.arange(1, 5) / 4)
    assert set(run.metrics) == {"step", *METRICS} - {
        "spike_skipped",
        "zclip_factor",
        "qk_clipped_heads",
        "exact_attention",
    }
    absent = {"stream_norm_update", "qk_clip_logit", "cross_attn_grad_norm", "unchanged_share"}
    assert set(run.layers) == {"step", "layer", *LAYERS} - absent

    assert main([*arguments, "logger=tensorboard", "threads=1", "checkpoint.every=7"]) == 0
    assert "fresh=true" in capsys.readouterr().out
    assert list(run.path.rglob("events.out.tfevents.*"))
    assert main([*arguments, "fresh=true"]) == 0
    [again], [old] = normlab.load_runs(out), normlab.load_runs(out / ".replaced")
    assert again.path == run.path and again.layers.equals(old.layers)


def test_the_validation_loss_is_that_of_the_saved_model(tmp_path):
    from normlab.data import Batches, load_corpus

    run, config = train(tmp_path, "dropout=0.1"), configure(*QUICK)
    batches = Batches(load_corpus(config), config).validation()
    inputs, targets = (
        torch.from_numpy(np.concatenate([getattr(b, n) for b in batches])) for n in ("inputs", "targets")
    )
    loss = torch.nn.functional.cross_entropy(normlab.load_model(run.path)(inputs).transpose(1, 2), targets)
    assert run.summary["val_loss"] == pytest.approx(loss.item(), rel=1e-5)


@pytest.mark.parametrize("method", ["norm=layernorm", "norm=batchnorm", "norm=prepbn", "placement=ngpt"])
def test_probes_and_evaluations_never_change_the_weights(tmp_path, method):
    runs = [train(tmp_path, method, "dropout=0.1", *o) for o in (["probe.every=0"], ["eval.every=3"])]
    plain, probed = (normlab.load_model(run.path).state_dict() for run in runs)
    torch.testing.assert_close(probed, plain, atol=0, rtol=0)
    assert runs[0].layers.empty and not runs[1].layers.empty


def test_a_nan_ends_the_run_at_its_step_with_its_history(tmp_path, monkeypatch, capsys):
    step_as_usual = Stepper.__call__

    def poisoned(self, step, batch):
        if step == 7:
            self.model.blocks[1].ffn.down.weight.data[0, 0] = torch.nan
        return step_as_usual(self, step, batch)

    monkeypatch.setattr(Stepper, "__call__", poisoned)
    assert main(["train", *QUICK, "checkpoint.every=5", f"out={tmp_path}"]) == 0
    assert "non_finite from step 7" in capsys.readouterr().out
    [run] = normlab.load_runs(tmp_path)
    summary = json.loads((run.path / "summary.json").read_text(), parse_constant=pytest.fail)
    assert (summary["outcome"], summary["steps_done"], summary["val_loss"]) == ("diverged", 7, None)
    assert run.metrics.loss.isna().tolist() == [False] * 6 + [True]
    assert list(run.checkpoints) == [5]


def test_a_deep_stack_without_norms_diverges(tmp_path):
    run = train(tmp_path, "recipe=classic", "norm=none", "depth=24", "clip=0", "lr=0.1")
    assert run.summary["outcome"] == "diverged"
    assert {"exploding", "non_finite"} & {finding["kind"] for finding in run.summary["findings"]}


# A valid other value for each setting that is not a group, with what it needs to have an effect.
OTHER_VALUES = {
    **{
        "depth": 3,
        "width": 24,
        "heads": 4,
        "ffn_mult": 2,
        "dropout": 0.2,
        "activation": "gelu",
        "bias": False,
        "head_bias": False,
    },
    **{"positions": "learned", "rope_base": 500, "init": "normal", "init_std": 0.1, "embedding_std": 0.5},
    **{"objective": "clm", "masking": "bert", "mask_rate": 0.5, "seq_len": 8, "batch_size": 2, "steps": 4},
    **{"seed": 1, "lr": 0.1, "warmup": 2, "clip": 1e-9, "weight_decay": 9, "block_lr_scale": 3, "beta1": 0.1},
    **{"beta2": 0.1, "adam_eps": 1.0, "z_loss": 0.1, "precision": "bf16"},
}
TESTED_ELSEWHERE = {
    "compile",
    "accumulate",
    "recompute",
    "stop_dead",
    "size",
    "data",
    "tokenizer",
    "independent_decay",
    "spike_guard",
    "statistic",
    "model",
}


def test_every_setting_changes_the_run(tmp_path):
    settings = {key for key in recorded_by(configure().flat()) if "." not in key} - TESTED_ELSEWHERE
    methods = {
        "norm": "rmsnorm",
        "placement": "post",
        "shortcut": "none",
        "attention": "realformer",
        "ffn": "moe",
    }
    changes = OTHER_VALUES | methods | {"schedule": "constant", "optimizer": "lion", "recipe": "modern"}
    changes |= {"parametrization": "mup", "qk_clip": 0.5, "logit_soft_cap": 1, "tie_embeddings": "true"}
    changes |= {f"{role}_lr_scale": 5 for role in ("embedding", "head", "norm")}
    changes |= {"skip_batches": [2]}
    assert settings == set(changes)

    def loss(*overrides):
        return train(tmp_path, "steps=3", "probe.every=0", *overrides).summary["val_loss"]

    for key, value in changes.items():
        needs = ["init=normal"] * (key == "init_std")
        assert loss(*needs, f"{key}={value}") != loss(*needs), key


@pytest.mark.parametrize("schedule", sorted(search_path.options("schedule")))
def test_every_schedule_trains(tmp_path, schedule):
    rates = train(tmp_path, f"schedule={schedule}", "steps=10", "probe.every=0").metrics.lr
    assert rates.min() > 0 and rates.max() == pytest.approx(configure().lr)


@pytest.mark.parametrize("settings", ["recipe=modern", "placement=deep", "placement=sandwich optimizer=muon"])
def test_the_record_is_the_same_with_kernels_and_two_threads_as_without(settings, tmp_path, c_compiler):
    shape = [*QUICK, *settings.split(), "width=32", "steps=6", "warmup=2", "lr=2e-3"]
    plain, fast, again = (
        normlab.Run(launch(configure(*shape, *how, f"out={tmp_path / str(index)}")).path)
        for index, how in enumerate([["kernels=false", "threads=1"], ["threads=2"], ["threads=2"]])
    )
    assert [run.summary["environment"]["kernels"] for run in (plain, fast)] == [False, True]
    assert fast.summary["environment"]["threads"] == 2 and fast.summary["cpu_s"] > 0
    for table in ("metrics", "layers"):
        ours, theirs, repeated = (getattr(run, table) for run in (fast, plain, again))
        np.testing.assert_allclose(ours[theirs.columns], theirs, rtol=2e-3, atol=1e-5)
        assert ours.equals(repeated)
