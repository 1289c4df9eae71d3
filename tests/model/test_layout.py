"""The layout against the model that it describes."""

import pytest
import torch

import normlab
from normlab.model.declared import layout_of
from normlab.model.layout import Matrix


def built(settings):
    return normlab.build_model(["depth=2", "width=32", "heads=2", *settings.split()], vocab_size=11)


@pytest.mark.parametrize(
    "settings",
    ["recipe=classic positions=learned", "activation=swiglu attention.kv_heads=1 tie_embeddings=true"],
)
def test_it_lists_each_parameter_once_and_the_models_own_matrices(settings):
    model = built(settings)
    layout = layout_of(model)
    listed = [*(p for block in layout.blocks for p in block.parameters), *layout.outside]
    assert sorted(map(id, listed)) == sorted(map(id, model.parameters())) == sorted(map(id, layout.roles))
    for matrix, (role, values) in zip(layout.matrices, model.matrices(), strict=True):
        assert (matrix.role, matrix.shape) == (role, values.shape)
        assert torch.equal(matrix.cut(matrix.parameter), values)


def test_it_follows_parameters_that_are_replaced():
    model = built("")
    before = layout_of(model)
    layout = before.after(lambda: model.to("meta"))
    assert all(matrix.parameter.is_meta for matrix in layout.matrices)
    assert {p for block in layout.blocks for p in block.parameters} == set(model.blocks.parameters())
    assert [layout.roles[p] for p in model.parameters()] == list(before.roles.values())


@pytest.mark.parametrize("dim", [0, 1])
def test_the_shards_of_a_fused_weight_add_up_to_each_matrix(dim):
    weight = torch.nn.Parameter(torch.arange(48.0).view(12, 4).movedim(0, dim))
    for part, third in enumerate(weight.chunk(3, dim)):
        matrix = Matrix("query", weight, part, 3, dim)
        pieces = [matrix.cut(shard, 5 * rank) for rank, shard in enumerate(weight.split(5, dim))]
        assert torch.equal(torch.cat(pieces, dim), third)
