"""Lines of names and numbers, in the layouts of well-known training scripts."""

import numpy as np
import pytest

from foreign_logs import falling, one, pairs, table, verdict, write_table
from normlab import load_runs

ABOVE = """\
learning_rate = 6e-4
val_loss_every = 125
    val_loss = 0.0
    loss = F.cross_entropy(logits.view(-1, 50304), targets)
  min_loss_scale .............. 1.0
number of parameters: 10.65M, warmup steps 100
"""
# A training line, a validation line, and the other columns that they hold.
LAYOUTS = {
    "nanoGPT": (
        "iter {s}: loss {x:.4f}, time 16.42ms, mfu -100.00%",
        "step {s}: train loss 9.0000, val loss {v:.4f}",
        "",
    ),
    "speedrun": (
        "step:{s}/60 train_loss:{x:.4f} train_time:3088ms step_avg:nanms",
        "step:{s}/60 val_loss:{v:.4f} train_time:479ms step_avg:140.56ms",
        "",
    ),
    "llm.c": (
        "step {s:4}/60 | loss {x:.6f} (+nanz)| norm 1.5000 (-0.31z)| lr 1.00e-03 | 2551.58 ms | 39.4% bf16 MFU",
        "val loss {v:.6f}",
        "lr grad_norm",
    ),
    "llm.c's file": ("s:{s} trl:{x:.4f} lr:0.001000 norm:1.500", "s:{s} tel:{v:.4f}", "lr grad_norm"),
    "Megatron": (
        " [2025-01-02 03:04:05] iteration {s:8}/      60 | elapsed time per iteration (ms): 61947.6 | learning rate: "
        "1.000E-03 | lm loss: {x:.6E} | loss scale: 65536.0 | grad norm: 1.500 | number of nan iterations:   0 |",
        " validation loss at iteration {s} | lm loss value: {v:.6E} | lm loss PPL: 1.040253E+01 |",
        "lr grad_norm",
    ),
    "torchtitan": (
        "[rank0]:[titan] 2025-01-02 03:04:05,708 - root - INFO - \x1b[31mstep: {s:2}  \x1b[32mloss: {x:7.4f}  "
        "\x1b[38;2;180;60;0mgrad_norm:  1.5000  memory: 87.87GiB(62.89%)  tps: 5,756\x1b[39m",
        "[rank0]:[titan] 2025-01-02 03:04:05,708 - root - INFO - validate step: {s:2}  loss: {v:7.4f}",
        "grad_norm",
    ),
    "fairseq": (
        "2025-01-02 03:04:05 | INFO | train_inner | epoch 001:  7 / 282 loss={x:.3f}, nll_loss=1.2, num_updates={s}, "
        "lr=0.001, gnorm=1.5, loss_scale=128",
        "2025-01-02 03:04:05 | INFO | valid | epoch 001 | loss {v:.3f} | nll_loss 1.1 | num_updates {s} | best_loss 1\n"
        "2025-01-02 03:04:05 | INFO | train | epoch 001 | loss 9 | nll_loss 1.2 | num_updates {s}",
        "lr grad_norm",
    ),
    "fairseq's JSON": (
        '03:04:05 | INFO | train_inner | {{"epoch": 1, "update": 0.5, "loss": "{x}", "num_updates": "{s}"}}',
        '03:04:05 | INFO | valid | {{"epoch": 1, "valid_loss": "{v}", "valid_num_updates": "{s}"}}',
        "",
    ),
    "a loop": (
        "Epoch [1/1], Step [{s}/60], Loss: tensor({x:.4f}, device='cuda:0'), LR: [0.001]",
        "Test set: Average loss: {v:.4f}, Accuracy: 9000/10000 (90%)",
        "lr",
    ),
    "ImageNet": (
        "Epoch: [0] batch {s}\tid 9f3c{s:04x}\tLoss {x:.4e} (9.0)",
        "Test: [4/5]\tLoss {v:.4e} (9.0)",
        "",
    ),
    "Keras": ("Epoch {s}/60\n100/100 - 3s - 30ms/step - loss: {x}", "val_loss: {v}", ""),
    "a box": (
        "------\n| loss      | {x}  |\n| step      | {s}  |",
        "| val_loss  | {v} |\n| step      | {s}  |",
        "",
    ),
    "tqdm": (" 5%|█| {s}/60 [00:10<03:00, 9.1it/s, loss={x}]\r" * 2, "val_loss = {v}", ""),
    "JSON Lines": (
        '{{"current_steps": {s}, "loss": {x}, "time": "0:00:24"}}',
        '{{"current_steps": {s}, "eval_loss": {v}}}',
        "",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_printed_log_gives_its_numbers_and_nothing_else(layout, tmp_path):
    training, validation, others = LAYOUTS[layout]
    loss, lines = falling(60).round(3), [ABOVE]
    loss[57:] = np.nan
    for step, x in enumerate(loss, 1):
        lines.append(training.format(s=step, x=x))
        if step % 20 == 0:
            lines += [
                validation.format(s=step, v=100 / step + 1 / 3),
                f"saving checkpoint {step} to out/ckpt_3.pt",
            ]
    run = one(table(tmp_path, "\n".join(lines) + "\n", "slurm-17.out"))
    np.testing.assert_equal(pairs(run), dict(enumerate(loss, 1)))
    assert pairs(run, "val_loss") == pytest.approx({20: 16 / 3, 40: 17 / 6, 60: 2}, abs=1e-3)
    assert list(run.summary["columns"])[3:] == others.split()
    assert all(
        pairs(run, role) == dict.fromkeys(range(1, 61), {"lr": 0.001, "grad_norm": 1.5}[role])
        for role in others.split()
    )
    assert verdict(run) == ("diverged", {"non_finite": 58})


@pytest.mark.parametrize(
    ("line", "columns"),
    [
        (
            "(Runner pid=9) step:{s} - actor/kl_loss:np.float64(0.1) - actor/pg_loss:np.float64(-0.25) - "
            "actor/entropy_loss:0.4 - critic/rewards/mean:0.5 - critic/rewards/max:1.0 - timing_s/step:12.5",
            {"step": "step", "loss": "actor/pg_loss", "reward": "critic/rewards/mean", "kl": "actor/kl_loss"},
        ),
        (
            "{{'objective/kl': 0.1, 'objective/non_score_reward': 9, 'objective/rlhf_reward': 0.5, "
            "'loss/policy_avg': -0.25, 'loss/value_avg': 3.4, 'val/ratio_var': nan, 'episode': {s}, 'epoch': 0.33}}",
            {
                "step": "episode",
                "loss": "loss/policy_avg",
                "reward": "objective/rlhf_reward",
                "kl": "objective/kl",
            },
        ),
    ],
    ids=["verl", "TRL"],
)
def test_a_policys_lines(line, columns, tmp_path):
    run = one(table(tmp_path, "".join(line.format(s=step) + "\n" for step in (1, 2)), "ppo.log"))
    assert run.summary["columns"] == columns
    assert run.metrics.to_dict("list") == {
        "step": [1, 2],
        "loss": [-0.25] * 2,
        "reward": [0.5] * 2,
        "kl": [0.1] * 2,
    }


def test_a_nan_that_a_script_stops_on_counts_without_a_step(tmp_path):
    lines = [f"step {step} loss {loss}" for step, loss in enumerate(falling(20), 1)]
    run = one(table(tmp_path, "\n".join([*lines, "Loss is nan, stopping training"]), "a.log"))
    assert verdict(run) == ("diverged", {"non_finite": 21})


def test_a_log_without_a_training_loss_is_judged_by_its_validation_loss(tmp_path):
    run = one(
        table(tmp_path, ABOVE + "step:0 val_loss:10.8\nstep:1 time:5ms\nstep:125 val_loss:4.3\n", "a.txt")
    )
    assert (pairs(run), list(run.summary["columns"])) == ({0: 10.8, 125: 4.3}, ["step", "loss"])


def test_other_names_are_read_when_given(tmp_path):
    path = table(tmp_path, "t=1 cost=2.5\nt=2 cost=-2,25\n", "a.txt")
    assert pairs(one(path, loss="cost", step="t")) == {1: 2.5, 2: -2.25}


def test_a_folder_gives_its_printed_logs_unless_they_repeat_the_log_below(tmp_path):
    printed = "".join(f"step {step} loss 2\n" for step in range(5))
    for name in ("a", "b/version_0"):
        (tmp_path / name).mkdir(parents=True)
        table(tmp_path / name[0], printed, f"{name[0]}.log")
    table(tmp_path, "The loss is 3 at most.\n", "notes.txt")
    write_table(tmp_path / "b/version_0/metrics.csv", falling(5))
    assert [run.name for run in load_runs(tmp_path)] == ["a", "version_0"]
