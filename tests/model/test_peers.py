"""Against code that we did not write: the same weights give the same output and the same gradients."""

import runpy

import pytest
import torch
from torch import nn

from methods import VOCAB, batch, scrambled, small
from support import ROOT

WIDTH, HEADS, FFN, DEPTH = 16, 2, 32, 3


def ours(settings):
    """With learned positions, since those are added before the blocks and the peers need not know."""
    return scrambled(small(settings, "positions=learned"))


def prefixed(prefix, module, **renamed):
    """A module's parameters under a peer's names. A name mapped to None is one that the peer lacks."""
    pairs = [
        (renamed.get(name, name), p) for name, p in ([] if module is None else module.named_parameters())
    ]
    return {f"{prefix}{name}": parameter for name, parameter in pairs if name}


def split(prefixes, linear):
    return {
        f"{prefix}{name}": part
        for name, parameter in linear.named_parameters()
        for prefix, part in zip(prefixes, parameter.chunk(len(prefixes)), strict=True)
    }


def assert_same(model, peer, weights, run, tolerance=1e-9):
    """`run(call, embedded, real)` gives the peer's last hidden state. It computes with our own tensors."""
    assert weights.keys() == dict(peer.named_parameters()).keys()
    peer.double()
    tokens, real = batch(padded=True)

    def call(*args, **kwargs):
        return torch.func.functional_call(peer, weights, args, kwargs)

    expected = model.head(run(call, model.embed(tokens, real).stream, real))[real]
    actual = model(tokens, real)[real]
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
    gradients = [
        torch.autograd.grad(logits.sin().sum(), list(model.parameters()), allow_unused=True)
        for logits in (actual, expected)
    ]
    shared = [(a, b) for a, b in zip(*gradients, strict=True) if b is not None]
    assert len(shared) >= 7 * DEPTH
    torch.testing.assert_close(*zip(*shared, strict=True), rtol=100 * tolerance, atol=100 * tolerance)


@pytest.mark.parametrize("placement", ["pre", "post"])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_matches_pytorch_encoder_layer(placement, activation):
    model, pre = ours(f"placement={placement} activation={activation}"), placement == "pre"
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, FFN, 0.0, activation, batch_first=True, norm_first=pre)
    peer = nn.TransformerEncoder(layer, DEPTH, nn.LayerNorm(WIDTH) if pre else None, False)
    weights = prefixed("norm.", model.placement.norm)
    for index, block in enumerate(model.blocks):
        for name, module in {
            "self_attn.in_proj_": block.attn.qkv,
            "self_attn.out_proj.": block.attn.out,
            "linear1.": block.ffn.up,
            "linear2.": block.ffn.down,
            "norm1.": block.attn_link.norm,
            "norm2.": block.ffn_link.norm,
        }.items():
            weights |= prefixed(f"layers.{index}.{name}", module)
    assert_same(model, peer, weights, lambda call, x, real: call(x, src_key_padding_mask=~real))


def test_post_matches_hugging_face_bert():
    from transformers.models.bert.modeling_bert import BertConfig, BertEncoder

    model = ours("placement=post activation=gelu norm.eps=1e-12")
    sizes = {"num_hidden_layers": DEPTH, "num_attention_heads": HEADS, "intermediate_size": FFN}
    peer = BertEncoder(BertConfig(hidden_size=WIDTH, attn_implementation="eager", **sizes)).eval()
    weights = {}
    for index, block in enumerate(model.blocks):
        at = f"layer.{index}."
        weights |= split(
            [f"{at}attention.self.{part}." for part in ("query", "key", "value")], block.attn.qkv
        )
        for name, module in {
            "attention.output.dense.": block.attn.out,
            "attention.output.LayerNorm.": block.attn_link.norm,
            "intermediate.dense.": block.ffn.up,
            "output.dense.": block.ffn.down,
            "output.LayerNorm.": block.ffn_link.norm,
        }.items():
            weights |= prefixed(at + name, module)
    assert_same(model, peer, weights, lambda call, x, real: call(x, real.double().log()[:, None, None])[0])


