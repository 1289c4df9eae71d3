"""`normlab scan ARGS`: statistics at initialisation across depths and methods, without training."""

from normlab.cli import measuring

_DESCRIPTION = """\
Measure methods and depths at initialisation, without training. The settings are those of `normlab train`.

  normlab scan placement=pre,post,deep depth=6,48,200,1000
  normlab scan placement=post init=xavier,normal depth=6,12,48 seed=0,1,2
"""


def main(argv: list[str]) -> int:
    stem, overrides = measuring.parse("scan", _DESCRIPTION, argv)

    from normlab.api.scanning import grid_to_scan

    grid = grid_to_scan(overrides)

    from normlab.report import scan as report
    from normlab.sweeps.scan import scan

    measuring.measure_and_show(grid, scan, report, stem)
    return 0
