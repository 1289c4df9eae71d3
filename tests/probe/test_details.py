import copy
import math

import pytest
import torch
import torch.nn.functional as F
from scipy.stats import kurtosis

from normlab.config.probe import ProbeConfig
from normlab.model.declared import layout_of
from normlab.probe import activations
from normlab.probe.batch import DeviceBatch
from normlab.probe.evaluation import Evaluation
from normlab.probe.measuring import Statistics
from normlab.probe.notes import Notes
from probing import METHODS, details_of, loss_of, random_batch, small_model


def measured_step(model, config, batch):
    def update():
        torch.optim.AdamW(model.parameters(), lr=1e-2, weight_decay=0.1).step()
        model.project()

    return details_of(model, batch, update)


def geometry(entering, leaving):
    return Statistics([], Notes()).of_streams([None] * len(entering), entering, leaving, None)


def rms(x):
    return x.square().mean().sqrt()


def plain_block(block, x, placement, alpha, causal):
    """One unpadded sequence [T, D] through a block, from the papers' formulas."""
    found = {}

    def attention(z):
        q, k, v = (part.view(len(z), 2, -1).transpose(0, 1) for part in block.attn.qkv(z).chunk(3, -1))
        scores, mixed = [], []
        for position in range(len(z)):
            keys = position + 1 if causal else len(z)
            scores.append((q[:, position, None] * k[:, :keys]).sum(-1) / math.sqrt(q.shape[-1]))
            mixed.append((scores[-1].softmax(-1)[..., None] * v[:, :keys]).sum(1).flatten())
        found["scores"] = scores
        return block.attn.out(torch.stack(mixed))

    def ffn(z):
        return block.ffn.down(F.relu(block.ffn.up(z)))

    found["entering"] = x
    for name, branch, norm in (("attn", attention, block.attn_link.norm), ("ffn", ffn, block.ffn_link.norm)):
        skip, update = alpha * x, branch(norm(x) if placement == "pre" else x)
        found[f"{name}_skip"], found[f"{name}_update"] = skip, update
        found[f"{name}_norm_input"] = x if placement == "pre" else skip + update
        x = skip + update if placement == "pre" else norm(skip + update)
    return found | {"leaving": x}


def plain_statistics(sequences):
    def joined(name):
        return torch.cat([sequence[name] for sequence in sequences])

    scores = [head for sequence in sequences for query in sequence["scores"] for head in query]
    outputs = [sequence["leaving"] for sequence in sequences]
    similarities = [1 - ((x - x.mean(0)).norm() / x.norm()) ** 2 for x in outputs]
    cosines = F.cosine_similarity(joined("entering"), joined("leaving"))
    entropy = sum(torch.distributions.Categorical(logits=row).entropy() for row in scores)
    found = {
        "stream_mean": joined("leaving").mean(),
        "token_similarity": sum(similarities) / len(similarities),
        "angular_distance": cosines.arccos().mean() / math.pi,
        "attn_entropy": entropy / sum(math.log(len(row)) for row in scores),
        "attn_max_logit": torch.cat(scores).abs().max(),
        "attn_first_token": torch.stack([row.softmax(0)[0] for row in scores]).mean(),
        "stream_kurtosis": torch.tensor(kurtosis(joined("leaving").detach().flatten(), fisher=False)),
    }
    for name in ("attn", "ffn"):
        found[f"{name}_norm_input_rms"] = rms(joined(f"{name}_norm_input"))
        found[f"{name}_branch_ratio"] = rms(joined(f"{name}_update")) / rms(joined(f"{name}_skip"))
    return found


def six_matrices(block, of):
    found = (*of(block.attn.qkv.weight).chunk(3), *(of(m.weight) for m in (block.attn.out, *ffn_of(block))))
    return dict(zip(("query", "key", "value", "out", "ffn_in", "ffn_out"), found, strict=True))


def ffn_of(block):
    return block.ffn.up, block.ffn.down


