"""`normlab frontier ARGS`: the highest learning rate that each configuration survives."""

import argparse

_DESCRIPTION = """\
For each combination of settings, find the highest learning rate at which the model still learns.

  normlab frontier placement=pre,post,deep depth=12,48

It takes the settings of `normlab train`; lr is the first rate tried. The trials are ordinary runs
with stop_dead=true, so repeating the command resumes an interrupted search.
"""


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "normlab frontier",
        usage="%(prog)s [--low RATE] [--high RATE] [--within FACTOR] [--best] [key=value ...]",
        description=_DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "--low", type=float, metavar="RATE", help="the lowest rate to try (default for AdamW: 1e-5)"
    )
    parser.add_argument(
        "--high", type=float, metavar="RATE", help="the highest rate to try (default for AdamW: 1)"
    )
    parser.add_argument(
        "--within",
        type=float,
        default=1.5,
        metavar="FACTOR",
        help="stop when the rates that learn and fail are at most this factor apart (default: 1.5)",
    )
    parser.add_argument("--best", action="store_true", help="also find the best rate, within a factor of 2")
    # Hydra's users type it wherever there are commas.
    parser.add_argument("-m", "--multirun", action="store_true", help=argparse.SUPPRESS)
    flags, overrides = parser.parse_known_args(argv)

    from normlab.api.searching import search_rates
    from normlab.report.tables import print_table
    from normlab.sweeps.progress import leader_console
    from normlab.sweeps.run import conclude, write_page

    found, swept, page = search_rates(overrides, flags.low, flags.high, flags.within, flags.best)
    if not swept.signal and found.runs:
        console = leader_console()
        console.print()
        print_table(found.table, console)
        write_page(found.runs, page)
    return conclude(swept)