@pytest.mark.parametrize("family", ["Olmo2", "Llama"])
def test_matches_hugging_face_decoders(family):
    """These cover RoPE, SwiGLU, RMSNorm, the causal mask and OLMo 2's QK-norm."""
    import transformers

    olmo = family == "Olmo2"
    model = small(
        "placement=olmo2" if olmo else "norm=rmsnorm bias=false",
        "activation=swiglu",
        "objective=clm",
        "rope_base=1e4",
    )
    scrambled(model)
    sizes = {"num_hidden_layers": DEPTH, "num_attention_heads": HEADS, "intermediate_size": FFN}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=VOCAB, hidden_size=WIDTH, rms_norm_eps=1e-6, eos_token_id=2, use_cache=False, **sizes
    )
    peer = getattr(transformers, f"{family}Model")(config)
    weights = prefixed("norm.", model.placement.norm) | prefixed("embed_tokens.", model.embedding)
    for index, block in enumerate(model.blocks):
        at, attn, ffn = f"layers.{index}.", block.attn, block.ffn
        weights |= split([f"{at}self_attn.{part}_proj." for part in "qkv"], attn.qkv)
        weights |= split([f"{at}mlp.up_proj.", f"{at}mlp.gate_proj."], ffn.up)
        modules = {"self_attn.o_proj.": attn.out, "mlp.down_proj.": ffn.down}
        if olmo:
            modules |= {"self_attn.q_norm.": attn.qk_norm.query, "self_attn.k_norm.": attn.qk_norm.key}
            modules |= {
                "post_attention_layernorm.": attn.outer_norm,
                "post_feedforward_layernorm.": ffn.outer_norm,
            }
        else:
            modules |= {
                "input_layernorm.": block.attn_link.norm,
                "post_attention_layernorm.": block.ffn_link.norm,
            }
        for name, module in modules.items():
            weights |= prefixed(at + name, module)
    # Their RoPE pairs feature i with i + d_h / 2, and ours pairs neighbours.
    order = torch.arange(WIDTH).view(HEADS, -1, 2).mT.flatten()
    weights = {k: w[order] if ".q_" in k or ".k_" in k else w for k, w in weights.items()}
    # They take norms and angles in float32.
    assert_same(
        model, peer, weights, lambda call, x, real: call(inputs_embeds=x, attention_mask=real)[0], 1e-5
    )


def torchscale_encoder(placement, width, depth):
    pytest.importorskip("torchscale")
    encoder, config = runpy.run_path(ROOT / "scripts" / "peers.py")["import_torchscale"]()
    sizes = {"encoder_embed_dim": width, "encoder_ffn_embed_dim": 2 * width, "encoder_layers": depth}
    kind = {"deepnorm": placement == "deep", "subln": placement == "subln"}
    return encoder(config(encoder_attention_heads=HEADS, bert_init=True, **sizes, **kind))


@pytest.mark.peers
@pytest.mark.parametrize("placement", ["deep", "subln"])
def test_matches_torchscale(placement):
    model, peer = ours(f"placement={placement} activation=gelu"), torchscale_encoder(placement, WIDTH, DEPTH)
    weights = prefixed("layer_norm.", model.placement.norm)
    for index, block in enumerate(model.blocks):
        at = f"layers.{index}."
        weights |= split([f"{at}self_attn.{part}_proj." for part in "qkv"], block.attn.qkv)
        for name, module in {
            "self_attn.inner_attn_ln.": block.attn.inner_norm,
            "self_attn.out_proj.": block.attn.out,
            "self_attn_layer_norm.": block.attn_link.norm,
            "ffn.fc1.": block.ffn.up,
            "ffn.ffn_layernorm.": block.ffn.inner_norm,
            "ffn.fc2.": block.ffn.down,
            "final_layer_norm.": block.ffn_link.norm,
        }.items():
            weights |= prefixed(at + name, module)

    def run(call, x, real):
        return call(None, ~real, token_embeddings=x)["encoder_out"]

    # Its softmax and activation are in float32.
    assert_same(model, peer, weights, run, tolerance=1e-5)


