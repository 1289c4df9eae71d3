"""The YAMLs of examples/optimizers, against the libraries' classes in a plain loop."""

import numpy as np
import pytest
import torch

import normlab
from normlab.cli.main import main
from normlab.data import Batches, load_corpus
from normlab.errors import Refused
from normlab.model.declared import layout_of
from normlab.optim.optimizer import Optimizer
from normlab.optim.schedules import learning_rate
from stepping import plain_loss
from support import QUICK, ROOT, configure

pytestmark = pytest.mark.peers
SETTINGS = [*QUICK, "lr=0.01", "weight_decay=0.3", "clip=0", "warmup=4", "recipe=classic", "device=cpu"]
NAMES = ["soap", "normuon", "schedule_free"]


@pytest.fixture(autouse=True)
def in_the_example(monkeypatch):
    monkeypatch.chdir(ROOT / "examples" / "optimizers")


def theirs(name, matrices, tables, vectors, config):
    """As each library's own documentation builds it."""
    import pytorch_optimizer
    import schedulefree

    def groups(decayed):
        return [{"params": decayed, "weight_decay": 0.3}, {"params": vectors, "weight_decay": 0.0}]

    adam = {"betas": (config.beta1, config.beta2), "eps": config.adam_eps}
    if name == "soap":
        return [pytorch_optimizer.SOAP(groups(matrices + tables))]
    if name == "normuon":
        own = [{"params": matrices, "use_muon": True, "weight_decay": 0.3}]
        return [
            pytorch_optimizer.NorMuon(own, update_scale="match_rms"),
            torch.optim.AdamW(groups(tables), **adam),
        ]
    optimizer = schedulefree.AdamWScheduleFree(groups(matrices + tables), **adam)
    optimizer.train()
    return [optimizer]


class PlainLoop:
    def __init__(self, name, model):
        matrices, tables, vectors, self.parts = [], [], [], []
        for key, whole in model.named_parameters():
            count = 3 if key.endswith("qkv.weight") else 1
            for index, part in enumerate(whole.detach().chunk(count)):
                self.parts.append((part := torch.nn.Parameter(part), whole, index, count))
                (vectors if part.ndim < 2 else matrices if "blocks" in key else tables).append(part)
        self.optimizers = theirs(name, matrices, tables, vectors, model.config)

    def step(self, lr):
        for part, whole, index, count in self.parts:
            part.grad = whole.grad.chunk(count)[index]
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr
            optimizer.step()


@pytest.mark.parametrize("name", NAMES)
def test_the_steps_are_the_librarys(name):
    ours, plain, start = (
        normlab.build_model([*SETTINGS, f"optimizer={name}"], vocab_size=11).double() for _ in range(3)
    )
    optimizer, loop = Optimizer(layout_of(ours), ours.config), PlainLoop(name, plain)
    generator = torch.Generator().manual_seed(0)
    for step in range(1, 26):
        optimizer.zero_grad()
        for mine, other in zip(ours.parameters(), plain.parameters(), strict=True):
            other.grad = torch.randn(mine.shape, generator=generator, dtype=torch.float64)
            mine.grad.copy_(other.grad)
        optimizer.step(0.01 * (1 - step / 40))
        loop.step(0.01 * (1 - step / 40))
    for mine, other, before in zip(ours.parameters(), plain.parameters(), start.parameters(), strict=True):
        assert (other - before).norm() > 0
        assert (mine - other).norm() <= 1e-8 * (other - before).norm()


def trained(out, *settings):
    assert main(["train", *settings, f"out={out}"]) == 0
    [run] = normlab.load_runs(out)
    return run


def test_a_schedule_free_run_is_validated_and_kept_at_its_average(tmp_path):
    settings = [*SETTINGS, "optimizer=schedule_free"]
    run, config = trained(tmp_path, *settings, "eval.every=5"), configure(*settings)
    corpus = load_corpus(config)
    batches, model = Batches(corpus, config), normlab.build_model(settings, vocab_size=corpus.vocab_size)
    loop, losses = PlainLoop("schedule_free", model), []
    for step in range(1, 21):
        model.zero_grad()
        loss, _ = plain_loss(model, batches.train(step), [])
        loss.backward()
        losses.append(loss.item())
        loop.step(learning_rate(config, step))
    np.testing.assert_allclose(run.series("loss")[1], losses, atol=1e-4)

    def validation(model):
        held_out = batches.validation()
        counts = [(batch.targets >= 0).sum() for batch in held_out]
        return np.average([plain_loss(model, batch, [])[0].item() for batch in held_out], weights=counts)

    at_y = validation(model)
    loop.optimizers[0].eval()
    at_x = validation(model)
    assert abs(at_x - at_y) > 5e-3
    assert run.summary["val_loss"] == pytest.approx(at_x, abs=1e-4)
    assert validation(normlab.load_model(run.path)) == pytest.approx(at_x, abs=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_neither_evaluating_nor_resuming_changes_a_bit(name, tmp_path):
    settings = [*SETTINGS, f"optimizer={name}"]
    whole = trained(tmp_path / "whole", *settings, "eval.every=20", "checkpoint.every=0")
    kept = trained(tmp_path / "kept", *settings, "eval.every=3", "checkpoint.every=1", "checkpoint.keep=20")
    # SOAP's state after its first step is unlike any later one.
    resumed = [
        trained(tmp_path / f"{step}", f"resume={kept.path}", f"resume_step={step}") for step in (1, 13)
    ]
    for run in (kept, *resumed):
        assert run.series("loss")[1].tolist() == whole.series("loss")[1].tolist()
        assert run.summary["val_loss"] == whole.summary["val_loss"]


@pytest.mark.parametrize("setting", ["independent_decay=true", "qk_clip=30", "placement=ngpt"])
def test_schedule_free_refuses_what_moves_the_weights_behind_its_back(setting):
    with pytest.raises(Refused, match="optimiser's z"):
        configure("recipe=classic", "optimizer=schedule_free", setting)
