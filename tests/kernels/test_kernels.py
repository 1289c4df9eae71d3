"""The C kernels against the plain PyTorch model in float64."""

import copy
import random
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from methods import PINNED, SHIPPED, VARIANTS, VOCAB, scrambled, small
from normlab.kernels import library, onednn
from normlab.kernels.program import Call
from normlab.kernels.swap import accelerate
from normlab.model.declared import layout_of
from normlab.optim.muon import orthogonalise
from normlab.probe.batch import DeviceBatch
from normlab.probe.notes import Notes
from normlab.probe.recorder import Recorder
from normlab.probe.sink import Sink
from normlab.probe.spectral import spectral_norms
from normlab.probe.streams import StreamWatch
from normlab.trainer import machine
from support import configure

FITS = "width=32 heads=2 depth=2 seq_len=80"


def accelerated(settings):
    model = small(settings)
    accelerate(model, one_process=False)
    return model


def results(model, tokens, real):
    logits = model(tokens, real)
    F.cross_entropy(logits.flatten(0, 1), tokens.roll(1, 1).flatten()).backward()
    return {"logits": logits.detach()} | {
        n: p.grad for n, p in model.named_parameters() if p.grad is not None
    }


def assert_like_float64(calls, settings, rows=3, length=7, padded=False, seed=0, one_process=True):
    exact = scrambled(small(settings), seed)
    generator = torch.Generator().manual_seed(seed)
    tokens = torch.randint(VOCAB, (rows, length), generator=generator)
    real = (
        torch.arange(length) < torch.randint(1, length + 1, (rows, 1), generator=generator)
        if padded
        else None
    )
    single = copy.deepcopy(exact).float()
    calls.clear()
    accelerate(single, one_process=one_process)
    ours, theirs = (results(model, tokens, real) for model in (single, exact))
    assert ours.keys() == theirs.keys()
    for name, value in theirs.items():
        # Some gradients are zero but for rounding, as that of the keys' bias.
        assert (ours[name] - value).norm() <= 2e-4 * value.norm() + 1e-6, name


@pytest.mark.parametrize("settings", [s for s in (*SHIPPED, *VARIANTS) if "dropout" not in s])
def test_every_method_agrees_with_float64(settings, calls):
    assert_like_float64(calls, f"{FITS} {settings}", padded=True)
    assert calls


@pytest.mark.parametrize("placement", [s for s in SHIPPED if s.startswith("placement=") and s in PINNED])
def test_a_block_is_one_call_unless_it_mixes_streams_or_states_token_by_token(placement, calls):
    options = "attention.gate=true attention.value_residual=true attention.kv_heads=1"
    assert_like_float64(
        calls, f"{FITS} recipe=llama ffn_mult=3 recompute=true {options} {placement}", length=19
    )
    assert ("Block" in calls) == (placement.partition("=")[2] not in ("hyper", "mhc", "attnres"))


@pytest.mark.parametrize("one_process", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_any_shape_agrees_with_float64(seed, one_process, calls):
    pick = random.Random(seed).choice
    heads, head_width = pick([1, 2, 3]), pick([16, 32])
    choices = {
        "ffn_mult": [1, 2, 3],
        "activation": ["relu", "relu2", "gelu", "gelu_tanh", "swiglu"],
        "bias": ["true", "false"],
        "objective": ["mlm", "clm"],
        "positions": ["rope", "learned"],
        "attention.qk_norm": ["true", "false"],
        "norm": ["layernorm", "rmsnorm"],
        "parametrization": ["standard", "stream_aware"],
        "placement": ["pre", "post", "deep"],
    }
    settings = " ".join(f"{key}={pick(values)}" for key, values in choices.items())
    torch.set_num_threads(pick([1, 2, 3]))
    assert_like_float64(
        calls,
        f"depth=1 seq_len=80 width={heads * head_width} heads={heads} {settings}",
        rows=pick([1, 2, 5]),
        length=pick([1, 2, 15, 16, 17, 32, 45, 80]),
        padded=pick([True, False]),
        seed=seed,
        one_process=one_process,
    )
    assert calls - {"LayerNorm", "RMSNorm"} == {"Block"}


@pytest.mark.parametrize(
    ("settings", "used"),
    [
        ("width=144 heads=3 depth=1 attention.qk_norm=true", {"LayerNorm", "GainOnlyLayerNorm", "heads"}),
        (f"{FITS} ffn=moe", {"LayerNorm", "AttentionBranch"}),
        (f"{FITS} attention=realformer", {"LayerNorm", "FeedForward"}),
        (f"{FITS} placement=mhc", {"LayerNorm", "AttentionBranch", "FeedForward"}),
        ("width=20 heads=2", set()),
    ],
)
def test_what_does_not_fit_takes_the_plain_path(settings, used, calls):
    assert_like_float64(calls, settings)
    assert calls == used


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="This PyTorch has no oneDNN.")
@pytest.mark.parametrize("settings", ["bias=true", "bias=false activation=swiglu attention.kv_heads=1"])
def test_wide_layers_in_onednn_agree_with_float64(settings, calls, monkeypatch):
    monkeypatch.setattr(onednn, "_USEFUL", True)
    with torch.profiler.profile() as profile:
        assert_like_float64(calls, f"width=144 heads=3 depth=1 {settings}")
    assert any("_linear_pointwise" in event.key for event in profile.key_averages())


