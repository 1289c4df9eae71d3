"""Probe's mirrors in TensorBoard and W&B."""

import numpy as np
import pytest
import wandb
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from own_loops import Stock, copying_loss, train
from wandb_files import as_dict, wandb_records


def history(folder):
    return [as_dict(record.history.item) for record in wandb_records(folder) if record.HasField("history")]


def test_both_mirrors_hold_every_step(tmp_path):
    run = train(Stock(), tmp_path, 23, logger="all")
    shown = EventAccumulator(str(run.path)).Reload().Scalars("curves/loss")
    sent = [row["curves/loss"] for row in history(run.path) if "curves/loss" in row]
    for mirrored in ([event.value for event in shown], sent):
        np.testing.assert_allclose(mirrored, run.metrics.loss)
    assert wandb.run is None


@pytest.mark.parametrize(("every", "numbered"), [(1, True), (5, True), (1, False), (5, False), (99, False)])
def test_the_users_own_wandb_run_is_joined_and_loses_nothing(every, numbered, tmp_path):
    def loss_of(model, step):
        if step and step % every == 0:
            wandb.log({"mine": step}, step=step - 1 if numbered else None)
        return copying_loss(model, step)

    with wandb.init(dir=tmp_path) as own:
        run = train(Stock(), tmp_path / "runs", 12, loss_of, logger="wandb")
        assert (wandb.run, own.summary["normlab/outcome"]) == (own, "undecided")
        wandb.log({"mine": 12}, step=11 if numbered else None)
    rows = history(tmp_path)
    assert [row["mine"] for row in rows if "mine" in row] == [*range(every, 12, every), 12]
    sent = {row["normlab/step"]: row["normlab/curves/loss"] for row in rows if "normlab/curves/loss" in row}
    assert sent == dict(zip(range(1, 13), run.metrics.loss, strict=True))
    assert not (run.path / "wandb").exists()
