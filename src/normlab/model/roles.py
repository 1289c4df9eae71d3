"""Sort parameters by what they are, never by their names, so that a user's method is treated like ours."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from torch import nn

from normlab.errors import ConfigError
from normlab.model.init import Linear
from normlab.model.layout import BlockLayout
from normlab.model.norms.base import Norm
from normlab.model.parametrizations.base import Role

_KINDS = {"query": "qkv", "key": "qkv", "value": "qkv", "other": "own_matrix"}


def assign_roles(
    model: nn.Module,
    blocks: Sequence[BlockLayout],
    embeddings: Iterable[nn.Parameter],
    head: nn.Module | None,
    no_decay: Iterable[nn.Parameter] = (),
    on_stream: Iterable[nn.Parameter] = (),
    norms: Iterable[nn.Parameter] = (),
) -> dict[nn.Parameter, Role]:
    """The role of every parameter. Matrices decay; vectors, norms and what a method exempts do not.

    `norms` are the parameters of the norms that are no `Norm`.
    """
    kinds: dict[object, tuple[str, int]] = {}
    for block in blocks:
        weights = {matrix.parameter for matrix in block.matrices}
        for layer in block.module.modules():
            if (
                isinstance(layer, Linear)
                or dict(layer.named_parameters(recurse=False)).get("weight") in weights
            ):
                kinds |= {layer.weight: ("own_matrix", 1), getattr(layer, "bias", None): ("bias", 0)}
    for matrix in (matrix for block in blocks for matrix in block.matrices):
        # An optimiser can split a weight only by rows.
        stacked = (matrix.parts if matrix.dim == 0 else 1) if matrix.parameter.ndim == 2 else 0
        if matrix.of_experts:
            stacked = len(matrix.parameter)
        kinds[matrix.parameter] = _KINDS.get(matrix.role, matrix.role), stacked
    normalising = in_norms(model).union(norms)
    kinds |= dict.fromkeys(normalising, ("norm", 0))
    kinds |= dict.fromkeys(() if head is None else head.parameters(), ("head", 0))
    kinds |= dict.fromkeys(embeddings, ("embedding", 0))

    exempt = normalising.union(no_decay)
    for module in model.modules():
        for name in getattr(module, "no_decay", ()):
            exempt.update(_named(module, name))
    in_blocks, passed = {p for block in blocks for p in block.parameters}, set(on_stream)
    found = ((p, *kinds.get(p, ("own", 0))) for p in model.parameters())
    return {
        p: Role(kind, p in in_blocks, p.ndim >= 2 and p not in exempt, matrices, p in passed)
        for p, kind, matrices in found
    }


def in_norms(module: nn.Module) -> set[nn.Parameter]:
    return {p for norm in module.modules() if isinstance(norm, Norm) for p in norm.parameters()}


def _named(module: nn.Module, name: str) -> Iterable[nn.Parameter]:
    try:
        part = attrgetter(name)(module)
    except AttributeError:
        raise ConfigError(
            f"{type(module).__name__}.no_decay={module.no_decay!r}: there is no {name}. "
            'Give a tuple of the names of parameters or modules, such as ("gate",).'
        ) from None
    return part.parameters() if isinstance(part, nn.Module) else [part]
