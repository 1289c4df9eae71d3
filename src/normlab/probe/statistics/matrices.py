"""The blocks' weight matrices: their gradients by role and against Adam's eps, their size and their update."""

import math
from functools import partial

import torch
from torch import Tensor

from normlab.model.layout import Matrix
from normlab.probe.layers import StepLayers
from normlab.probe.spectral import spectral_norms
from normlab.probe.statistic import DEFAULTS, Formula, default, shared
from normlab.probe.tensors import is_distributed, is_measurable, vector

# Each role's name in a label and in a sentence.
_ROLES = {
    "query": ("Query", "query"),
    "key": ("Key", "key"),
    "value": ("Value", "value"),
    "out": ("Output", "attention output"),
    "ffn_in": ("FFN input", "first FFN"),
    "ffn_out": ("FFN output", "second FFN"),
}


def _gradient_of(role: str, layers: StepLayers) -> Tensor | None:
    if role not in layers.matrices.roles:
        return None
    chosen = layers.matrices.roles[role] & layers.trained
    return layers.matrices.norm_by_layer(layers.norms["matrix_gradients"], chosen)


DEFAULTS.extend(
    Formula(
        f"{role}_grad_norm",
        f"{label} gradient",
        f"Frobenius norm of the {words} matrix's gradient.",
        "details",
        partial(_gradient_of, role),
    )
    for role, (label, words) in _ROLES.items()
)


@shared
def _over_eps(layers: StepLayers) -> tuple[Tensor, Tensor] | None:
    """Each gradient's norm over the eps of its own optimiser and group, and which matrices have one."""
    eps = [layers.eps.get(matrix.parameter, 0.0) for matrix in layers.matrices.all]
    if not any(eps):
        return None
    chosen = layers.matrices.where(list(map(bool, eps))) & layers.trained
    return layers.norms["matrix_gradients"] / vector(eps, layers.device), chosen


def _rms_over_eps(layers: StepLayers, among: Tensor) -> Tensor | None:
    if (found := _over_eps(layers)) is None:
        return None
    matrices, (ratios, chosen) = layers.matrices, found
    counts = matrices.norm_by_layer(matrices.entries.sqrt(), chosen & among)
    return matrices.norm_by_layer(ratios, chosen & among) / counts


@default(
    "Gradient RMS / eps",
    "RMS of the block's unclipped matrix gradients, divided by Adam's eps. Near or below 1, updates shrink.",
    "details",
)
def grad_rms_over_eps(layers: StepLayers) -> Tensor | None:
    return _rms_over_eps(layers, layers.matrices.every)


@default(
    "Query and key gradient RMS / eps", "grad_rms_over_eps for the query and key matrices alone.", "details"
)
def qk_grad_rms_over_eps(layers: StepLayers) -> Tensor | None:
    roles = layers.matrices.roles
    return _rms_over_eps(layers, roles["query"] | roles["key"]) if {"query", "key"} <= set(roles) else None


@default(
    "Smallest gradient RMS / eps", "grad_rms_over_eps for the block's matrix where it is smallest.", "details"
)
def min_grad_rms_over_eps(layers: StepLayers) -> Tensor | None:
    matrices = layers.matrices
    # A matrix of unknown role may be several fused ones, which would hide the smallest.
    if "other" in matrices.roles or (found := _over_eps(layers)) is None:
        return None
    ratios, chosen = found
    # The matrices of one role, such as SwiGLU's two inputs, count as one.
    smallest = torch.full((len(layers),), math.inf, device=layers.device)
    for role in matrices.roles.values():
        counts = matrices.norm_by_layer(matrices.entries.sqrt(), chosen & role)
        rms = matrices.norm_by_layer(ratios, chosen & role) / counts
        smallest = smallest.minimum(rms).where(counts > 0, smallest)
    return smallest.where(matrices.any_by_layer(chosen), math.nan)


@default("Weight norm", "Frobenius norm of the block's matrices before the step.", "details")
def weight_norm(layers: StepLayers) -> Tensor | None:
    matrices = layers.matrices
    return matrices.norm_by_layer(layers.norms["matrix_sizes"], matrices.every) if matrices.all else None


@default(
    "Update / weight",
    "Norm of the step's actual change to the block's matrices, divided by weight_norm.",
    "update",
)
def update_ratio(layers: StepLayers) -> Tensor | None:
    if not layers.matrices.all:
        return None
    size = layers.matrices.norm_by_layer(layers.norms["matrix_sizes"], layers.trained)
    change = layers.matrices.norm_by_layer(layers.norms["matrix_changes"], layers.trained)
    return change / size.where(size > 0, math.nan)


@default(
    "Unchanged weights",
    "Share of the entries of the block's bf16 or fp16 matrices that the step left exactly as they were.",
    "update",
    log_scale=False,
)
def unchanged_share(layers: StepLayers) -> Tensor | None:
    half = {m: x for m, x in (layers.changes or {}).items() if x.dtype in (torch.bfloat16, torch.float16)}
    if not half:
        return None
    changed, absent = {m: x.count_nonzero() for m, x in half.items()}, torch.zeros(())
    by_layer = [[m for m in block.matrices if m in half] for block in layers.layout.blocks]
    shares = [
        1 - sum((changed[m].to(layers.device) for m in own), absent) / sum(half[m].numel() for m in own)
        for own in by_layer
    ]
    return torch.stack([share.to(layers.device) for share in shares])


@shared
def _spectral(layers: StepLayers) -> Tensor:
    def whole(matrix: Matrix) -> Tensor | None:
        held = layers.matrices.weight(matrix)
        return layers.ranks.whole(matrix, held) if held.ndim == 2 and is_measurable(held) else None

    found = spectral_norms(map(whole, layers.matrices.all), layers.device)
    for place, matrix in enumerate(layers.matrices.all):
        if matrix.of_experts and not is_distributed(matrix.parameter) and is_measurable(matrix.parameter):
            found[place] = spectral_norms(matrix.parameter.detach(), layers.device).amax()
    return found


@default("Spectral norm", "Largest singular value among the block's matrices before the step.", "details")
def spectral_norm(layers: StepLayers) -> Tensor | None:
    if not (layers.matrices.all and layers.ranks.can_join):
        return None
    return layers.matrices.largest_by_layer(_spectral(layers), layers.matrices.every)


def _spectral_of(role: str, layers: StepLayers) -> Tensor | None:
    if not (role in layers.matrices.roles and layers.ranks.can_join):
        return None
    return layers.matrices.largest_by_layer(_spectral(layers), layers.matrices.roles[role])


DEFAULTS.extend(
    Formula(
        f"{role}_spectral_norm",
        f"{label} spectral norm",
        f"Largest singular value of the {words} matrix before the step.",
        "details",
        partial(_spectral_of, role),
    )
    for role, (label, words) in _ROLES.items()
)
