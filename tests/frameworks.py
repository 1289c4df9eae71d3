"""A small GPT-2 trained by the Hugging Face Trainer and by Lightning. As a script, one of two ranks."""

import json
import os
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader

CLIP = 0.02


def gpt2(lora=False, dropout=0.1):
    import transformers

    torch.manual_seed(0)
    sizes = {"n_embd": 16, "n_layer": 3, "n_head": 2, "n_positions": 8, "bos_token_id": 0, "eos_token_id": 0}
    drop = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=23, use_cache=False, **sizes, **drop)
    )
    if lora:
        import peft

        settings = peft.LoraConfig(task_type="CAUSAL_LM", r=2, target_modules=["c_attn"], fan_in_fan_out=True)
        return peft.get_peft_model(model, settings)
    return model


def rows(count):
    """With unequal numbers of targets, so that a mean of micro-batch means is not the step's loss."""
    tokens = torch.randint(23, (count, 8), generator=torch.Generator().manual_seed(count))
    return [
        {"input_ids": row, "labels": row.where(torch.arange(8) < 3 + at % 6, -100)}
        for at, row in enumerate(tokens)
    ]


def layer_norms(model):
    """In float64."""
    blocks = [module for module in model.modules() if type(module).__name__.endswith("GPT2Block")]
    gradients = [
        [p.grad.double().flatten() for p in block.parameters() if p.grad is not None] for block in blocks
    ]
    return [torch.cat(parts).norm().item() for parts in gradients]


def run_trainer(folder, callbacks, model=None, resume=None, scaler=None, fails_at=None, **settings):
    """The model, and what the Trainer itself saw at each step."""
    import transformers

    layers = []

    class Trainer(transformers.Trainer):
        def training_step(self, model, *args, **kwargs):
            if self.state.global_step == fails_at:
                raise ValueError("out of tea")
            return super().training_step(model, *args, **kwargs)

        def _clip_grad_norm(self, model):
            layers.append([norm / (scaler.get_scale() if scaler else 1) for norm in layer_norms(model)])
            return super()._clip_grad_norm(model)

    defaults = {"max_steps": 6, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 4}
    defaults |= {"max_grad_norm": CLIP, "learning_rate": 1e-2, "logging_steps": 1, "save_strategy": "no"}
    defaults |= {
        "eval_strategy": "steps",
        "eval_steps": 3,
        "use_cpu": True,
        "report_to": [],
        "disable_tqdm": True,
    }
    arguments = transformers.TrainingArguments(str(folder), **defaults | settings)
    trainer = Trainer(
        model or gpt2(), arguments, train_dataset=rows(36), eval_dataset=rows(4), callbacks=callbacks
    )
    trainer.remove_callback(transformers.PrinterCallback)
    if scaler:
        # Accelerate makes no scaler for a CPU, so it is handed one.
        accelerator = trainer.accelerator
        accelerator.scaler, accelerator.native_amp = scaler, True
        accelerator.state._mixed_precision = "fp16"
    trainer.train(resume_from_checkpoint=resume)
    assert "training_step" not in vars(trainer)
    history = trainer.state.log_history
    seen = {name: [row[name] for row in history if name in row] for name in ("loss", "grad_norm")}
    seen["lr"] = [row["learning_rate"] for row in history if "loss" in row]
    seen["val_loss"] = [row["eval_loss"] for row in history if "eval_loss" in row]
    return trainer.model, seen | {"layers": layers}


def run_lightning(
    folder, callbacks, model=None, resume=None, fails_at=None, package="lightning.pytorch", **settings
):
    """The model, and what Lightning itself saw at each step."""
    lightning = __import__(package, fromlist=["Trainer"])
    seen, losses = {name: [] for name in ("loss", "grad_norm", "lr", "val_loss", "layers")}, []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = model or gpt2(dropout=0.0)

        def training_step(self, batch):
            if self.global_step == fails_at:
                raise ValueError("out of tea")
            loss = self.net(**batch).loss
            losses.append(self.all_gather(loss.detach()).mean().item())
            return loss

        def validation_step(self, batch):
            self.log("val/loss", self.net(**batch).loss, batch_size=2)

        def on_validation_end(self):
            if not self.trainer.sanity_checking:
                seen["val_loss"].append(self.trainer.callback_metrics["val/loss"].item())

        def configure_optimizers(self):
            return torch.optim.AdamW([p for p in self.parameters() if p.requires_grad], lr=1e-2)

        def configure_gradient_clipping(self, optimizer, *_, **__):
            seen["layers"].append(layer_norms(self))
            seen["grad_norm"].append(torch.nn.utils.clip_grad_norm_(self.parameters(), CLIP).item())
            seen["loss"].append(sum(losses) / len(losses))
            seen["lr"].append(optimizer.param_groups[0]["lr"])
            losses.clear()

    defaults = {"max_epochs": 2, "accumulate_grad_batches": 4, "accelerator": "cpu", "logger": False}
    defaults |= dict.fromkeys(["enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    module, trainer = (
        Module(),
        lightning.Trainer(default_root_dir=folder, callbacks=callbacks, **defaults | settings),
    )
    # An epoch ends with a step of fewer micro-batches.
    trainer.fit(
        module, DataLoader(rows(20), batch_size=2), DataLoader(rows(4), batch_size=2), ckpt_path=resume
    )
    return module.net, seen


def run_own_loop(out, shard=None, steps=5):
    """Each rank takes its share of the same eight rows."""
    import normlab

    model, rank, world = gpt2(dropout=0.0), 0, 1
    if shard:
        rank, world = torch.distributed.get_rank(), torch.distributed.get_world_size()
        shard(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, eps=1e-5)
    with normlab.Probe(model, out, optimizer=optimizer) as probe:
        for step in range(steps):
            tokens = torch.randint(23, (8, 8), generator=torch.Generator().manual_seed(step)).chunk(world)[
                rank
            ]
            total = 0
            for part in tokens.chunk(2):
                loss = model(part, labels=part).loss / 2
                loss.backward()
                total += loss.detach()
            probe.step(total)
            torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
            optimizer.step()
            optimizer.zero_grad()
            with torch.no_grad():
                probe.log(val_loss=model(tokens, labels=tokens).loss)


def _two_ranks(folder):
    from torch.distributed.fsdp import fully_shard

    from normlab.integrations import lightning, transformers

    def shard(model):
        for part in (*model.transformer.h, model):
            fully_shard(part)

    def record(name, run, callbacks, **settings):
        model, seen = run(folder / "output", callbacks, **settings)
        seen["weights"] = torch.cat([p.flatten() for p in model.parameters()]).tolist()
        if os.environ["RANK"] == "0":
            (folder / f"{name}.json").write_text(json.dumps(seen))

    record("trainer", run_trainer, [transformers.ProbeCallback(folder / "trainer")], ddp_backend="gloo")
    record("trainer-plain", run_trainer, [], ddp_backend="gloo")
    alone = [transformers.ProbeCallback(folder / "alone", name="alone")] if os.environ["RANK"] == "0" else []
    record("alone", run_trainer, alone, model=gpt2(lora=True), ddp_backend="gloo")
    run_own_loop(folder / "fsdp", shard)
    record(
        "lightning", run_lightning, [lightning.ProbeCallback(folder / "lightning")], strategy="ddp", devices=2
    )
    record("lightning-plain", run_lightning, [], strategy="ddp", devices=2)


if __name__ == "__main__":
    _two_ranks(Path(sys.argv[1]))
