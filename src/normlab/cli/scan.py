"""`normlab scan ARGS`: statistics at initialisation across depths and methods, without training."""

from normlab.cli import measuring
from normlab.config import Config, meaning_of
from normlab.config.overrides import key_of
from normlab.errors import ConfigError

_DESCRIPTION = """\
Measure methods and depths at initialisation, without training. The settings are those of `normlab train`.

  normlab scan placement=pre,post,deep depth=6,48,200,1000
  normlab scan placement=post init=xavier,normal depth=6,12,48 seed=0,1,2
"""


def main(argv: list[str]) -> int:
    stem, overrides = measuring.parse("scan", _DESCRIPTION, argv)
    _refuse_training_settings(overrides)

    from normlab.sweeps.grid import expand

    grid = expand(overrides)

    from normlab.report import scan as report
    from normlab.sweeps.scan import scan

    measuring.measure_and_show(grid, scan, report, stem)
    return 0


def _refuse_training_settings(overrides: list[str]) -> None:
    for key in (key_of(override).lstrip("+") for override in overrides):
        # A misspelt key gets a better message later.
        known = key.partition(".")[0] in Config.model_fields or key.startswith(("hydra.", "hydra/"))
        if known and "scan" not in meaning_of(key).also_in:
            hint = " -o says where its files go." if key == "out" else ""
            raise ConfigError(f"{key} has no effect on a scan, which trains nothing.{hint}")
