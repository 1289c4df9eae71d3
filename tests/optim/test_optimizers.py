"""Each optimiser over 20 steps, against its equation in float64 or PyTorch's class on separate parameters."""

import copy
import io
import math
import sys

import pytest
import torch

from methods import small
from normlab.config import search_path
from normlab.errors import ConfigError, Refused
from normlab.model.declared import layout_of
from normlab.optim.optimizer import Optimizer
from support import configure

LR, DECAY, STEPS = 0.02, 0.3, 20
OWN = """
import torch

class Rebinding(torch.optim.Optimizer):
    "Assigns to .data, drops the gradient, and counts its steps in its groups and beside its parameters."

    def __init__(self, params, lr, power, weight_decay=0.0):
        super().__init__(params, {"lr": lr, "power": power, "weight_decay": weight_decay, "k": 0})

    def step(self, closure=None):
        self.state["calls"] = self.state.get("calls", 0) + 1
        for group in self.param_groups:
            group["k"] += 1
            for p in group["params"]:
                rate = group["lr"] / (group["k"] * self.state["calls"]) ** group["power"]
                p.data = p.data - rate * (p.grad + group["weight_decay"] * p.data)
                p.grad = None
"""


def matrices_in(name, parameter):
    """The fused QKV and SwiGLU's two inputs are separate matrices to every optimiser."""
    if not name.startswith("blocks") or parameter.ndim < 2:
        return 0
    return 3 if "qkv" in name else 2 if ".up." in name else 1


def gradient(name, parameter, step):
    generator = torch.Generator().manual_seed(step * 1000 + len(name) + parameter.numel())
    return torch.randn(parameter.shape, generator=generator, dtype=torch.float64) * (1 + step % 3)


def rate(step):
    return LR * (1 - step / 40)


def build(settings):
    model = small(f"activation=swiglu lr={LR} weight_decay={DECAY} {settings}").double()
    return model, Optimizer(layout_of(model), model.config)


def train(model, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        for name, parameter in model.named_parameters():
            parameter.grad.copy_(gradient(name, parameter, step))
        optimizer.step(rate(step))


def assert_follows(settings, make_rule, tolerance=1e-9):
    """`make_rule(weights, is_block_matrix, decay)` gives a function of (gradient, rate) that updates `weights`."""
    model, optimizer = build(settings)
    start = copy.deepcopy(model)
    train(model, optimizer, range(1, STEPS + 1))
    for (name, before), ours in zip(start.named_parameters(), model.parameters(), strict=True):
        count = matrices_in(name, before)
        parts = [part.clone() for part in before.detach().chunk(count or 1)]
        rules = [make_rule(part, bool(count), DECAY * (before.ndim > 1)) for part in parts]
        for step in range(1, STEPS + 1):
            for rule, part in zip(rules, gradient(name, before, step).chunk(count or 1), strict=True):
                rule(part, rate(step))
        moved = torch.cat(parts) - before
        assert (ours - before - moved).norm() <= tolerance * moved.norm(), name


def by_class(kind, **settings):
    def make_rule(weights, is_block_matrix, decay):
        optimizer = kind([weights], weight_decay=decay, **settings)

        def rule(gradient, lr):
            weights.grad, optimizer.param_groups[0]["lr"] = gradient, lr
            optimizer.step()

        return rule

    return make_rule


ADAMW = by_class(torch.optim.AdamW, betas=(0.9, 0.98))


def lion(weights, is_block_matrix, decay):
    m = torch.zeros_like(weights)

    def rule(g, lr):
        weights.copy_((1 - lr * decay) * weights - lr * torch.sign(0.9 * m + 0.1 * g))
        m.copy_(0.99 * m + 0.01 * g)

    return rule


def muon(weights, is_block_matrix, decay):
    m = torch.zeros_like(weights)

    def rule(g, lr):
        m.copy_(0.95 * m + 0.05 * g)
        x = 0.05 * g + 0.95 * m
        # On the singular values, which is what the iteration on the matrix amounts to.
        u, s, vh = torch.linalg.svd(x / x.norm(), full_matrices=False)
        for _ in range(5):
            s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
        weights.copy_((1 - lr * decay) * weights - lr * 0.2 * math.sqrt(max(weights.shape)) * (u * s) @ vh)

    return rule if is_block_matrix else ADAMW(weights, False, decay)


RULES = {
    "adamw": ADAMW,
    "sgd": by_class(torch.optim.SGD, momentum=0.9),
    "adafactor": by_class(torch.optim.Adafactor),
    "radam": by_class(torch.optim.RAdam, betas=(0.9, 0.98), decoupled_weight_decay=True),
    "lion": lion,
    "muon": muon,
}
SHIPPED = sorted(search_path.shipped("optimizer"))


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "configs" / "optimizer").mkdir(parents=True)
    (tmp_path / "own_optimizers.py").write_text(OWN)

    def write(text):
        name = f"own{len(list(tmp_path.glob('configs/optimizer/*')))}{tmp_path.name}".replace("-", "_")
        (tmp_path / "configs" / "optimizer" / f"{name}.yaml").write_text(text)
        return f"optimizer={name}"

    return write


