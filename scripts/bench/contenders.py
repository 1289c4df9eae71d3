"""normlab's real training run, and its peers in the plainest loop with no logging."""

import sys
import tempfile
import time
from pathlib import Path

from normlab.config.compose import compose
from normlab.config.parse import single_values
from normlab.loggers.console import Listener
from normlab.trainer.launch import launch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

DEEP = ["depth=48"]
WIDE = ["depth=12", "width=256", "heads=4", "batch_size=8", "seq_len=128"]
MODERN = [*DEEP, "recipe=modern"]
# The peers neither evaluate nor save.
STEPS_ONLY = ["steps=100000", "warmup=30", "eval.every=100000", "checkpoint.every=0"]
_TURN_STEPS, _TURN_S = 10, 1.0


def configure(overrides):
    """`recipe=classic` unless another is named, since that is the model that the peers build."""
    return compose(single_values(["recipe=classic", *overrides]))


def normlab(overrides, pause):
    class Pausing(Listener):
        def start(self, run, after):
            pause(0)

        def progress(self, step, loss, tokens_per_s):
            pause(step)

    with tempfile.TemporaryDirectory() as out:
        launch(configure([*overrides, f"out={out}"]), Pausing())


def x_transformers(config):
    from torch import nn
    from x_transformers import Decoder, Encoder

    head_width = config.width // config.heads
    if config.recipe == "modern":
        blocks = {"ff_glu": True, "ff_swish": True, "ff_no_bias": True, "attn_qk_norm": True}
    else:
        blocks = {"ff_custom_activation": nn.ReLU()}
    stack = (Decoder if config.objective == "clm" else Encoder)(
        dim=config.width,
        depth=config.depth,
        heads=config.heads,
        attn_dim_head=head_width,
        attn_flash=True,
        attn_dropout=config.dropout,
        ff_sublayer_dropout=config.dropout,
        rotary_pos_emb=True,
        rotary_emb_dim=head_width,
        verbose=False,
        **blocks,
    )
    return stack, stack


def torch_encoder(config):
    from torch import nn

    layer = nn.TransformerEncoderLayer(
        config.width, config.heads, config.ffn_width, config.dropout, batch_first=True, norm_first=True
    )
    # normlab has no dropout inside the FFN.
    layer.dropout = nn.Identity()
    stack = nn.TransformerEncoder(layer, config.depth, nn.LayerNorm(config.width), enable_nested_tensor=False)
    return stack, stack


def torchscale(config):
    from peers import import_torchscale

    encoder, encoder_config = import_torchscale()
    stack = encoder(
        encoder_config(
            encoder_embed_dim=config.width,
            encoder_attention_heads=config.heads,
            encoder_ffn_embed_dim=config.ffn_width,
            encoder_layers=config.depth,
            activation_fn="relu",
            dropout=config.dropout,
            attention_dropout=config.dropout,
            subln=False,
            no_output_layer=True,
        )
    )
    return stack, lambda x: stack(None, token_embeddings=x)["encoder_out"]


def peer(build, overrides, pause):
    """The same batches, embeddings, head on the masked positions, clipping and optimiser as normlab."""
    import torch
    import torch.nn.functional as F
    from torch import nn

    from normlab.data import Batches, load_corpus
    from normlab.optim.schedules import learning_rate
    from normlab.probe.batch import DeviceBatch
    from normlab.trainer import machine

    config = configure(overrides)
    corpus, device = load_corpus(config), machine.choose_device(config)
    batches = Batches(corpus, config)
    stack, encode = build(config)
    embedding, head = (
        nn.Embedding(corpus.vocab_size, config.width),
        nn.Linear(config.width, corpus.vocab_size),
    )
    positions = nn.Embedding(config.seq_len, config.width)
    parameters = list(nn.ModuleList([stack, embedding, positions, head]).to(device).parameters())
    matrices = [p for p in stack.parameters() if p.ndim == 2 and config.optimizer.name == "muon"]
    others = [p for p in parameters if all(p is not matrix for matrix in matrices)]
    optimizers = [torch.optim.AdamW(others, betas=(config.beta1, config.beta2), fused=True)]
    if matrices:
        optimizers.append(torch.optim.Muon(matrices, adjust_lr_fn="match_rms_adamw"))

    step = 0
    while True:
        if device.type == "cuda":
            torch.cuda.synchronize()
        pause(step)
        first, started = step, time.perf_counter()
        while step - first < _TURN_STEPS and time.perf_counter() - started < _TURN_S:
            step += 1
            batch = DeviceBatch.of(batches.train(step), device)
            with machine.autocast(config, device):
                x = embedding(batch.tokens)
                hidden = encode(x if config.positions == "rope" else x + positions.weight)
                logits = head(hidden.flatten(0, 1)[batch.picked])
            F.cross_entropy(logits.float(), batch.targets).backward()
            nn.utils.clip_grad_norm_(parameters, config.clip, foreach=True)
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = learning_rate(config, step)
                optimizer.step()
                optimizer.zero_grad()