def flat(matrices):
    return torch.cat([matrix.flatten() for matrix in matrices])


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("objective", ["mlm", "clm"])
@pytest.mark.parametrize("placement", ["pre", "post", "deep"])
def test_every_detail_equals_a_plain_float64_computation(placement, objective, padded):
    model, config = small_model(f"placement={placement}", f"objective={objective}", "positions=learned")
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    batch, exact = random_batch(config, padded=padded), copy.deepcopy(model).double()
    measured = measured_step(model, config, batch)

    loss_of(exact, batch).backward()
    lengths = batch.real.sum(1).tolist() if padded else [8] * 3
    streams = [(exact.embedding(batch.tokens[row]) + exact.positions)[: lengths[row]] for row in range(3)]
    streams = [x for x in streams if len(x)]
    alpha = 6**0.25 if placement == "deep" else 1
    for layer, block in enumerate(exact.blocks):
        sequences = [plain_block(block, x, placement, alpha, objective == "clm") for x in streams]
        streams, expected = [sequence["leaving"] for sequence in sequences], plain_statistics(sequences)
        gradients = six_matrices(block, lambda weight: weight.grad)
        before = flat(six_matrices(block, torch.Tensor.detach).values())
        after = flat(six_matrices(model.blocks[layer], torch.Tensor.double).values())
        expected |= {f"{role}_grad_norm": gradient.norm() for role, gradient in gradients.items()}
        spectral = {
            role: torch.linalg.svdvals(m)[0] for role, m in six_matrices(block, torch.Tensor.detach).items()
        }
        expected |= {f"{role}_spectral_norm": value for role, value in spectral.items()}
        expected |= {
            "spectral_norm": max(spectral.values()),
            "grad_rms_over_eps": rms(flat(gradients.values())) / 1e-8,
            "qk_grad_rms_over_eps": rms(flat([gradients["query"], gradients["key"]])) / 1e-8,
            "min_grad_rms_over_eps": min(map(rms, gradients.values())) / 1e-8,
            "weight_norm": before.norm(),
            "update_ratio": (after - before).norm() / before.norm(),
        }
        assert set(expected) == set(measured) - {"stream_norm_update"}
        for column, value in expected.items():
            assert measured[column][layer].item() == pytest.approx(value.item(), rel=1e-5, abs=1e-7), column


@pytest.mark.parametrize("method", METHODS)
def test_probing_leaves_weights_buffers_and_generator_bit_identical(method):
    def trained(probed):
        dropout = [] if method == "placement=ngpt" else ["dropout=0.1"]
        model, config = small_model(method, "depth=2", *dropout)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
        torch.manual_seed(1)
        evaluation = Evaluation(layout_of(model), config, [random_batch(config)]) if probed else None

        def update():
            optimizer.step()
            model.project()

        for step in range(3):
            batch = random_batch(config, step, padded=step == 1)
            model.set_progress(step)
            optimizer.zero_grad()
            if probed:
                table = details_of(model, batch, update)
                results = [*evaluation.measure(), evaluation.drop_layers()[0]]
            else:
                loss_of(model, batch).backward()
                update()
        if probed:
            optional = [name for name in table if "norm_input" in name or method == "shortcut=none"]
            assert [name for name in table if name not in optional and not table[name].isfinite().all()] == []
            assert all(result.isfinite().all() for result in results)
        assert all(module.training and not module._forward_hooks for module in model.modules())
        return [*model.parameters(), *model.buffers(), torch.get_rng_state()]

    assert all(torch.equal(on, off) for on, off in zip(trained(True), trained(False), strict=True))


def test_a_model_without_norms_has_no_norm_input():
    model, config = small_model("norm=none")
    measured = measured_step(model, config, random_batch(config))
    assert measured["attn_norm_input_rms"].isnan().all()
    assert measured["attn_branch_ratio"].isfinite().all()


def test_swiglu_counts_both_input_matrices():
    model, config = small_model("activation=swiglu")
    measured = measured_step(model, config, random_batch(config))
    expected = torch.stack([block.ffn.up.weight.grad.norm() for block in model.blocks])
    torch.testing.assert_close(measured["ffn_in_grad_norm"], expected)


def test_what_padding_holds_changes_nothing():
    def measure(filler):
        model, config = small_model()
        batch = random_batch(config, padded=True)
        batch = DeviceBatch(batch.tokens.where(batch.real, filler), batch.real, batch.picked, batch.targets)
        return measured_step(model, config, batch)

    torch.testing.assert_close(measure(0), measure(5))


def test_mixed_precision_gives_nearly_the_same_details():
    model, config = small_model()
    other = copy.deepcopy(model)
    exact = measured_step(model, config, random_batch(config))
    with torch.autocast("cpu", torch.bfloat16):
        rough = measured_step(other, config, random_batch(config))
    torch.testing.assert_close(rough, exact, rtol=0.1, atol=5e-3)


