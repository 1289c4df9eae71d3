"""The callbacks, against what the Hugging Face Trainer and Lightning themselves see."""

import gc
import json
import os
import subprocess
import sys

import lightning
import numpy as np
import pytest
import torch
import transformers
from accelerate.state import AcceleratorState
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision

import normlab
from frameworks import CLIP, gpt2, layer_norms, rows, run_lightning, run_own_loop, run_trainer
from normlab.integrations.lightning import ProbeCallback as LightningCallback
from normlab.integrations.transformers import ProbeCallback as TrainerCallback
from own_loops import hooks
from processes import free_port
from support import ROOT, child_env

pytestmark = pytest.mark.filterwarnings(
    "ignore:::lightning",
    "ignore:::pytorch_lightning",
    "ignore:::torch",
    "ignore:`gradient_checkpointing_enable",
)
FRAMEWORKS = {"trainer": (run_trainer, TrainerCallback), "lightning": (run_lightning, LightningCallback)}


def only_run(folder):
    (run,) = normlab.load_runs(folder)
    return run


def assert_as_seen(run, seen):
    assert run.summary["status"] == "finished"
    assert run.metrics.step.tolist() == list(range(1, len(seen["loss"]) + 1))
    assert min(seen["grad_norm"]) > CLIP
    for column in ("loss", "grad_norm", "lr", "val_loss"):
        np.testing.assert_allclose(run.series(column)[1], seen[column], rtol=1e-5, err_msg=column)
    np.testing.assert_allclose(run.grid("grad_norm")[1], seen["layers"], rtol=1e-5)
    assert run.summary["val_loss"] == pytest.approx(seen["val_loss"][-1])


def prepared(framework, case):
    model = gpt2(lora=case == "lora")
    if case == "recompute":
        model.gradient_checkpointing_enable({"use_reentrant": framework == "lightning"})
    if case == "bf16":
        return {"model": model} | ({"bf16": True} if framework == "trainer" else {"precision": "bf16-mixed"})
    if case == "fp16":
        scaler = torch.amp.GradScaler("cpu", 2.0**10, growth_interval=2)
        plugin = {"plugins": MixedPrecision("16-mixed", "cpu", scaler)}
        return {"model": model} | ({"scaler": scaler} if framework == "trainer" else plugin)
    return {"model": model}