@pytest.mark.parametrize("name", SHIPPED)
def test_equals_its_oracle(name):
    assert_follows(f"optimizer={name}", RULES[name])


def test_muon_equals_pytorchs_class_as_far_as_bfloat16_allows():
    theirs = by_class(torch.optim.Muon, adjust_lr_fn="match_rms_adamw")
    assert_follows(
        "optimizer=muon", lambda w, matrix, decay: (theirs if matrix else ADAMW)(w, matrix, decay), 0.04
    )


@pytest.mark.parametrize("name", ["adamw", "muon", "sgd"])
def test_independent_decay_follows_the_schedule_but_no_rate(name):
    def make_rule(weights, is_block_matrix, decay):
        plain = RULES[name](weights, is_block_matrix, 0.0)

        def rule(gradient, lr):
            weights.mul_(1 - decay * lr / LR)
            plain(gradient, lr)

        return rule

    assert_follows(f"optimizer={name} independent_decay=true", make_rule)


def test_each_role_takes_its_own_rate():
    scales = "block_lr_scale=0.5 embedding_lr_scale=3 head_lr_scale=0 norm_lr_scale=0.1"
    model, optimizer = build(
        f"optimizer=lion positions=learned attention.qk_norm=true {scales} weight_decay=0"
    )
    start = copy.deepcopy(model)
    train(model, optimizer, [1])
    for (name, before), after in zip(start.named_parameters(), model.parameters(), strict=True):
        outside = {"embedding": 3, "positions": 3, "head": 0, "placement": 0.1}
        expected = outside.get(name.partition(".")[0], 0.05 if "norm" in name else 0.5)
        assert (after - before).abs().mean().item() == pytest.approx(expected * rate(1)), name


def test_any_class_of_pytorch_works_through_one_yaml(own):
    assert_follows(
        own("_target_: torch.optim.NAdam\nbetas: [0.8, 0.9]"), by_class(torch.optim.NAdam, betas=(0.8, 0.9))
    )


def test_a_users_class_that_assigns_to_data_still_trains_the_model(own):
    choice = own("_target_: own_optimizers.Rebinding\npower: 0.5")
    scope = {}
    exec(OWN, scope)
    assert_follows(choice, by_class(scope["Rebinding"], lr=LR, power=0.5))


@pytest.mark.parametrize("name", [*SHIPPED, "own"])
def test_goes_on_exactly_from_its_saved_state(name, own):
    choice = own("_target_: own_optimizers.Rebinding\npower: 0.5") if name == "own" else f"optimizer={name}"
    (model, optimizer), (resumed, theirs) = build(choice), build(choice)
    train(model, optimizer, range(1, 8))
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state()}, file := io.BytesIO())
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    resumed.load_state_dict(saved["model"])
    theirs.restore(saved["optimizer"])
    train(model, optimizer, range(8, 12))
    train(resumed, theirs, range(8, 12))
    torch.testing.assert_close(resumed.state_dict(), model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("_target_: torch.optim.Rprop", "has no weight decay"),
        ("_target_: torch.optim.NAdam\nlr: 0.1", "own settings give lr"),
        ("_target_: torch.optim.NAdam\nbeta: 0.1", "do not fit the class"),
        ("_target_: torch.optim.LBFGS", "refuses its settings or parameters"),
        ("_target_: torch.optim.Muon", "refuses its settings or parameters"),
        ("_target_: torch.nn.Linear", "subclass of Optimizer"),
    ],
)
def test_an_optimiser_that_cannot_work_is_refused_with_the_cause(own, text, cause):
    with pytest.raises(ConfigError, match=cause):
        build(own(text))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("optimizer=lion beta2=0.9", "belongs to Adam"),
        ("optimizer=adamw optimizer.momentum=0.5", "belongs to optimizer=muon or sgd"),
        ("independent_decay=true weight_decay=0", "turns the decay off"),
        ("qk_clip=50 attention.qk_norm=true", "QK-norm, which undoes it"),
        ("qk_clip=50 attention=realformer", "blocks below"),
        ("qk_clip=50 placement=ngpt", "unit length"),
    ],
)
def test_settings_without_effect_are_refused(settings, cause):
    with pytest.raises(Refused, match=cause):
        configure(*settings.split())


def test_the_default_rate_follows_the_optimiser_and_a_typed_one_does_not():
    assert [configure(f"optimizer={name}").lr for name in ("adamw", "muon", "sgd")] == [2e-3, 1e-2, 0.2]
    assert configure("optimizer=sgd", "lr=1e-3").lr == 1e-3