@pytest.mark.parametrize("objective", ["mlm", "clm"])
def test_long_rows_use_a_sample_of_the_queries(objective, monkeypatch):
    def measure():
        model, config = small_model(f"objective={objective}", "seq_len=64")
        return measured_step(model, config, random_batch(config))

    whole = measure()
    monkeypatch.setattr(activations, "MOST_QUERIES", 32)
    sampled = measure()
    assert not torch.equal(sampled["attn_entropy"], whole["attn_entropy"])
    torch.testing.assert_close(sampled["attn_entropy"], whole["attn_entropy"], rtol=0.03, atol=0)
    assert (sampled["attn_max_logit"] <= whole["attn_max_logit"] * (1 + 1e-6)).all()


def test_the_size_of_the_stacks_does_not_matter(monkeypatch):
    def measure():
        model, config = small_model("depth=5")
        return measured_step(model, config, random_batch(config))

    at_once = measure()
    monkeypatch.setattr(activations.Stacked, "_CPU_VALUES", 700)
    torch.testing.assert_close(measure(), at_once)


@pytest.mark.parametrize("scale", [1e-25, 1e20])
def test_activation_statistics_survive_extreme_scales(scale):
    x, y = torch.randn(2, 2, 3, 5, 8, generator=torch.Generator().manual_seed(0))
    found = geometry(scale * x, scale * y)
    found["stream_mean"] /= scale
    torch.testing.assert_close(found, geometry(x, y))
    torch.testing.assert_close(activations.rms(scale * x, None) / scale, activations.rms(x, None))
    change = activations.relative_change(scale * x, scale * y, None)
    torch.testing.assert_close(change, activations.relative_change(x, y, None))


def test_a_tiny_angle_is_resolved():
    entering, leaving = torch.tensor([1.0, 0.0]), torch.tensor([1.0, 1e-6])
    angle = geometry(entering.view(1, 1, 1, 2), leaving.view(1, 1, 1, 2))["angular_distance"]
    assert angle.item() == pytest.approx(1e-6 / math.pi, rel=1e-4)


@pytest.mark.parametrize(
    ("every", "steps"),
    [
        (1, [1, 5, 10, 20, 50, 83]),
        (7, [1, 7, 14, 21, 56, 83]),
        (40, [1, 40, 80, 83]),
        (0, []),
    ],
)
def test_details_fall_on_steps_that_have_a_per_layer_record(every, steps):
    assert [step for step in range(1, 84) if ProbeConfig(every=every).details_due(step, 83)] == steps


@pytest.mark.parametrize("gain", [0.0, 1e-5, 0.3])
@pytest.mark.parametrize("placement", ["rezero", "layerscale"])
def test_a_branch_ratio_counts_the_gate(placement, gain):
    model, config = small_model(f"placement={placement}", "depth=1")
    batch, block, seen = random_batch(config), model.blocks[0], []
    for gate in block.attn_link.parameters(recurse=False):
        gate.data.fill_(gain)
    _ = model.stream_norms  # Or the hook would see the pass that finds them.
    block.attn.register_forward_hook(lambda module, inputs, output: seen.append(output[0][:3].detach()))
    stream = model.embedding(batch.tokens[:3]).detach()
    ratio = measured_step(model, config, batch)["attn_branch_ratio"].item()
    assert ratio == pytest.approx(gain * (rms(seen[0]) / rms(stream)).item(), rel=1e-3, abs=0)


def test_resi_dual_has_the_branch_ratios_of_its_post_ln_stream():
    ratios = []
    for placement in ("post", "resi_dual"):
        model, config = small_model(f"placement={placement}", "init=normal", "init_std=1")
        ratios.append(measured_step(model, config, random_batch(config))["ffn_branch_ratio"])
    assert ratios[0].min() > 2
    torch.testing.assert_close(*ratios)


@pytest.mark.parametrize(
    "method", ["attention=realformer", "attention.qk_norm=true", "placement=ngpt", "attention.soft_cap=1"]
)
def test_attention_statistics_describe_the_weights_that_the_model_uses(method):
    """With the identity for values, attention returns its own weights."""
    model, config = small_model(method)
    batch, weights = random_batch(config), []

    def read_weights(attend, inputs, output):
        q, k, _, allowed, carried = inputs
        weights.append(attend.forward(q, k, torch.eye(8).expand_as(k), allowed, carried)[0][:3].detach())

    _ = model.stream_norms  # Or the hook would see the pass that finds them.
    for block in model.blocks:
        block.attn.attend.register_forward_hook(read_weights)
    measured = measured_step(model, config, batch)["attn_entropy"]
    expected = [torch.special.entr(each).sum(-1).mean() / math.log(8) for each in weights[:3]]
    torch.testing.assert_close(measured, torch.stack(expected))
