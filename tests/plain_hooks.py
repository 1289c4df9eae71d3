"""What an inspection should find in a model of transformers, from plain hooks on a float64 copy."""

import copy

import pytest
import torch


def by_plain_hooks(model, batch, names):
    """The streams of the named blocks, the attention weights, and the gradients if the batch has labels."""
    wide = copy.deepcopy(model).double().eval()
    for module in wide.modules():
        if hasattr(module, "config"):
            module.config._attn_implementation = "eager"
    streams = {}
    for name in names:
        wide.get_submodule(name).register_forward_hook(
            lambda _, __, out, name=name: streams.update({name: out[0] if isinstance(out, tuple) else out})
        )
    output = wide(**batch, output_attentions=True, use_cache=False)
    found = {name: {"stream": streams[name]} for name in names}
    own = output.get("attentions") or (*output.encoder_attentions, *output.decoder_attentions)
    for name, weights in zip(names, own, strict=True):
        found[name]["attn"] = weights
    for name, weights in zip(names[::-1], output.get("cross_attentions", ())[::-1], strict=False):
        found[name]["cross_attn"] = weights
    if "labels" in batch:
        for stream in streams.values():
            stream.retain_grad()
        output.loss.backward()
        for name in names:
            squares = sum(p.grad.square().sum() for p in wide.get_submodule(name).parameters())
            found[name] |= {
                "grad_norm": squares.sqrt().item(),
                "stream_grad_norm": streams[name].grad.norm().item(),
            }
    return found


def assert_agrees(layers, model, batch, rel):
    expected = by_plain_hooks(model, batch, [layer["name"] for layer in layers])
    for layer in layers:
        right, mask = (
            expected[layer["name"]],
            "decoder_attention_mask" if "cross_attn_entropy" in layer else "attention_mask",
        )
        stream = right["stream"].detach()
        real = batch.get(mask, torch.ones(stream.shape[:2])).bool()
        sizes = stream.abs() * real[..., None]
        place = [layer[f"stream_max_{axis}"] for axis in ("row", "position", "feature")]
        assert layer["stream_max_abs"] == pytest.approx(sizes.max().item(), rel=rel)
        assert sizes[tuple(place)].item() == pytest.approx(sizes.max().item(), rel=rel)
        assert layer["stream_rms"] == pytest.approx(stream[real].square().mean().sqrt().item(), rel=rel)
        for column in right.keys() & {"grad_norm", "stream_grad_norm"}:
            assert layer[column] == pytest.approx(right[column], rel=10 * rel), (layer["name"], column)
        assert ("cross_attn" in right) == ("cross_attn_entropy" in layer)
        for kind in right.keys() & {"attn", "cross_attn"}:
            weights = right[kind].detach().transpose(1, 2)
            entropy = torch.special.entr(weights[real]).sum() / (weights[real] > 0).sum(-1).log().sum()
            on_keys = (weights.mean(2) * real[..., None]).sum(1)
            assert layer[f"{kind}_entropy"] == pytest.approx(entropy.item(), rel=10 * rel), (
                layer["name"],
                kind,
            )
            assert layer[f"{kind}_sink_weight"] == pytest.approx(
                (on_keys.amax(1).sum() / real.sum()).item(), rel=rel
            )
            assert layer[f"{kind}_sink_position"] in on_keys.argmax(1).tolist()
