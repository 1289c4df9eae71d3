"""Whether this PyTorch can use the machine's NVIDIA GPUs, and why not."""

import os
import re
import shutil
import warnings

import torch

_INSTALL = "Install the build that PyTorch's Get Started page names for your GPU and driver."


def usable_gpus() -> int:
    return torch.cuda.device_count() if _has_cuda() and not _too_old() else 0


def why_unusable() -> str | None:
    """None if the GPUs work, or if the machine shows no sign of one."""
    build = f"PyTorch {torch.__version__}"
    if _has_cuda():
        return _too_old()
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return None
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:
        return f"{build} cannot use the GPU: {str(error).split('. ')[0].rstrip('.')}. {_INSTALL}"
    return None


def _has_cuda() -> bool:
    # `why_unusable` tells of an old driver once, and in fewer words.
    with warnings.catch_warnings(action="ignore"):
        return torch.cuda.is_available()


def _too_old() -> str | None:
    """Code for a compute capability runs on later GPUs, but never on earlier ones."""
    built_for = [
        int(found[1]) for name in torch.cuda.get_arch_list() if (found := re.match(r"sm_(\d+)", name))
    ]
    for index in range(torch.cuda.device_count() if built_for else 0):
        major, minor = torch.cuda.get_device_capability(index)
        if 10 * major + minor < min(built_for):
            return (
                f"PyTorch {torch.__version__} needs compute capability {min(built_for) / 10}, and the "
                f"{torch.cuda.get_device_name(index)} has {major}.{minor}. {_INSTALL} Or hide that GPU with "
                "CUDA_VISIBLE_DEVICES."
            )
    return None