@pytest.mark.parametrize("shape", [(16, 16), (64, 256), (256, 64), (48, 80), (128, 112)])
def test_muons_iteration_agrees_with_its_polynomial_on_the_singular_values(shape, calls):
    x = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    u, values, vt = torch.linalg.svd(x.double(), full_matrices=False)
    values /= values.norm(dim=1, keepdim=True)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    torch.testing.assert_close(orthogonalise(x).double(), u * values[:, None] @ vt, atol=2e-5, rtol=0)
    assert calls == {"newton_schulz"}


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
@pytest.mark.parametrize("settings", ["placement=pre", "placement=post recompute=true"])
def test_a_blocks_kernel_measures_the_stream_as_pytorch_does_in_float64(settings, scale, calls):
    exact = scrambled(small(f"{FITS} depth=3 {settings}"))
    single = copy.deepcopy(exact).float()
    accelerate(single)
    del single.blocks[1].forward
    tokens, tables = torch.randint(VOCAB, (3, 7), generator=torch.Generator().manual_seed(0)), []
    for model in (single, exact):
        watch = StreamWatch(model.placement.view, None)
        (scale * model(tokens, watch=watch).square().mean()).backward()
        tables.append(watch.measure(Notes()))
        assert sum(isinstance(one, Call) for one in watch._layers) == 2 * (model is single)
    torch.testing.assert_close(*tables, rtol=1e-4, atol=0)


@pytest.mark.parametrize("seed", range(16))
def test_a_blocks_kernel_measures_its_inside_as_the_hooks_do_in_float64(seed, calls):
    pick = random.Random(seed).choice
    choices = {
        "heads": [1, 2],
        "objective": ["mlm", "clm"],
        "attention.qk_norm": ["true", "false"],
        "parametrization": ["standard", "stream_aware"],
        "placement": ["pre", "post", "deep", "mixln"],
    }
    exact = scrambled(small(f"{FITS} depth=4 " + " ".join(f"{k}={pick(v)}" for k, v in choices.items())))
    single = copy.deepcopy(exact).float()
    accelerate(single)
    torch.set_num_threads(pick([1, 2, 3]))
    shape = pick([1, 3]), pick([2, 16, 17, 45])
    tokens = torch.randint(VOCAB, shape, generator=torch.Generator().manual_seed(seed))
    recorders = [Recorder(layout_of(model), Sink()) for model in (single, exact)]
    calls.clear()
    ours, theirs = (
        one.extra_pass(DeviceBatch(tokens, None, None, None), 4 * len(tokens)) for one in recorders
    )
    assert {"attn_entropy", "token_similarity", "ffn_branch_ratio", "attn_norm_input_rms"} <= set(ours)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-6)
    assert calls == {"Block"}


@pytest.mark.parametrize("shape", [(16, 16), (64, 256), (256, 64), (48, 80), (128, 512)])
def test_spectral_norms_agree_with_a_float64_svd(shape, calls):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    u, values, vt = torch.linalg.svd(x, full_matrices=False)
    crowded, halving = torch.linspace(1, 0.99, len(values)), 0.5 ** torch.arange(len(values))
    matrices = [x, 1e25 * x, 1e-25 * x, 0 * x, -x.abs(), u @ vt, u * halving @ vt, u * crowded @ vt]
    poisoned = [x.index_fill(0, torch.tensor(3), poison) for poison in (torch.nan, -torch.inf)]
    found = spectral_norms([*poisoned, *matrices], x.device).double()
    expected = torch.linalg.svdvals(torch.stack(matrices).double())[:, 0]
    assert found[:2].isnan().all()
    torch.testing.assert_close(found[2:-1], expected[:-1], rtol=2e-5, atol=0)
    assert found[-1].item() == pytest.approx(expected[-1].item(), rel=2e-4)
    assert calls == {"spectral"}


