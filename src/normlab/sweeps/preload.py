"""Imported once by the process that forks the workers, so that none of them pays for the imports.

Nothing here may start a thread pool or CUDA: neither survives a fork.
"""

import contextlib
import gc
import importlib
import os
import pkgutil
import signal

# A signal to the whole process group is for the sweep and its workers. This process ends with the sweep.
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")

# The trainer comes first, as it sets a variable that torch reads.
_PACKAGES = ("trainer", "model", "probe", "optim", "judge")
_MODULES = (
    # Compiling, `recompute` and DDP import it.
    "torch._dynamo",
    "normlab.sweeps.worker",
    "normlab.sweeps.alone",
    "normlab.loggers.tensorboard",
    "normlab.loggers.heat_map",
)


def _load() -> None:
    # Every module is imported now, so that a file edited during the sweep changes no run.
    names = list(_MODULES)
    for package in (importlib.import_module(f"normlab.{name}") for name in _PACKAGES):
        names += [module.name for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    for name in names:
        with contextlib.suppress(Exception):
            importlib.import_module(name)


# A broken module is reported by the runs that need it.
with contextlib.suppress(Exception):
    _load()
# The collector would otherwise copy all that was imported into each worker.
gc.freeze()
