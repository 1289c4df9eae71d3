"""The newer methods against their parts in other libraries."""

import importlib.util
import runpy
from pathlib import Path

import pytest
import torch
from torch.func import functional_call

from methods import batch, scrambled, small
from normlab.model.placements.attnres import with_key

WIDTH = 16


def noise(*shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def assert_close(actual, expected):
    # The peers compute these parts in float32.
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, check_dtype=False)


def test_mhc_matches_deepseek_v4():
    peer = pytest.importorskip("transformers.models.deepseek_v4.modeling_deepseek_v4")
    link = scrambled(small("placement=mhc")).blocks[1].ffn_link
    theirs = peer.DeepseekV4HyperConnection(peer.DeepseekV4Config(hidden_size=WIDTH, hc_mult=4))
    # They store the transpose of M_res.
    order = torch.cat([torch.arange(8), 8 + torch.arange(16).view(4, 4).T.flatten()])
    weights = {"fn": link.weight[order], "base": link.bias[order], "scale": link.scale}
    stream, update = noise(4, 3, 5, WIDTH), noise(3, 5, WIDTH).cos()
    streams = stream.movedim(0, 2).contiguous()
    post, mix, read = functional_call(theirs, weights, streams, strict=True)
    x, memo = link.read(stream)
    assert_close(x, link.norm(read))
    expected = post[..., None] * update[:, :, None] + mix.mT.double() @ streams
    assert_close(link.write(stream, update, memo).movedim(0, 2), expected)


@pytest.mark.peers
def test_attention_residuals_match_flash_linear_attention():
    if not (package := importlib.util.find_spec("fla")):
        pytest.skip("fla-core is not installed")
    # As a file, since the package around it imports Triton.
    naive = runpy.run_path(str(Path(package.origin).parent / "ops" / "attnres" / "naive.py"))["naive_attnres"]
    link = scrambled(small("placement=attnres placement.groups=0")).blocks[1].ffn_link
    *sources, current, update = noise(6, 3, 5, WIDTH)
    mixed = link.write((*(state for source in sources for state in with_key(source)), current), update, None)[
        -1
    ]
    assert_close(mixed, naive(link.query, [*sources, update], link.key_gain))


def attend_like(peer, weights, x):
    """With no rotation, and the causal mask."""
    mask = torch.full((x.shape[1],) * 2, -torch.inf).triu(1)[None, None]
    still = torch.ones(1, x.shape[1], 4), torch.zeros(1, x.shape[1], 4)
    arguments = {"position_embeddings": still, "attention_mask": mask}
    return functional_call(peer, weights, x, arguments, strict=True)[0]


def grouped(settings):
    model = small(settings, "heads=4", "attention.kv_heads=2", "objective=clm", "bias=false")
    attn = scrambled(model).blocks[0].attn
    weights = {f"{name}_proj.weight": m for name, (_, m) in zip("qkvo", attn.matrices(), strict=True)}
    sizes = {"hidden_size": WIDTH, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4}
    return attn, weights, sizes | {"attn_implementation": "eager"}


def test_gate_and_grouped_heads_match_qwen3_next():
    peer = pytest.importorskip("transformers.models.qwen3_next.modeling_qwen3_next")
    attn, weights, sizes = grouped("attention.gate=true")
    theirs = peer.Qwen3NextAttention(peer.Qwen3NextConfig(**sizes), 0)
    theirs.q_norm = theirs.k_norm = torch.nn.Identity()
    # Each head's gate follows its query in one matrix.
    parts = weights["q_proj.weight"], attn.gate.linear.weight
    weights["q_proj.weight"] = torch.cat([part.view(4, 4, WIDTH) for part in parts], 1).flatten(0, 1)
    x = noise(3, 5, WIDTH)
    assert_close(attn(x, None, None, None, None)[0], attend_like(theirs, weights, x))


def test_soft_caps_match_gemma2():
    peer = pytest.importorskip("transformers.models.gemma2.modeling_gemma2")
    attn, weights, sizes = grouped("attention.soft_cap=1.5")
    caps = {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 2.0, "query_pre_attn_scalar": 4}
    config = peer.Gemma2Config(**sizes, **caps, vocab_size=11, num_hidden_layers=1, intermediate_size=4)
    x = noise(3, 5, WIDTH)
    assert_close(attn(x, None, None, None, None)[0], attend_like(peer.Gemma2Attention(config, 0), weights, x))

    model, theirs = scrambled(small("logit_soft_cap=2 bias=false")), peer.Gemma2ForCausalLM(config).double()
    theirs.model.norm.register_forward_hook(lambda *_: model.placement.exit(x))
    theirs.lm_head.weight = model.head.weight
    assert_close(model.read_out(x), theirs(inputs_embeds=x, use_cache=False).logits)


def test_relu2_matches_transformers():
    from transformers.activations import ACT2FN

    assert_close(small("activation=relu2").blocks[0].ffn.activation(noise(99)), ACT2FN["relu2"](noise(99)))


@pytest.mark.peers
def test_value_residual_matches_x_transformers():
    library = pytest.importorskip("x_transformers.x_transformers")
    first, second, _ = (b.attn for b in scrambled(small("attention.value_residual=true bias=false")).blocks)
    peer, x = library.Attention(WIDTH, dim_head=8, heads=2), noise(*batch()[0].shape, WIDTH)

    def theirs(attn, x, **more):
        names = ("to_q.weight", "to_k.weight", "to_v.weight", "to_out.weight")
        weights = {name: matrix for name, (_, matrix) in zip(names, attn.matrices(), strict=True)}
        return functional_call(peer, weights, x, {"return_intermediates": True, **more}, strict=True)

    update, _, kept = first(x, None, None, None, None)
    expected = theirs(second, update, value_residual=theirs(first, x)[1].values)[0]
    assert_close(second(update, None, None, None, kept)[0], expected)
