"""How often the call made at a quarter of a run agrees with its end. Prints Markdown.

    python scripts/scorecard.py [TEXT_FILE ...]

The runs take turns on the built-in text and the given files. None of them, and none of their seeds, played a
part in choosing the thresholds. Runs that are already in the output folder are not trained again.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from normlab.config.compose import compose
from normlab.config.overrides import spell
from normlab.config.parse import single_values
from normlab.judge import forecast, is_dead, judge
from normlab.judge.record import Record
from normlab.report.tables import TextTable, markdown_table
from normlab.runs import Run
from normlab.train.launch import launch

CALL_AT = 0.25
FIRST_SEED = 100
COMMON = ["logger=none", "threads=1", "checkpoint.every=0", "eval.every=300", "eval.tokens=8192"]
# The thresholds were chosen under these, and the published figures do not move with the defaults.
COMMON += ["rope_base=100", "mask_rate=0.15"]
# What a recipe is meant to show is not its label: the end of the run is.
RECIPES = """
depth=3 lr=2.5e-3
depth=4 lr=2e-3 norm=rmsnorm
depth=6 lr=2e-3 placement=deep
depth=4 lr=2e-3 placement=sandwich
depth=4 lr=2.5e-3 placement=rezero
depth=3 lr=2.5e-3 placement=olmo2
depth=4 lr=2e-3 placement=keel
depth=3 lr=2e-3 norm=batchnorm
depth=4 lr=2e-3 placement=lnscale
depth=5 lr=2e-3 placement=admin
depth=3 lr=3e-3 placement=subln schedule=wsd
depth=3 lr=3e-3 norm=scalenorm schedule=linear
depth=3 lr=4e-3 objective=clm
depth=3 lr=2e-3 placement=ngpt
depth=4 lr=2e-3 placement=post
depth=4 lr=1.5e-3 placement=post warmup=0 schedule=constant
depth=5 lr=2e-3 placement=post steps=600 width=32
depth=6 lr=2e-3 placement=post norm=rmsnorm schedule=wsd steps=500 width=32
depth=6 lr=3e-3 placement=post init=normal warmup=0
depth=4 lr=1.5e-3 placement=post attention=realformer
depth=4 lr=1.5e-3 placement=resi_dual
depth=3 lr=7.5e-3 warmup=0
depth=3 lr=1.5e-3 warmup=0.5
depth=5 lr=4e-3 placement=deep warmup=0
depth=16 lr=3e-3 placement=post width=32
depth=10 lr=5e-3 placement=post norm=rmsnorm warmup=0 width=32
depth=8 lr=1e-2 placement=post init=normal warmup=0 width=32
depth=8 lr=3e-3 shortcut=none width=32
depth=6 lr=4e-2 placement=deep width=32
depth=6 lr=2e-2 placement=admin width=32
depth=4 lr=3e-2 placement=mixln width=32
depth=3 lr=0.1 norm=rmsnorm width=32
depth=3 lr=0.5 placement=sandwich width=32
depth=3 lr=2e-4 width=32
depth=4 lr=4e-4 placement=layerscale width=32
depth=6 lr=3e-3 placement=post norm=dyt width=32
depth=8 lr=0.05 norm=none clip=0 width=32
depth=12 lr=0.02 norm=none clip=0 width=32
depth=16 lr=0.01 norm=none clip=0 warmup=0 width=32
depth=6 lr=0.2 norm=none clip=0 objective=clm width=32
depth=4 lr=0.1 norm=none schedule=constant width=32
depth=6 lr=0.05 norm=none clip=0 placement=post activation=gelu width=32
depth=4 lr=0.03 norm=none clip=0 activation=swiglu warmup=0.5 width=32
depth=8 lr=0.3 placement=rezero clip=0 width=32
depth=6 lr=0.2 placement=layerscale norm=none clip=0 width=32
depth=3 lr=3 schedule=constant width=32
depth=3 lr=10 norm=rmsnorm width=32
depth=3 lr=2 norm=dyt schedule=constant clip=0 width=32
""".strip().splitlines()
KINDS = ("healthy", "recovered late", "stalled", "diverged")


def train(number, recipe, texts, out):
    text = texts[number % len(texts)]
    where = [spell("out", str(out)), *([spell("data.path", str(text))] if text else [])]
    asked = single_values([*COMMON, *recipe.split(), f"seed={FIRST_SEED + number}", *where])
    # Collapsing drops mask_rate from the causal runs.
    config = compose(asked, collapse=True)
    return Run(launch(config).path), text.name if text else "built-in"


def kind_of(run):
    """A run recovered late if it learned despite a fault, or sat on the floor for 40% of its steps."""
    verdict = judge(run)
    if verdict.outcome != "learned":
        return verdict.outcome
    faulty = {finding.kind for finding in verdict.findings} & {"vanishing", "token_collapse", "exploding"}
    return (
        "recovered late" if faulty or Record(run, upto=int(0.4 * run.last_step)).gap() > -0.1 else "healthy"
    )


def score(run):
    steps = run.config["steps"]
    stop = next((step for step in range(10, run.last_step, 10) if is_dead(run, upto=step)), None)
    call = forecast(run, upto=int(CALL_AT * steps))
    return {"kind": kind_of(run), "end": judge(run).outcome, "call": call, "stop": stop}


def report(scores):
    runs, right, stopped = Counter(), Counter(), Counter()
    for one in scores:
        for kind in (one["kind"], "all"):
            runs[kind] += 1
            right[kind] += one["call"] == one["end"]
            stopped[kind] += one["stop"] is not None
    rows = [
        [kind, str(runs[kind]), f"{right[kind]} ({right[kind] / runs[kind]:.1%})", str(stopped[kind])]
        for kind in (*KINDS, "undecided", "all")
        if runs[kind]
    ]
    misses = [
        [one["recipe"], one["text"], one["call"] or "no call", one["end"]]
        for one in scores
        if one["call"] != one["end"]
    ]
    tables = [
        TextTable(
            "", ["End of the run", "Runs", f"Called right at {CALL_AT:.0%}", "stop_dead would stop"], rows
        ),
        TextTable("", ["Miss", "Text", "Call", "End"], misses),
    ]
    return "\n\n".join(markdown_table(table) for table in tables if table.rows)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("texts", nargs="*", type=Path, metavar="TEXT_FILE")
    parser.add_argument("--out", type=Path, default=Path("results/runs/scorecard"))
    parser.add_argument("--quick", action="store_true", help="two runs only")
    arguments = parser.parse_args()
    scores = []
    for number, recipe in enumerate([RECIPES[0], RECIPES[36]] if arguments.quick else RECIPES):
        run, text = train(number, recipe, [None, *arguments.texts], arguments.out)
        scores.append({"recipe": recipe, "text": text, **score(run)})
        print(number + 1, *scores[-1].values(), sep="  ", file=sys.stderr, flush=True)
    print(report(scores))


if __name__ == "__main__":
    main()
