"""Train many small runs in one set of processes, and compare their whole records."""

import numpy as np
import yaml

from normlab import load_runs
from processes import on_ranks
from support import QUICK

# Adam's usual eps would scale rounding noise up to whole steps, and rounding can tip a ReLU over its kink.
# The validation text makes three batches, which two ranks cannot share equally.
SMOOTH = [
    *QUICK,
    *("batch_size=6", "steps=4", "warmup=0", "adam_eps=1e-4", "activation=gelu", "threads=1"),
    *("eval.every=2", "eval.tokens=288", "probe.detail_every=2", "checkpoint.every=2"),
]


def as_experiment(folder, cases):
    """The settings that train each case, such as "placement=post optimizer=muon". Use them from `folder`."""
    parts = {
        f"case{i}": {k: yaml.safe_load(v) for k, v in _pairs(case.split())} for i, case in enumerate(cases)
    }
    shared = {key: yaml.safe_load(value) for key, value in _pairs(SMOOTH)}
    (folder / "experiments").mkdir(exist_ok=True)
    (folder / "experiments" / "cases.yaml").write_text(yaml.safe_dump(shared | {"parts": parts}))
    return ["experiment=cases"]


def _pairs(settings):
    return (setting.split("=") for setting in settings)


def train_on(ranks, *settings, quiet=True, **options):
    """With `quiet`, all ranks but the first must be silent."""
    codes, said = zip(
        *(rank.finish() for rank in on_ranks(ranks, "train", *settings, **options)), strict=True
    )
    assert not any(codes) and not (quiet and any(said[1:])), "\n".join(said)


def assert_same_record(run, expected, tolerance=2e-4):
    """Every column at every step, each within `tolerance` of its largest value."""
    assert (run.name, run.summary["status"]) == (expected.name, "finished")
    for key in ("outcome", "parameters", "notes"):
        assert run.summary[key] == expected.summary[key], (run.name, key)
    for ours, theirs in ((run.metrics, expected.metrics), (run.layers, expected.layers)):
        assert list(ours) == list(theirs), run.name
        for column in ours:
            # These are differences of numbers near 1 or above, and carry those numbers' rounding.
            least = 0.05 if column in ("drop_loss_delta", "drop_loss_error", "stream_mean") else 0
            scale = max(least, theirs[column].abs().fillna(0).max())
            message = f"{column} of {run.name}, {run.summary['overrides']}"
            np.testing.assert_allclose(ours[column], theirs[column], 0, tolerance * scale, err_msg=message)


def assert_same_records(folder, expected, count, **options):
    runs = load_runs(folder)
    assert len(runs) == count
    for run, other in zip(runs, load_runs(expected), strict=True):
        assert {"update_ratio", "spectral_norm", "attn_entropy", "lens_loss", "drop_loss_delta"} < {
            *run.layers
        }
        assert_same_record(run, other, **options)
    return runs
