"""F alone: a plain deep network, the ablation of the shortcut."""

from torch import Tensor

from normlab.model.shortcuts.base import Shortcut


class NoShortcut(Shortcut):
    def forward(self, skip: Tensor, update: Tensor, branch_input: Tensor) -> Tensor:
        return update
