"""The last checkpoint from before a run's first finding outlives `checkpoint.keep`."""

import numpy as np
import pytest

from normlab.cli.main import main
from normlab.judge import judge
from normlab.runs import Run, RunWriter
from normlab.trainer import checkpoints
from normlab.trainer.pruning import Pruner
from processes import only_run
from support import QUICK, configure


def record(folder, fault, at, steps, every):
    """Writes a history step by step, with sharded checkpoints. Returns the most that were ever kept."""
    config = configure(f"steps={steps}", f"checkpoint.every={every}", "checkpoint.keep=1", "eval.every=10")
    pruner, most = Pruner(config), 0
    with RunWriter(folder) as writer:
        writer.begin(config.flat())
        for now in range(every, steps + 1, every):
            new = np.arange(now - every + 1, now + 1)
            loss = 3 - new / steps + 2 * (new == at) * (fault == "spike")
            writer.append("steps", ["loss"], new, loss[:, None])
            first = np.where((new >= at) & (fault == "vanishing"), 1e-9, 1.0)
            writer.append("layers", ["grad_norm"], new, np.stack([first, np.ones(every)], 1)[..., None])
            if len(rare := new[new % 50 == 0]):
                alike = np.where((rare >= at) & (fault == "token_collapse"), 1.0, 0.1)
                writer.append("details", ["token_similarity"], rare, np.stack([alike, alike], 1)[..., None])
            if len(tens := new[new % 10 == 0]):
                worse = np.maximum(0, tens - at) * (fault == "overfitting") * 3
                writer.append("val_loss", ["val_loss"], tens, (3 + (worse - tens) / steps)[:, None])
            checkpoints.path_of(folder, now).with_suffix(".shards").mkdir(parents=True)
            checkpoints.path_of(folder, now).touch()
            pruner.prune(Run(folder), now, ended=False)
            most = max(most, len(Run(folder).checkpoints))
        pruner.prune(Run(folder), steps, ended=True)
    return most


@pytest.mark.parametrize(
    ("fault", "at", "steps", "every", "healthy"),
    [
        ("none", 0, 200, 10, []),
        ("spike", 61, 200, 10, [60]),
        ("spike", 60, 200, 10, [50]),
        # These show only after later checkpoints have been saved.
        ("vanishing", 59, 200, 10, [50]),
        ("token_collapse", 100, 200, 10, [50, 90]),
        ("overfitting", 50, 200, 10, [50]),
        ("vanishing", 3333, 10_000, 100, [3300]),
    ],
)
def test_the_last_healthy_checkpoint_stays_with_its_shards(tmp_path, fault, at, steps, every, healthy):
    assert record(tmp_path, fault, at, steps, every) <= 10
    run = Run(tmp_path)
    assert [finding.kind for finding in judge(run).findings] == [fault] * bool(healthy)
    assert list(run.checkpoints) == [*healthy, steps]
    assert sorted(path.with_suffix(".pt") for path in tmp_path.glob("*/*.shards")) == [
        *run.checkpoints.values()
    ]


def test_a_real_run_can_be_branched_from_before_its_first_finding(tmp_path, capsys):
    settings = ["recipe=classic", "lr=1", "warmup=40", "steps=40", "probe.detail_every=2", "threads=1"]
    saving = ["checkpoint.every=2", "checkpoint.keep=1", "judge.attention_logit=10", f"out={tmp_path}"]
    assert main(["train", *QUICK, *settings, *saving]) == 0
    run = only_run(tmp_path)
    first = min(finding["step"] for finding in run.summary["findings"])
    assert 2 < first < 30 and len(run.checkpoints) <= 4
    healthy = max(step for step in run.checkpoints if step < first)
    assert healthy >= first - 2
    assert main(["train", f"resume={run.path}", f"resume_step={healthy}", "lr=1e-3"]) == 0
    assert "replayed" not in capsys.readouterr().out
