"""Probe(stop=True) raises before a ruinous update, and leaves what it takes to run that step again."""

import math

import pytest
import torch
import torch.nn.functional as F

import normlab
from normlab.errors import NormlabError
from normlab.judge import explain
from normlab.runs import Run
from own_loops import Stock, batch, copying_loss, hooks, train


def same(weights, model):
    return all(torch.equal(weights[name], value) for name, value in model.state_dict().items())


@pytest.mark.parametrize(("factor", "reason"), [(math.nan, "not finite"), (1e4, "gradient norm is")])
def test_a_ruinous_step_is_not_applied_and_its_evidence_repeats_it(tmp_path, factor, reason):
    model, twin, losses = Stock(2, dropout=0.3), Stock(2, dropout=0.3), []

    def loss_of(model, step):
        losses.append(copying_loss(model, step))
        return losses[-1] * (factor if step == 7 else 1)

    torch.manual_seed(1)
    train(twin, None, 7)
    torch.manual_seed(1)
    with pytest.raises(NormlabError, match=f"before the update of step 8: .*{reason}.*evidence.pt"):
        train(model, tmp_path, 10, loss_of, stop=True)
    (path,) = tmp_path.glob("*/evidence.pt")
    evidence, run = torch.load(path, weights_only=True), Run(path.parent)
    assert same(evidence["weights"], twin) and same(evidence["weights"], model) and not hooks(model)
    assert (run.summary["status"], run.summary["outcome"], run.last_step) == ("stopped", "diverged", 8)
    assert "evidence.pt" in explain(run).text(999)
    assert not any("rate" in one.title for one in explain(run).suggestions)
    (call,) = evidence["calls"]
    torch.set_rng_state(call["cpu_rng"])
    logits = twin(*call["args"], **call["kwargs"])
    assert F.cross_entropy(logits.flatten(0, 1), batch(7)[0].flatten()) == losses[-1]


def test_a_scalers_skips_and_a_batch_without_targets_do_not_stop_the_run(tmp_path):
    def loss_of(model, step):
        tokens, _ = batch(step)
        labels = torch.full_like(tokens, -100) if step == 8 else tokens
        with torch.autocast("cpu", torch.float16):
            return F.cross_entropy(model(tokens).flatten(0, 1), labels.flatten())

    run = train(Stock(2), tmp_path, 12, loss_of, torch.amp.GradScaler("cpu", 2.0**22), stop=True)
    assert run.series("skipped")[1].any() and math.isnan(run.series("loss")[1][8])
    assert run.summary["status"] == "finished" and not list(run.path.glob("*.pt"))


def test_a_closure_is_stopped_before_its_optimiser_steps(tmp_path):
    model = Stock(2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def closure():
        (loss := copying_loss(model, 0) * math.inf).backward()
        return loss

    with pytest.raises(NormlabError, match="step 1"), normlab.Probe(model, tmp_path, stop=True) as probe:
        probe.step(optimizer.step(closure))
    assert same(Stock(2).state_dict(), model)