@pytest.mark.peers
@pytest.mark.parametrize("placement", ["deep", "subln"])
def test_init_matches_torchscale(placement):
    torch.manual_seed(0)
    layer = torchscale_encoder(placement, 128, 12).layers[5]
    attn, ffn = layer.self_attn, layer.ffn
    theirs = [attn.q_proj, attn.k_proj, attn.v_proj, attn.out_proj, ffn.fc1, ffn.fc2]
    block = small(f"placement={placement} width=128 depth=12 init=normal").blocks[5]
    for (role, matrix), linear in zip(block.matrices(), theirs, strict=True):
        assert matrix.std().item() == pytest.approx(linear.weight.std().item(), rel=0.03), role


@pytest.mark.peers
@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ("placement=post attention=realformer", {"pre_norm": False, "residual_attn": True}),
        ("placement=pre attention=realformer", {"residual_attn": True}),
        ("placement=sandwich", {"sandwich_norm": True}),
    ],
)
def test_matches_x_transformers(settings, options):
    encoder = pytest.importorskip("x_transformers").Encoder
    model = ours(f"{settings} activation=gelu bias=false")
    peer = encoder(
        dim=WIDTH,
        depth=DEPTH,
        heads=HEADS,
        attn_dim_head=WIDTH // HEADS,
        ff_mult=2,
        ff_no_bias=True,
        **options,
    )

    def norm(prefix, module):
        # Its LayerNorm has no bias, and stores the gain less 1.
        if module is not None:
            nn.init.zeros_(module.bias)
        return {name: gain - 1 for name, gain in prefixed(prefix, module, weight="gamma", bias=None).items()}

    weights, slot = norm("final_norm.", model.placement.norm), 2 if "post" in settings else 0
    for index, block in enumerate(model.blocks):
        attn, ffn = f"layers.{2 * index}.", f"layers.{2 * index + 1}."
        weights |= split([f"{attn}1.to_{part}." for part in "qkv"], block.attn.qkv)
        weights |= prefixed(f"{attn}1.to_out.", block.attn.out)
        weights |= prefixed(f"{ffn}1.ff.0.0.", block.ffn.up) | prefixed(f"{ffn}1.ff.2.", block.ffn.down)
        weights |= norm(f"{attn}0.{slot}.", block.attn_link.norm) | norm(f"{attn}0.1.", block.attn.outer_norm)
        weights |= norm(f"{ffn}0.{slot}.", block.ffn_link.norm) | norm(f"{ffn}0.1.", block.ffn.outer_norm)
    # Its softmax is in float32.
    assert_same(model, peer, weights, lambda call, x, real: call(x, mask=real), tolerance=1e-5)


@pytest.mark.peers
@pytest.mark.parametrize("name", ["scalenorm", "dyt", "derf"])
def test_norms_match_x_transformers(name):
    library = pytest.importorskip("x_transformers.x_transformers")
    norm = scrambled(small(f"norm={name}")).placement.norm
    if name == "scalenorm":
        peer, weights = library.ScaleNorm(WIDTH), {"g": norm.weight / WIDTH**0.5}
    else:
        peer = (library.DynamicTanh if name == "dyt" else library.Derf)(WIDTH)
        alpha = "pre_tanh_scale" if name == "dyt" else "alpha"
        weights = prefixed("", norm, weight="gamma", bias="beta", shift="s", alpha=alpha)
    x = torch.randn(3, 5, WIDTH, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(norm(x), torch.func.functional_call(peer, weights, x, strict=True))
