"""From the parameters' roles to the groups of a torch.optim optimiser."""

from dataclasses import dataclass, replace

from torch import nn

from normlab.config import Config
from normlab.config.method import OptimizerTraits
from normlab.model.layout import Layout
from normlab.model.parametrizations.base import Role, Scaling


@dataclass(frozen=True)
class ParameterGroup:
    role: Role
    parameters: dict[str, nn.Parameter]
    scaling: Scaling
    """The parametrisation's factors, with the role's own rate in `lr`."""
    is_adamw_fallback: bool
    """The chosen optimiser takes only the blocks' matrices, so AdamW takes this group."""


def groups(layout: Layout, config: Config, traits: OptimizerTraits) -> list[ParameterGroup]:
    """One for each role. They depend on no rate, so a branch that changes a rate has the same groups."""
    members: dict[tuple[Role, object], dict[str, nn.Parameter]] = {}
    for name, p in layout.model.named_parameters():
        if p.requires_grad:
            role = layout.roles[p]
            members.setdefault((role, (p.dtype, role.matrices and p.shape)), {})[name] = p
    scales = {
        "embedding": config.embedding_lr_scale,
        "head": config.head_lr_scale,
        "norm": config.norm_lr_scale,
    }
    found = []
    for (role, _), alike in members.items():
        fallback = traits.matrices_only and not role.matrices
        update = "sign" if fallback or traits.update is None else traits.update
        scaling = layout.scaling(role, update)
        rate = scaling.lr * scales.get(role.kind, 1.0) * (config.block_lr_scale if role.in_block else 1.0)
        found.append(ParameterGroup(role, alike, replace(scaling, lr=rate), fallback))
    return found
