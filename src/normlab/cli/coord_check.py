"""`normlab coord-check ARGS`: activations and their change over the first steps, against width and depth."""

from normlab.cli import measuring
from normlab.config import meaning_of
from normlab.config.overrides import key_of
from normlab.errors import ConfigError

_DESCRIPTION = """\
Train each model for ten steps at a constant rate, and check that its activations and their updates keep
their size as the model gets wider or deeper. The settings are those of `normlab train`. By default the
check averages three seeds and, unless you give several widths or depths, uses width=32,64,128,256.

  normlab coord-check parametrization=standard,mup
  normlab coord-check parametrization=standard,completep depth=2,8,32 optimizer=adamw,muon
"""
_DEFAULTS = ["steps=10", "warmup=0", "schedule=constant", "seed=0,1,2"]
_UNUSED = (
    "out",
    "fresh",
    "resume",
    "resume_step",
    "logger",
    "wandb",
    "checkpoint",
    "probe",
    "stop_dead",
    "hydra",
)


def main(argv: list[str]) -> int:
    stem, overrides = measuring.parse("coord-check", _DESCRIPTION, argv)
    keys = [key_of(override).lstrip("+") for override in overrides]
    for key in keys:
        unused = key.replace("/", ".").partition(".")[0] in _UNUSED or key == "eval.every"
        if unused or meaning_of(key).decides in ("stop", "verdict"):
            raise ConfigError(
                f"{key} has no effect on a coordinate check, which keeps no run. -o says where its files go."
            )

    from normlab.sweeps.grid import expand

    grid = expand([*_DEFAULTS, *overrides, "probe.every=0"])
    if not {"width", "depth"} & set(grid.swept) and "width" not in keys:
        grid = expand([*_DEFAULTS, *overrides, "probe.every=0", "width=32,64,128,256"])
    from normlab.report import coord_check as report
    from normlab.sweeps.coord_check import coord_check

    measuring.measure_and_show(grid, coord_check, report, stem)
    return 0
