"""Import the other Transformer libraries that the tests and benchmarks compare with."""

import sys
from importlib import import_module
from types import ModuleType


def import_torchscale() -> tuple[type, type]:
    """torchscale's Encoder and EncoderConfig. Install it with `pip install --no-deps torchscale fairscale`.

    It imports timm for one function that is idle at drop-path rate 0, and timm needs a torchvision that does
    not load beside every build of torch. The stand-in is gone again afterwards, so no other library sees it.
    """
    stand_ins = {name: ModuleType(name) for name in ("timm", "timm.models", "timm.models.layers")}
    stand_ins["timm.models.layers"].drop_path = _drop_path
    missing = {name: module for name, module in stand_ins.items() if name not in sys.modules}
    sys.modules.update(missing)
    try:
        encoder = import_module("torchscale.architecture.encoder")
    finally:
        for name in missing:
            del sys.modules[name]
    return encoder.Encoder, import_module("torchscale.architecture.config").EncoderConfig


def _drop_path(x, rate, training):
    if rate:
        raise NotImplementedError("Drop path needs the real timm.")
    return x
