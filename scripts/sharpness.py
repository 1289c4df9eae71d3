"""Does statistic=sharpness warn of a blow-up earlier than the gradient norm does?

    python scripts/sharpness.py

Each run warms up for four fifths of its steps, towards a rate that may be too high. It has blown up from the first
of five steps in a row whose loss is not finite, or half a nat above the best median of ten earlier steps. An alarm's
threshold is the highest value that a healthy run of seed 0 reaches after step 30, and the other seeds score it.
"Healthy" is every run that did not blow up, or else, as was chosen after seeing that score, every run that learned.
"""

import argparse
import itertools

import numpy as np
import pandas as pd

import normlab

SHARED = "recipe=classic objective=clm depth=4 width=32 steps=250 warmup=0.8 clip=0 statistic=sharpness"
SHARED += " probe.detail_every=2 eval.every=250 checkpoint.every=0 logger=none jobs=1 threads=1"
RATES = {
    "placement=pre": (0.01, 1.0),
    "placement=post": (0.01, 0.2),
    "norm=none": (0.01, 0.1),
    "optimizer=sgd": (0.1, 5.0),
}
SEEDS, FIRST = (0, 1, 2), 30


def blow_up(loss):
    best = loss.rolling(10).median().cummin().ffill().shift()
    is_bad = ~np.isfinite(loss) | (loss > best + 0.5)
    # A run ends at its first NaN.
    lasting = is_bad[::-1].rolling(5, min_periods=1).min()[::-1].astype(bool)
    return lasting.idxmax() if lasting.any() else None


def signals(run):
    series = {
        name: pd.Series(*run.series(name)[::-1]) for name in ("loss", "grad_norm", "rate_over_critical")
    }
    norm = series["grad_norm"]
    found = {
        "rate over the critical rate": series["rate_over_critical"],
        "gradient norm over its median of 30 steps": norm / norm.rolling(FIRST).median().shift(),
    }
    return (
        run.summary["outcome"],
        blow_up(series["loss"]),
        {name: one[one.index > FIRST] for name, one in found.items()},
    )


def score(name, tuning, scored):
    limit = max(found[name].max() for step, found in tuning if step is None)
    alarms = [(step, min(found[name].index[found[name] > limit], default=np.inf)) for step, found in scored]
    leads = [step - alarm for step, alarm in alarms if step is not None]
    false = [alarm < np.inf for step, alarm in alarms if step is None]
    early = [lead for lead in leads if lead > 0]
    lead = f"{np.median(early):.0f}" if early else "-"
    return f"{limit:.2f} | {len(early)} of {len(leads)} | {lead} | {sum(false)} of {len(false)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", default="results/runs/sharpness")
    out, tuning, scored = parser.parse_args().out, [], []
    for seed, (setting, rates) in itertools.product(SEEDS, RATES.items()):
        for lr in rates:
            run = normlab.train([*SHARED.split(), setting], lr=lr, seed=seed, out=out)
            (scored if seed else tuning).append(signals(run))
    print(
        "| Healthy runs | Signal | Threshold | Warned before the blow-up | Median lead, in steps | False alarms |"
    )
    print("| --- " * 6 + "|")
    for healthy in ("did not blow up", "learned"):
        kept = [
            [
                (step, found)
                for outcome, step, found in half
                if step or healthy != "learned" or outcome == healthy
            ]
            for half in (tuning, scored)
        ]
        for name in tuning[0][2]:
            print(f"| {healthy} | {name} | {score(name, *kept)} |")


if __name__ == "__main__":
    main()
