"""A folder with the example's own model and a few published designs, and a plain loop to hold the trainer to."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from normlab.model import factory
from normlab.model.init import derived_seed
from normlab.optim.schedules import learning_rate
from stepping import length, set_up
from support import ROOT

ADAMW = ["optimizer=adamw", "parametrization=standard", "weight_decay=0.5", "clip=0.5", "adam_eps=1e-5"]
# What a config.json leaves out is the family's default, which for Llama is the 7B model.
DESIGNS = {
    "llama": {"num_key_value_heads": 16},
    "gpt2": {},
    "bert": {},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "output_router_logits": True},
    **{family: {} for family in ("gemma2", "mistral", "roberta", "gpt_neox", "t5", "albert")},
}


def fill(folder):
    shutil.copytree(ROOT / "examples" / "own_model", folder, dirs_exist_ok=True)
    for family, keys in DESIGNS.items():
        (folder / family).mkdir()
        (folder / family / "config.json").write_text(json.dumps({"model_type": family, **keys}))


def named(model):
    return ["model=mine"] if model == "mine" else ["model=hf", f"model.id={model}", "width=32"]


def own(name, target, **keys):
    Path(f"configs/model/{name}.yaml").write_text(json.dumps({"_target_": target, **keys}))
    return f"model={name}"


def loss_of(model, batch):
    """With the balance loss, if transformers adds one. Returns the objective's loss too."""
    tokens, targets = torch.from_numpy(batch.inputs), torch.from_numpy(batch.targets)
    if not hasattr(model, "config"):
        loss = F.cross_entropy(model(tokens).flatten(0, 1), targets.flatten())
        return loss, loss
    output = model(tokens, attention_mask=None if batch.real is None else torch.from_numpy(batch.real))
    loss = F.cross_entropy(output.logits.flatten(0, 1), targets.flatten())
    return loss, loss + (model.config.router_aux_loss_coef * output.aux_loss if "aux_loss" in output else 0)


def assert_equal_to_a_plain_loop(*settings):
    """Returns the largest difference of the weights after twenty steps."""
    stepper, batches = set_up(*ADAMW, *settings)
    config, model = stepper.config, factory.new_model(stepper.config, 259)
    names = {module: name for name, module in stepper.model.named_modules()}
    layers = [model.get_submodule(names[block.module]) for block in stepper.layout.blocks]
    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) is decays], "weight_decay": 0.5 * decays}
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, betas=(config.beta1, config.beta2), eps=config.adam_eps)
    for step in range(1, 21):
        measured = stepper(step, batches.train(step))
        optimizer.zero_grad()
        torch.manual_seed(derived_seed(config.seed, "dropout", step, 0))
        loss, minimised = loss_of(model, batches.train(step))
        minimised.backward()
        assert measured.metrics["loss"].item() == pytest.approx(loss.item(), rel=1e-5)
        by_layer = [length(layer.parameters()) for layer in layers]
        assert measured.layers["grad_norm"].tolist() == pytest.approx(by_layer, rel=1e-4)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(config, step)
        optimizer.step()
    ours, theirs = stepper.model.state_dict(), model.state_dict()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)
    assert not stepper.recorder.sink.notes.failed
    return max(float((ours[name] - theirs[name]).abs().max()) for name in ours)
