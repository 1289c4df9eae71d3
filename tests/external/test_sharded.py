"""Probe on two ranks that each hold a part of the model, against one process. As a script, one of the ranks."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F

import normlab
from normlab.probe.weights import Weights
from own_loops import Stock, batch, copying_loss, train
from support import ROOT, child_env


def be_a_rank(folder, rank):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    mesh = dist.init_device_mesh("cpu", (2,))

    def sharded():
        model = Stock()
        for part in (*model.encoder.layers, model):
            fully_shard(part, mesh=mesh)
        return model

    def own_half(model, step):
        tokens = batch(step)[0].chunk(2)[rank]
        return F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())

    def failing(model, step):
        if (rank, step) == (1, 2):
            Weights.gradient_norms = None
        return own_half(model, step)

    def run(model, name, loss_of):
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, foreach=False)
        with normlab.Probe(model, folder / name, optimizer=optimizer) as probe:
            for step in range(5):
                (loss := loss_of(model, step)).backward()
                probe.step(loss)
                optimizer.step()
                optimizer.zero_grad()

    run(sharded(), "fsdp", own_half)
    model = Stock()
    for block in model.encoder.layers:
        parallelize_module(block, mesh, {"linear1": ColwiseParallel(), "linear2": RowwiseParallel()})
    run(model, "tensor", copying_loss)
    run(sharded(), "failed", failing)
    dist.destroy_process_group()


@pytest.mark.slow
def test_sharded_norms_are_whole_and_a_fault_on_one_rank_holds_up_none(tmp_path):
    env = child_env(PYTHONPATH=os.pathsep.join([str(ROOT / "src"), str(ROOT / "tests")]))
    ranks = [subprocess.Popen([sys.executable, __file__, tmp_path, rank], env=env) for rank in "01"]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    single = train(Stock(), tmp_path / "single", 5)
    fsdp, tensor, failed = normlab.load_runs(*(tmp_path / name for name in ("fsdp", "tensor", "failed")))
    for run in (fsdp, tensor):
        np.testing.assert_allclose(run.metrics, single.metrics, rtol=1e-4)
        for column in run.layer_columns:
            # The other columns are taken of the first rows of rank 0's batch.
            if column.endswith(("grad_norm", "eps", "weight_norm", "update_ratio", "stream_rms")):
                np.testing.assert_allclose(
                    run.layers[column], single.layers[column], rtol=1e-3, err_msg=column
                )
    assert fsdp.layer_columns == [name for name in single.layer_columns if "spectral" not in name]
    assert {"grad_norm", "key_grad_norm", "update_ratio"} <= set(tensor.layer_columns)
    assert "stream_rms" not in tensor.layer_columns
    assert (failed.last_step, failed.summary["status"]) == (2, "interrupted")
    assert "another rank" in failed.summary["notes"][0]


if __name__ == "__main__":
    be_a_rank(Path(sys.argv[1]), int(sys.argv[2]))
