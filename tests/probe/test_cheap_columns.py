import copy
import math

import pytest
import torch

from normlab.model.declared import layout_of
from normlab.probe.norms import norms, scaled_norm
from normlab.probe.notes import Notes
from normlab.probe.recorder import Recorder
from normlab.probe.sink import Sink
from normlab.probe.streams import StreamWatch, combined
from probing import loss_of, random_batch, small_model


@pytest.mark.parametrize("scale", [1e-25, 1e-22, 1e-19, 1e-14, 1.0, 1e15, 1e18, 1e20])
@pytest.mark.parametrize("shape", [(1,), (10_000,), (300, 400), (1000, 1000), (4, 50, 300)])
def test_norms_match_float64_at_every_scale(shape, scale):
    random = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    tensors = [scale * random, random, torch.zeros(3)]
    expected = [tensor.double().norm().item() for tensor in tensors]
    assert norms(tensors).tolist() == pytest.approx(expected, rel=1e-5, abs=0)
    rows = scaled_norm(tensors[0]).flatten()
    assert scaled_norm(rows).item() == pytest.approx(expected[0], rel=1e-5, abs=0)


def test_equal_entries_whose_squares_leave_float32():
    tensors = [torch.full((10_000,), value) for value in (1e20, 1e-25)]
    assert [tensor.square().sum().item() for tensor in tensors] == [math.inf, 0]
    assert norms(tensors).tolist() == pytest.approx([1e22, 1e-23], rel=1e-5, abs=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_norms_of_other_types(dtype):
    tensors = [torch.full((size,), 1024.0, dtype=dtype) for size in (10_000, 40_000)]
    assert norms(tensors).tolist() == pytest.approx([102_400, 204_800], rel=1e-6)


def test_values_that_are_not_finite_stay_so():
    tensors = [torch.tensor([1.0, value]) for value in (math.inf, math.nan)]
    for found in (norms(tensors), scaled_norm(torch.stack(tensors))):
        assert found[0].isinf() and found[1].isnan()


def norm_of_gradients(*modules):
    return torch.cat([p.grad.flatten() for module in modules for p in module.parameters()]).norm().item()


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("scale", [1e-22, 1.0, 1e22])
def test_gradient_norms_match_float64_and_count_each_parameter_once(scale, tied):
    model, config = small_model()
    if tied:
        model.head.weight = model.embedding.weight
    exact, batch = copy.deepcopy(model).double(), random_batch(config)
    for each in (model, exact):
        (scale * loss_of(each, batch)).backward()
    measured = Recorder(layout_of(model), Sink()).after_backward({})
    table = torch.stack(
        [measured.layers[f"{part}grad_norm"] for part in ("", "attn_", "ffn_", "norm_")], 1
    ).double()
    total, outside = measured.metrics["grad_norm"].item(), measured.metrics["outer_grad_norm"]
    for row, block in zip(table, exact.blocks, strict=True):
        parts = ([block], [block.attn], [block.ffn], [block.attn_link, block.ffn_link])
        assert row.tolist() == pytest.approx([norm_of_gradients(*part) for part in parts], rel=1e-5, abs=0)
    assert total == pytest.approx(norm_of_gradients(exact), rel=1e-5, abs=0)
    assert math.hypot(*table[:, 0], outside) == pytest.approx(total, rel=1e-5, abs=0)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("loss_scale", [1e-22, 1.0, 4096.0, 1e22])
def test_stream_columns_match_float64_over_micro_batches(loss_scale, padded):
    model, config = small_model()
    exact = copy.deepcopy(model).double()
    outputs, gradients, measured = [], [], []
    for seed in range(2):
        batch, streams = random_batch(config, seed, padded), []
        watch = StreamWatch(model.placement.view, batch.real)
        (loss_scale * loss_of(model, batch, watch)).backward()
        measured.append(watch.measure(Notes(), loss_scale))
        gradients.append(torch.stack(torch.autograd.grad(loss_of(exact, batch, streams.append), streams)))
        outputs.append(torch.stack([x[batch.real] if padded else x for x in streams]).flatten(1))
    outputs = torch.cat(outputs, 1)
    found = Recorder(layout_of(model), Sink()).after_backward(combined(measured)).layers
    table = torch.stack([found["stream_grad_norm"], found["stream_rms"]], 1)
    expected = [torch.cat(gradients, 1).flatten(1).norm(dim=1), outputs.square().mean(1).sqrt()]
    torch.testing.assert_close(table.double(), torch.stack(expected, 1).detach(), rtol=1e-5, atol=0)
