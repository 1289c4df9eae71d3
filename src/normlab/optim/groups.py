"""From the parameters' roles to the groups of a torch.optim optimiser."""

from dataclasses import dataclass

from torch import nn

from normlab.config import Config
from normlab.model.encoder import Encoder
from normlab.model.roles import Role, roles


@dataclass(frozen=True)
class Group:
    role: Role
    parameters: dict[str, nn.Parameter]
    lr_scale: float
    weight_decay: float


def groups(model: Encoder, config: Config) -> list[Group]:
    """One for each role. They depend on no rate, so a branch that changes a rate has the same groups."""
    table = roles(model)
    members: dict[tuple[Role, object], dict[str, nn.Parameter]] = {}
    for name, p in model.named_parameters():
        if role := table.get(p):
            members.setdefault((role, (p.dtype, role.matrices and p.shape)), {})[name] = p
    return [
        Group(role, alike, config.block_lr_scale if role.in_block else 1.0, config.weight_decay * role.decays)
        for (role, _), alike in members.items()
    ]
