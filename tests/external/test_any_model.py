"""normlab.Probe on other people's models, against plain computations on an unprobed twin."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import normlab
from normlab.runs import Run
from own_loops import Stock, batch, hooks, train


def hugging_face(kind, **settings):
    import transformers

    torch.manual_seed(0)
    if kind == "bert":
        sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
        drop = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        config = transformers.BertConfig(vocab_size=23, initializer_range=0.2, **sizes, **drop | settings)
        return transformers.BertForMaskedLM(config)
    sizes = {"n_embd": 16, "n_layer": 3, "n_head": 2, "n_positions": 8, "bos_token_id": 0, "eos_token_id": 0}
    drop = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    config = transformers.GPT2Config(
        vocab_size=23, initializer_range=0.2, use_cache=False, **sizes, **drop | settings
    )
    return transformers.GPT2LMHeadModel(config)


def build(kind, dropout=0.0):
    if kind == "bert":
        return hugging_face(kind, hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout)
    if kind == "gpt2":
        return hugging_face(kind, resid_pdrop=dropout, attn_pdrop=dropout)
    return Stock(dropout=dropout, batch_first=kind == "stock")


def parts(kind, model):
    """For each block: itself, its attention, its two norms, and its six matrices as [out, in] with q, k biases."""
    if kind == "bert":
        for block in model.bert.encoder.layer:
            own, out = block.attention.self, block.attention.output
            layers = (own.query, own.key, own.value, out.dense, block.intermediate.dense, block.output.dense)
            matrices = [(layer.weight, lambda w: w) for layer in layers]
            yield (
                block,
                [own, out.dense],
                (out.LayerNorm, block.output.LayerNorm),
                matrices,
                (own.query.bias, own.key.bias),
            )
    elif kind == "gpt2":
        for block in model.transformer.h:
            matrices = [
                (block.attn.c_attn.weight, lambda w, i=i: w.T[16 * i : 16 * i + 16]) for i in range(3)
            ]
            matrices += [
                (m.weight, lambda w: w.T) for m in (block.attn.c_proj, block.mlp.c_fc, block.mlp.c_proj)
            ]
            yield block, [block.attn], (block.ln_1, block.ln_2), matrices, block.attn.c_attn.bias.chunk(3)[:2]
    else:
        for block in model.encoder.layers:
            own = block.self_attn
            matrices = [(own.in_proj_weight, lambda w, i=i: w[16 * i : 16 * i + 16]) for i in range(3)]
            matrices += [(m.weight, lambda w: w) for m in (own.out_proj, block.linear1, block.linear2)]
            yield block, [own], (block.norm1, block.norm2), matrices, own.in_proj_bias.chunk(3)[:2]


def loss_of(model, step):
    tokens, real = batch(step)
    output = model(tokens, attention_mask=real.long())
    return F.cross_entropy(getattr(output, "logits", output)[real].float(), tokens[real])


def gradient_norm(*modules):
    return torch.cat([p.grad.flatten() for module in modules for p in module.parameters()]).norm()


def rms(x):
    return x.square().mean().sqrt()


def plain_first_step(kind, model):
    """Every column of every layer, in float64. The dear ones use the first quarter of the batch: row 0."""
    model, seen, real = model.double(), {}, batch(0)[1]

    def keep(module, inputs, output):
        output = output[0] if isinstance(output, tuple) else output
        output.retain_grad()
        seen[module] = (inputs[0], output)

    for block, _, norms, *_ in parts(kind, model):
        for module in (block, *norms):
            module.register_forward_hook(keep)
    loss_of(model, 0).backward()
    for block, attention, norms, matrices, biases in parts(kind, model):

        def rows(x):
            return x.transpose(0, 1) if kind == "time_first" else x

        entering, leaving = (rows(x)[0, real[0]] for x in seen[block])
        gradients = [cut(weight.grad) for weight, cut in matrices]
        by_row = []
        for source, kept in zip(
            rows(seen[norms[0]][1] if kind == "gpt2" else seen[block][0]), real, strict=True
        ):
            q, k = (
                F.linear(source[kept], cut(weight), bias).view(-1, 2, 8).transpose(0, 1)
                for (weight, cut), bias in zip(matrices, biases, strict=False)
            )
            heads = q @ k.mT / 8**0.5
            by_row.append(
                [row[: i + 1] if kind == "gpt2" else row for head in heads for i, row in enumerate(head)]
            )
        scores = by_row[0]
        entropy = sum(torch.distributions.Categorical(logits=row).entropy() for row in scores)
        whole, in_attention, in_norms = gradient_norm(block), gradient_norm(*attention), gradient_norm(*norms)
        roles = ("query", "key", "value", "out", "ffn_in", "ffn_out")
        spectral = [torch.linalg.svdvals(cut(weight).double())[0] for weight, cut in matrices]
        yield {
            "grad_norm": whole,
            "attn_grad_norm": in_attention,
            "ffn_grad_norm": (whole**2 - in_attention**2 - in_norms**2).sqrt(),
            "norm_grad_norm": in_norms,
            "stream_grad_norm": seen[block][1].grad.norm(),
            "stream_rms": rms(rows(seen[block][1])[real]),
            **{f"{role}_grad_norm": grad.norm() for role, grad in zip(roles, gradients, strict=True)},
            "grad_rms_over_eps": rms(torch.cat([grad.flatten() for grad in gradients])) / 1e-8,
            "qk_grad_rms_over_eps": rms(torch.cat(gradients[:2])) / 1e-8,
            "min_grad_rms_over_eps": min(map(rms, gradients)) / 1e-8,
            "weight_norm": torch.cat([cut(weight).flatten() for weight, cut in matrices]).norm(),
            "stream_mean": leaving.mean(),
            "token_similarity": 1 - ((leaving - leaving.mean(0)).norm() / leaving.norm()) ** 2,
            "angular_distance": F.cosine_similarity(entering, leaving).arccos().mean() / math.pi,
            "attn_norm_input_rms": rms(rows(seen[norms[0]][0])[0, real[0]]),
            "ffn_norm_input_rms": rms(rows(seen[norms[1]][0])[0, real[0]]),
            "attn_entropy": entropy / sum(math.log(len(row)) for row in scores),
            "attn_max_logit": max(torch.cat(each).abs().max() for each in by_row),
            "attn_first_token": torch.stack([row.softmax(0)[0] for row in scores]).mean(),
            "stream_max_abs": rows(seen[block][1])[real].abs().max(),
            "stream_kurtosis": ((leaving.double() - leaving.mean()) ** 4).mean()
            / leaving.var(correction=0) ** 2,
            **{f"{role}_spectral_norm": value for role, value in zip(roles, spectral, strict=True)},
            "spectral_norm": max(spectral),
        }


pytestmark = pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable` is deprecated")
KINDS = ["stock", "time_first", "bert", "gpt2"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_column_equals_a_plain_computation(kind, tmp_path):
    model = build(kind)
    twin = copy.deepcopy(model)
    run = train(model, tmp_path, steps=1, loss_of=loss_of)
    expected = list(plain_first_step(kind, twin))
    for row, (*_, before, _), (*_, after, _) in zip(
        expected, parts(kind, twin), parts(kind, model), strict=True
    ):
        changes = [
            (cut(new) - cut(old)).flatten() for (old, cut), (new, _) in zip(before, after, strict=True)
        ]
        row["update_ratio"] = torch.cat(changes).norm() / row["weight_norm"]
    assert set(run.layer_columns) == set(expected[0])
    for column in expected[0]:
        values = [row[column].item() for row in expected]
        assert run.layers[column].tolist() == pytest.approx(values, rel=2e-5, abs=1e-7), column

    # BERT and GPT-2 tie the head to the embeddings, which must count once.
    total, outside = run.metrics.grad_norm[0], run.metrics.outer_grad_norm[0]
    assert total == pytest.approx(gradient_norm(twin).item(), rel=1e-5)
    assert math.hypot(*run.layers.grad_norm, outside) == pytest.approx(total, rel=1e-5)


def with_checkpointing(model, reentrant):
    if isinstance(model, Stock):
        model.call_block = lambda block, *inputs: checkpoint(block, *inputs, use_reentrant=reentrant)
    else:
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    return model


def assert_same_record(found, expected, rtol=1e-5):
    for table in ("layers", "metrics"):
        a, b = getattr(found, table), getattr(expected, table)
        assert list(a.columns) == list(b.columns)
        np.testing.assert_allclose(a, b, rtol=rtol, atol=1e-7)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("kind", ["stock", "bert", "gpt2"])
def test_gradient_checkpointing_changes_no_number(kind, reentrant, tmp_path):
    plain = train(build(kind), tmp_path, steps=5, loss_of=loss_of)
    assert_same_record(
        train(with_checkpointing(build(kind), reentrant), tmp_path, steps=5, loss_of=loss_of), plain
    )


@pytest.mark.parametrize("unscale_first", [False, True])
@pytest.mark.parametrize("kind", ["stock", "bert", "gpt2"])
def test_a_loss_scale_changes_no_number(kind, unscale_first, tmp_path):
    plain = train(build(kind), tmp_path, steps=5, loss_of=loss_of)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**8, growth_interval=2)
    scaled = train(
        build(kind), tmp_path, steps=5, loss_of=loss_of, scaler=scaler, unscale_first=unscale_first
    )
    assert_same_record(scaled, plain)


@pytest.mark.parametrize("kind", ["stock", "bert", "gpt2"])
def test_an_fp16_overflow_is_a_skip_and_no_divergence(kind, tmp_path):
    def half_loss(model, step):
        with torch.autocast("cpu", torch.float16):
            return loss_of(model, step)

    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**26, backoff_factor=2.0**-16)
    run = train(with_checkpointing(build(kind), False), tmp_path, steps=3, loss_of=half_loss, scaler=scaler)
    assert run.metrics.skipped.tolist() == [1, 0, 0]
    assert (run.summary["outcome"], run.summary["findings"]) == ("undecided", [])
    exact = train(build(kind), tmp_path, steps=1, loss_of=lambda model, _: loss_of(model, 1))
    for column in ("grad_norm", "stream_grad_norm"):
        np.testing.assert_allclose(run.grid(column)[1][1], exact.grid(column)[1][0], rtol=0.02)


@pytest.mark.parametrize("reentrant", [None, False, True])
@pytest.mark.parametrize("kind", ["stock", "bert", "gpt2"])
def test_weights_are_bit_identical_with_and_without_the_probe(kind, reentrant, tmp_path):
    def trained(out):
        model = build(kind, dropout=0.1)
        if reentrant is not None:
            with_checkpointing(model, reentrant)
        before = hooks(model)
        train(model, out, steps=5, loss_of=loss_of)
        assert hooks(model) == before
        return [*model.parameters(), torch.get_rng_state()]

    assert all(torch.equal(on, off) for on, off in zip(trained(tmp_path), trained(None), strict=True))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("kind", ["stock", "bert"])
def test_evaluations_between_steps_leave_no_mark_and_keep_their_results(kind, tmp_path):
    def evaluating_loss(model, step):
        with torch.no_grad():
            loss_of(model, 90)
        loss_of(model, 91)
        with torch.inference_mode():
            seen.append(loss_of(model.eval(), 92).item())
        return loss_of(model.train(), step)

    seen = []
    interrupted = train(build(kind), tmp_path, steps=5, loss_of=evaluating_loss)
    assert_same_record(interrupted, train(build(kind), tmp_path, steps=5, loss_of=loss_of), rtol=0)
    train(build(kind), None, steps=5, loss_of=evaluating_loss)
    assert seen[:5] == pytest.approx(seen[5:], rel=1e-5)


def test_accumulated_micro_batches_equal_one_batch(tmp_path):
    def first_step(micro_batches):
        model, (tokens, real) = Stock(), batch(0)
        with normlab.Probe(model, tmp_path) as probe:
            total = torch.zeros(())
            for rows, kept in zip(tokens.chunk(micro_batches), real.chunk(micro_batches), strict=True):
                loss = F.cross_entropy(model(rows, kept)[kept], rows[kept], reduction="sum") / real.sum()
                loss.backward()
                total += loss.detach()
            probe.step(total)
            total.zero_()
        return Run(probe.path)

    assert_same_record(first_step(2), first_step(1))


def test_a_llama_has_grouped_keys_its_own_norm_and_three_ffn_matrices(tmp_path):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=23, num_key_value_heads=2, **sizes)
    )
    with normlab.Probe(model, tmp_path) as probe:
        tokens, _ = batch(0)
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        probe.step(loss)
    layers, block = Run(probe.path).layers, model.model.layers[1]
    assert layers.ffn_out_grad_norm[1] == pytest.approx(gradient_norm(block.mlp.down_proj).item())
    norms = gradient_norm(block.input_layernorm, block.post_attention_layernorm)
    assert layers.norm_grad_norm[1] == pytest.approx(norms.item())
    assert layers.attn_entropy.tolist() == pytest.approx([1, 1], abs=1e-3)


def test_blocks_may_return_tuples_and_work_in_place(tmp_path):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.shift = nn.Parameter(torch.ones(4))

        def forward(self, x):
            return x.add_(self.shift), None

    model = nn.ModuleList([Block(), Block()])
    with normlab.Probe(model, tmp_path) as probe:
        loss = model[1](model[0](torch.zeros(1, 4, 4) + torch.tensor([1.0, -1, 1, -1]))[0])[0].sum()
        loss.backward()
        probe.step(loss)
    layers = Run(probe.path).layers
    assert layers.stream_rms.tolist() == pytest.approx([2**0.5, 5**0.5])
    assert layers.stream_grad_norm.tolist() == [4, 4]
    assert layers.angular_distance[0] == pytest.approx(0.25)


def test_a_block_may_transpose_the_stream_for_its_attention_alone(tmp_path):
    class Block(nn.TransformerEncoderLayer):
        def _sa_block(self, x, *masks, **options):
            return super()._sa_block(x.transpose(0, 1), *masks, **options).transpose(0, 1)

    model = Stock()
    for block in model.encoder.layers:
        block.__class__, block.self_attn.batch_first = Block, False
    assert_same_record(*(train(each, tmp_path, steps=1, loss_of=loss_of) for each in (model, Stock())))