def test_a_second_derivative_through_a_kernel_is_refused(calls):
    x = torch.randn(2, 3, 32, requires_grad=True)
    (gradient,) = torch.autograd.grad(accelerated(FITS).blocks[0].ffn(x).tanh().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        gradient.square().sum().backward()


def test_the_head_stays_out_of_onednn_whose_memory_grows_with_each_number_of_targets(calls):
    assert not isinstance(accelerated(FITS).head, onednn.OneDNNLinear)


def test_the_gradient_stays_exact_under_logits_of_a_billion(calls):
    qkv = torch.randn(2, 20, 48, generator=torch.Generator().manual_seed(0))
    qkv[..., :32] *= 3e4
    ours, exact = qkv.clone().requires_grad_(), qkv.double().requires_grad_()
    q, k, v = exact.chunk(3, -1)
    ((q @ k.mT / 4).softmax(-1) @ v).square().sum().backward()
    branch = accelerated("width=16 heads=1 objective=mlm").blocks[0].attn
    branch.mix(ours.view(2, 20, 3, 1, 16), None, None, None)[0].square().sum().backward()
    torch.testing.assert_close(ours.grad, exact.grad.float())
    assert calls == {"heads"}


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("activation", ["relu", "swiglu"])
def test_a_value_that_is_not_finite_reaches_its_own_sequence_and_no_other(poison, activation, calls):
    block = accelerated(f"{FITS} activation={activation}").blocks[0]
    x = torch.randn(3, 7, 32)
    x[0, 2, 5] = poison
    for y in (block.attn_link.norm(x), block.ffn(x), block.attn(x, None, None, None, None)[0]):
        assert not y[0, 2].isfinite().any()
        assert y[1:].isfinite().all()
    assert calls == {"LayerNorm", "AttentionBranch", "FeedForward"}


@pytest.mark.parametrize(
    ("compiler", "reason"),
    [
        ("no-such-compiler", "`no-such-compiler` is missing"),
        ('cc "', "no closing quotation"),
        ("true", "kernels.so"),
    ],
)
def test_without_a_compiler_training_goes_on_and_says_why_it_is_slower(compiler, reason, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setattr(library, "load", library.load.__wrapped__)
    notes = []
    for settings in ([], ["kernels=false"]):
        with machine.cpu_kernels(configure(*settings), torch.device("cpu"), notes.append):
            assert not library.is_active()
    assert len(notes) == 1
    assert reason in notes[0]


def test_a_library_whose_second_half_is_zeros_is_built_again(calls, tmp_path, monkeypatch):
    sound = Path(library.load()._name)
    damaged = shutil.copytree(sound.parent, tmp_path / "kernels" / sound.parent.name) / sound.name
    size = sound.stat().st_size
    damaged.write_bytes(sound.read_bytes()[: size // 2].ljust(size, b"\0"))
    monkeypatch.setenv("NORMLAB_CACHE", str(tmp_path))
    # Compiling takes seconds, and loading the damaged file would end the tests.
    monkeypatch.setattr(library.subprocess, "run", lambda command, **_: shutil.copy(sound, command[-1]))
    monkeypatch.setattr(library.ctypes, "CDLL", lambda path: Path(path).read_bytes())
    assert library.load.__wrapped__() == sound.read_bytes()


def test_odd_inputs_of_a_users_placement_never_reach_past_a_tensors_end(calls):
    model = accelerated(FITS)
    block, flow = model.blocks[0], model.embed(torch.zeros(3, 7, dtype=torch.long), torch.ones(3, 7))
    for rows, length in ((6, 7), (3, 9)):
        with pytest.raises(RuntimeError, match="size"):
            block.attn(torch.randn(rows, length, 32), flow.context.rotation, flow.context.allowed, None, None)
    norm, x = block.attn_link.norm, torch.randn(32, 5, 2).permute(2, 1, 0)
    norm.weight = torch.nn.Parameter(torch.full((1,), 2.0).expand(32))
    torch.testing.assert_close(norm(x), 2 * F.layer_norm(x, (32,)))
    norm(x[:0]).sum().backward()
    assert not norm.bias.grad.any()