@pytest.fixture(autouse=True)
def fresh_accelerate():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize("case", ["plain", "bf16", "fp16", "recompute", "lora"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_each_step_is_the_frameworks_own_and_the_weights_are_untouched(framework, case, tmp_path):
    train, callback = FRAMEWORKS[framework]
    model, seen = train(tmp_path, [callback(out=tmp_path / "runs")], **prepared(framework, case))
    run = only_run(tmp_path / "runs")
    assert_as_seen(run, seen)
    assert run.grid("update_ratio")[0].tolist() == [1, 5]
    assert (run.grid("update_ratio")[1] > 0).all()
    assert (run.grid("stream_grad_norm")[1] < 10).all()
    assert run.summary["notes"] == []
    AcceleratorState._reset_state(reset_partial_state=True)
    plain, _ = train(tmp_path, [], **prepared(framework, case))
    assert all(map(torch.equal, model.parameters(), plain.parameters()))
    assert len(hooks(model)) == len(hooks(plain))


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_resume_goes_on_in_the_same_record_and_keeps_what_it_replaces(framework, tmp_path):
    train, callback = FRAMEWORKS[framework]

    def attempt(out, **settings):
        if framework == "trainer":
            return train(tmp_path, [callback(out)], save_strategy="steps", save_steps=3, **settings)
        saving = ModelCheckpoint(
            tmp_path / out.name, "checkpoint-{step}", auto_insert_metric_name=False, save_top_k=-1
        )
        return train(tmp_path, [callback(out), saving], enable_checkpointing=True, **settings)

    attempt(tmp_path / "whole")
    with pytest.raises(ValueError, match="out of tea"):
        attempt(tmp_path / "broken", fails_at=5)
    crashed = only_run(tmp_path / "broken")
    assert (crashed.summary["status"], crashed.last_step) == ("crashed", 5)
    checkpoint = tmp_path / ("checkpoint-3" if framework == "trainer" else "broken/checkpoint-3.ckpt")
    attempt(tmp_path / "broken", resume=str(checkpoint))
    attempt(tmp_path / "elsewhere", resume=str(checkpoint))
    whole, resumed = only_run(tmp_path / "whole"), only_run(tmp_path / "broken")
    assert resumed.path == crashed.path
    for run in (resumed, only_run(tmp_path / "elsewhere")):
        np.testing.assert_allclose(run.metrics, whole.metrics, rtol=1e-6)
        np.testing.assert_allclose(run.layers, whole.layers, rtol=1e-6)
    assert only_run(tmp_path / "broken" / ".replaced").last_step == 5


def test_a_nan_that_the_trainer_hides_is_recorded(tmp_path):
    model = gpt2()

    class Poison(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 3:
                model.transformer.h[1].mlp.c_fc.weight.data[0, 0] = np.nan

    _, seen = run_trainer(tmp_path, [TrainerCallback(tmp_path / "runs"), Poison()], model)
    summary = only_run(tmp_path / "runs").summary
    assert np.isfinite(seen["loss"]).all()
    assert (summary["outcome"], summary["findings"][0]["step"], summary["findings"][0]["layers"]) == (
        "diverged",
        4,
        [1],
    )


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_stop_raises_before_the_update_and_saves_each_micro_batch(framework, tmp_path):
    train, callback = FRAMEWORKS[framework]
    model = gpt2()
    model.transformer.h[1].mlp.c_fc.bias.data[0] = np.inf
    with pytest.raises(normlab.NormlabError, match=r"step 1: .*transformer.h.1.mlp.c_fc"):
        train(tmp_path, [callback(tmp_path / "runs", stop=True)], model)
    run = only_run(tmp_path / "runs")
    assert run.summary["status"] == "stopped" and model.lm_head.weight.isfinite().all()
    assert len(torch.load(run.path / "evidence.pt", weights_only=True)["calls"]) > 1


def test_a_trainer_that_is_interrupted_between_steps_leaves_its_record_and_no_hooks(tmp_path):
    class Interrupt(transformers.TrainerCallback):
        def on_evaluate(self, *_, **__):
            raise KeyboardInterrupt

    model = gpt2()
    try:
        run_trainer(tmp_path, [TrainerCallback(tmp_path / "runs"), Interrupt()], model)
    except KeyboardInterrupt:
        assert hooks(model)
    gc.collect()
    run = only_run(tmp_path / "runs")
    assert (run.summary["status"], run.last_step, hooks(model)) == ("interrupted", 3, [])


def test_lightning_under_its_older_name(tmp_path):
    callback = normlab.integrations.lightning.ProbeCallback(tmp_path)
    _, seen = run_lightning(tmp_path, [callback], package="pytorch_lightning", gradient_clip_val=CLIP)
    assert_as_seen(run := only_run(tmp_path), seen)
    assert (run.path, run.config["clip"]) == (callback.path, CLIP)


@pytest.mark.parametrize("kind", ["manual", "lbfgs"])
def test_lightning_with_two_manual_optimisers_or_repeated_closures(kind, tmp_path):
    losses, layers = {}, {}

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.automatic_optimization = gpt2(dropout=0.0), kind != "manual"

        def training_step(self, batch, index):
            loss = self.net(**batch).loss
            losses.setdefault(index, loss.item())
            self.index = index
            if kind == "manual":
                self.manual_backward(loss)
                torch.nn.utils.clip_grad_norm_(self.parameters(), CLIP)
                for optimizer in self.optimizers():
                    optimizer.step()
                self.zero_grad()
            return loss

        def on_after_backward(self):
            layers.setdefault(self.index, layer_norms(self))

        def configure_optimizers(self):
            if kind == "lbfgs":
                return torch.optim.LBFGS(self.parameters(), lr=0.1, max_iter=3)
            matrices, others = ([p for p in self.parameters() if p.ndim == dims] for dims in (2, 1))
            return torch.optim.Muon(matrices), torch.optim.AdamW(others)

    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    trainer = lightning.Trainer(
        max_epochs=1, accelerator="cpu", callbacks=[LightningCallback(tmp_path)], **quiet
    )
    trainer.fit(Module(), torch.utils.data.DataLoader(rows(6), batch_size=2))
    run = only_run(tmp_path)
    np.testing.assert_allclose(run.metrics.loss, list(losses.values()), rtol=1e-6)
    np.testing.assert_allclose(run.grid("grad_norm")[1], list(layers.values()), rtol=1e-5)


@pytest.mark.slow
def test_two_ranks_under_ddp_and_fsdp2(tmp_path):
    env = child_env(PYTHONPATH=os.pathsep.join([str(ROOT / "src"), str(ROOT / "tests")]))
    place = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *place]
    subprocess.run([*launch, ROOT / "tests" / "frameworks.py", tmp_path], env=env, check=True, timeout=400)

    def seen(name):
        return json.loads((tmp_path / f"{name}.json").read_text())

    for framework in FRAMEWORKS:
        assert_as_seen(only_run(tmp_path / framework), seen(framework))
        assert seen(framework)["weights"] == seen(f"{framework}-plain")["weights"]
    alone = only_run(tmp_path / "alone")
    assert "rank 0's own" in alone.summary["notes"][0]
    np.testing.assert_allclose(alone.metrics.grad_norm, seen("alone")["grad_norm"], rtol=1e-5)

    run_own_loop(tmp_path / "single")
    sharded, single = only_run(tmp_path / "fsdp"), only_run(tmp_path / "single")
    # No rank holds a whole matrix.
    columns = [column for column in single.layer_columns if not column.endswith("spectral_norm")]
    assert (sharded.config, sharded.layer_columns) == (single.config, columns)
    for column in ("loss", "grad_norm", "outer_grad_norm"):
        np.testing.assert_allclose(sharded.metrics[column], single.metrics[column], rtol=1e-5)
    # The other columns are taken of the first rows of rank 0's first micro-batch.
    for column in single.layer_columns:
        if column.endswith(("grad_norm", "eps", "weight_norm", "update_ratio", "stream_rms")):
            np.testing.assert_allclose(
                sharded.layers[column], single.layers[column], rtol=1e-4, err_msg=column
            )
