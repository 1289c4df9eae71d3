"""The flags that name the columns of another tool's log, shared by explain, compare and report."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from normlab.runs.log_columns import ColumnChoice


def add_log_flags(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group(
        "columns of another tool's log, if normlab cannot tell them by their names"
    )
    flags.add_argument("--loss", metavar="NAME", help="the column of the training loss")
    flags.add_argument("--val-loss", metavar="NAME", help="the column of the validation loss")
    flags.add_argument("--step", metavar="NAME", help="the column that counts the steps")
    flags.add_argument("--run", dest="log_run", metavar="NAME", help="one of the several runs in a log")


def chosen_columns(arguments: argparse.Namespace) -> "ColumnChoice":
    from normlab.runs.log_columns import ColumnChoice

    return ColumnChoice(arguments.loss, arguments.val_loss, arguments.step, arguments.log_run)
