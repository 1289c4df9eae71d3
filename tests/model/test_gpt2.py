"""With GPT-2's settings and weights, normlab's stack is transformers' GPT-2."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import normlab
from methods import scrambled

transformers = pytest.importorskip("transformers")
SETTINGS = ["size=gpt2", "init=gpt2", "positions=learned", "activation=gelu_tanh"]
PARTS = {
    "attn_link.norm": "ln_1",
    "attn.qkv": "attn.c_attn",
    "attn.out": "attn.c_proj",
    "ffn_link.norm": "ln_2",
    "ffn.up": "mlp.c_fc",
    "ffn.down": "mlp.c_proj",
}


def with_weights_of(theirs, *sizes):
    ours = normlab.build_model([*SETTINGS, *sizes], vocab_size=theirs.config.vocab_size).to(theirs.dtype)
    saved = theirs.transformer.state_dict()
    names = {"placement.norm": "ln_f"} | {
        f"blocks.{layer}.{own}": f"h.{layer}.{other}"
        for layer in range(theirs.config.n_layer)
        for own, other in PARTS.items()
    }
    weights = {
        f"{own}.{kind}": saved[f"{other}.{kind}"].t()
        for own, other in names.items()
        for kind in ("weight", "bias")
    }
    tied = dict.fromkeys(["embedding.weight", "head.weight"], saved["wte.weight"])
    ours.load_state_dict({**weights, **tied, "positions": saved["wpe.weight"]})
    assert sum(p.numel() for p in ours.parameters()) == theirs.num_parameters()
    return ours.eval()


@torch.no_grad()
def test_a_small_random_one_gives_the_same_logits():
    design = transformers.GPT2Config(vocab_size=50, n_layer=2, n_embd=24, n_head=12, n_positions=1024)
    theirs = scrambled(transformers.GPT2LMHeadModel(design)).eval()
    tokens = torch.randint(50, (2, 30), generator=torch.Generator().manual_seed(0))
    assert_close(with_weights_of(theirs, "depth=2", "width=24")(tokens), theirs(tokens).logits)


@pytest.mark.network
@torch.no_grad()
def test_the_released_weights_give_the_same_logits_and_loss_on_real_text():
    from pydoc_data.topics import topics

    name = "openai-community/gpt2"
    theirs = transformers.GPT2LMHeadModel.from_pretrained(name)
    tokens = transformers.AutoTokenizer.from_pretrained(name)(
        topics["objects"], return_tensors="pt"
    ).input_ids[:, :256]
    expected, logits = theirs(tokens, labels=tokens), with_weights_of(theirs)(tokens)
    assert_close(logits, expected.logits, atol=1e-3, rtol=1e-5)
    assert_close(F.cross_entropy(logits[0, :-1], tokens[0, 1:]), expected.loss)
