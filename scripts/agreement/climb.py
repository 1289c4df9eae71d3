"""Train the runs that the ladder of results/agreement/PLAN.md still lacks, one at a time and on one thread.

    python scripts/agreement/climb.py FOLDER_OF_THE_BOOKS

The books are those of `nltk.download("gutenberg")`, without chesterton-ball.txt and shakespeare-caesar.txt.
Each loss is appended to the table as its run ends, so stopping loses only the run in progress.
For several cores, start the same command once for each. They share the pairs out.
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from ladder import RESULTS, Ladder, Row, fingerprint, side_of

from normlab.ablations.trials import Trial, TrialResult, config_of
from normlab.config.overrides import spell
from normlab.data import load_corpus
from normlab.errors import NormlabError
from normlab.runs import Run
from normlab.trainer.launch import launch
from normlab.trainer.plan import ENDED


def train(text: str, trial: Trial) -> Row:
    with tempfile.TemporaryDirectory() as out:
        where = (text, spell("out", out), "device=cpu", "threads=1", "jobs=1")
        run = Run(launch(replace(trial, side=(*trial.side, *where)).config()).path)
        if run.summary["status"] not in ENDED:
            raise KeyboardInterrupt
        kept = {key: str(run.summary[key]) for key in ("outcome", "parameters", "cpu_s", "data_hash")}
        return kept | {"loss": f"{TrialResult.of(run).loss:.5f}", "settings": fingerprint(trial.config())}


def check_unchanged(ladder: Ladder, text: str) -> None:
    for row in {(row["rung"], row["side"]): row for row in ladder.rows.values()}.values():
        change = [] if row["side"] == "baseline" else row["side"].split()
        side, which = side_of(row["rung"], change), f"{row['side']} on the rung {row['rung']}"
        if fingerprint(Trial(side, float(row["lr"]), int(row["seed"])).config()) != row["settings"]:
            sys.exit(
                f"A default of {which} has changed since its runs. Restore it, or delete those runs' rows."
            )
        if not change and load_corpus(config_of((*side, text)), print).data_hash != row["data_hash"]:
            sys.exit(f"This is not the text that trained {which}, whose data_hash is {row['data_hash']}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text", help="the folder of the books")
    parser.add_argument("--runs", type=Path, default=RESULTS / "runs.csv", help="the table of losses")
    flags = parser.parse_args()
    text = spell("data.path", flags.text)
    ladder = Ladder(flags.runs, partial(train, text))
    check_unchanged(ladder, text)
    for rung, measured in ladder.climb():
        print(f"{rung}, {measured.pair.name}: {measured.difference:+.3f}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except NormlabError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on.")
