"""No record of a log is dropped in silence, however runs were interleaved, resumed or cut."""

import json
import random
import re

import numpy as np
import pytest
import torch
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.util.tensor_util import make_tensor_proto
from torch.utils.tensorboard import SummaryWriter

from foreign_logs import falling, one, pairs, table, verdict
from normlab import load_runs
from normlab.cli.main import main
from normlab.errors import RunError
from normlab.judge import explain


def csv(folder, header, rows, end="\n"):
    return table(folder, "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + end)


def notes(run):
    return " ".join(run.summary["notes"])


def left_out(*runs):
    """A note on the file is repeated in each of its runs, and one on their steps is each run's own."""
    said = [
        (run.name * ("back from" in note or "alone" in note), note)
        for run in runs
        for note in run.summary["notes"]
    ]
    return sum(int(n) for _, note in set(said) for n in re.findall(r"^Left out (\d+) record", note))


@pytest.mark.parametrize(
    ("column", "labels", "names"),
    [
        ("run", "ab", "ab"),
        ("variant", "ab", "ab"),
        ("seed", [1, 2], ["seed=1", "seed=2"]),
        ("lr", [1, 2], ["lr=1", "lr=2"]),
    ],
)
def test_interleaved_runs_are_told_apart(column, labels, names, tmp_path, capsys):
    rows = [
        (label, step, "nan" if label == labels[1] and step >= 500 else loss)
        for step, loss in zip(range(10, 1010, 10), falling(100), strict=True)
        for label in labels
    ]
    path = csv(tmp_path, f"{column},step,loss", rows)
    assert {run.name: verdict(run) for run in load_runs(path)} == {
        names[0]: ("undecided", {}),
        names[1]: ("diverged", {"non_finite": 500}),
    }
    assert main(["explain", str(path)]) == 2
    assert f"--run {names[1]}  (diverged)" in capsys.readouterr().err
    assert main(["explain", str(path), "--run", names[1]]) == 0
    with pytest.raises(RunError, match="No log has a run named 'c'"):
        load_runs(path, run="c")


@pytest.mark.parametrize(("column", "labels"), [("phase", ["warmup", "train"]), ("micro_batch", [0, 1])])
def test_some_labels_part_no_run_and_cost_no_record(column, labels, tmp_path):
    rows = [
        (step // 2 if column != "phase" else step, labels[step % 2], loss)
        for step, loss in enumerate(falling(40))
    ]
    assert list(pairs(one(csv(tmp_path, f"step,{column},loss", rows))).values()) == falling(40).tolist()


def test_runs_that_no_column_tells_apart_keep_their_nans(tmp_path):
    rows = [
        (step, x)
        for step, loss in enumerate(falling(100))
        for x in (loss, "nan" if step >= 50 else loss + 0.01)
    ]
    run = one(csv(tmp_path, "step,loss", rows))
    assert (run.summary["outcome"], run.last_step) == ("diverged", 200)
    assert "several ranks or runs" in notes(run)


def test_a_wandb_export_gives_every_run_that_has_values(tmp_path):
    header = ",".join(["Step", *(f"{run} - loss{end}" for run in "aab" for end in ("", "__MIN", "__MAX"))])
    runs = load_runs(csv(tmp_path, header, [(step, *[3] * 3, *[4] * 3, "", "", "") for step in (1, 2)]))
    assert {run.name: pairs(run) for run in runs} == {"a": {1: 3, 2: 3}, "a (2)": {1: 4, 2: 4}}
    assert "'b' in the same log has no loss" in notes(runs[0])


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("step,split,loss,lr", [(1, "train", 3, 0.1), (2, "train", 2, 0.1), (2, "val", 5, "")]),
        (
            "key,value,step",
            [("loss", 3, 1), ("lr", 0.1, 1), ("loss", 2, 2), ("lr", 0.1, 2), ("val_loss", 5, 2)],
        ),
        (
            "phase,metric,step,value",
            [
                ("Valid", "loss", 2, 5),
                *(
                    ("Train", k, s, v)
                    for k, s, v in [("loss", 1, 3), ("loss", 2, 2), ("lr", 1, 0.1), ("lr", 2, 0.1)]
                ),
            ],
        ),
        ("step,loss - train,loss - val,lr,time - s", [(1, 3, "", 0.1, 9), (2, 2, 5, 0.1, 9)]),
        ("step,train - loss,val - loss,lr", [(1, 3, "", 0.1), (2, 2, 5, 0.1)]),
    ],
)
def test_columns_may_be_named_by_the_rows_or_with_a_dash(header, rows, tmp_path):
    run = one(csv(tmp_path, header, rows))
    assert [pairs(run, role) for role in ("loss", "val_loss", "lr")] == [
        {1: 3, 2: 2},
        {2: 5},
        {1: 0.1, 2: 0.1},
    ]
    assert run.name == "log"


@pytest.mark.parametrize(
    ("header", "counters", "place"),
    [
        ("epoch", lambda i: [i // 20], "epoch 3"),
        ("epoch,step", lambda i: [i // 20, i % 20 + 1], "step 11"),
        ("step", lambda i: [i % 20 + 1], "step 11"),
        ("step", lambda i: [0], "step 0"),
        ("epoch", lambda i: [i / 20], "epoch 3.5"),
        ("epoch", lambda i: [round(i / 200, 2)], "epoch 0.35"),
        ("time", lambda i: [1e9 + i], None),
    ],
)
def test_every_record_is_kept_in_order_whatever_counts_them(header, counters, place, tmp_path):
    loss = falling(100)
    loss[70] *= 3
    run = one(csv(tmp_path, f"{header},loss", [(*counters(i), x) for i, x in enumerate(loss)]))
    assert pairs(run) == dict(enumerate(loss.tolist(), 1))
    assert verdict(run) == ("undecided", {"spike": 71})
    assert (f"In the log, step 71 is at {place}." in explain(run).notes) == bool(place)


def test_a_resume_at_other_steps_replaces_what_it_abandoned(tmp_path):
    loss = falling(100)
    first = [(10 * (i + 1), loss[i] * (1 if i < 59 else 5), 99 if i >= 59 else "") for i in range(80)]
    second = [(10 * i + 5, loss[i], "") for i in range(50, 100)]
    run = one(csv(tmp_path, "step,loss,val_loss", first + second))
    assert pairs(run) == {step: x for step, x, _ in first[:50] + second}
    assert (verdict(run), pairs(run, "val_loss")) == (("undecided", {}), {})
    assert re.search("Left out 30 records: .* from step 800 to 505.* the loss reaches 15", notes(run))


def test_a_start_from_scratch_is_no_new_epoch(tmp_path):
    run = one(csv(tmp_path, "step,loss", [*enumerate(falling(50)), *enumerate(falling(50, seed=1))]))
    assert (pairs(run), left_out(run)) == (dict(enumerate(falling(50, seed=1).tolist())), 50)


@pytest.mark.parametrize(
    "order", [lambda x: x[::-1], lambda x: x[60:] + x[:60], lambda x: sorted(x, key=str)]
)
def test_rows_in_another_order_are_no_resume(order, tmp_path):
    rows = list(enumerate(falling(120).tolist(), 1))
    assert list(pairs(one(csv(tmp_path, "step,loss", order(rows)))).items()) == rows


@pytest.mark.parametrize(
    ("header", "tail", "lost"),
    [
        ("step,loss", "10", 1),
        ("step,loss", '1030,"2.', 1),
        ("loss,step", "2.5,10", 1),
        ("loss,step", "2.5,10\n", 1),
        ("step,loss", "1030,2.5e-", 1),
        ("step,loss", "step,loss\n1030,2\n", 0),
        ("step,loss", "lr,loss,step\n0.1,2,1030\n", 0),
        ("step,loss", "1030,2.step,loss\n1030,2\n", 1),
    ],
)
def test_a_half_written_row_or_a_second_header_costs_no_other_row(header, tail, lost, tmp_path):
    rows = [(step, 3) if header == "step,loss" else (3, step) for step in (1000, 1010, 1020)]
    run = one(csv(tmp_path, header, rows, "\n" + tail))
    assert pairs(run) == {1000: 3, 1010: 3, 1020: 3} | ({1030: 2} if "loss" in tail else {})
    assert left_out(run) == lost


def test_steps_may_have_thousands_separators(tmp_path):
    for mark, decimal in (".,", ",.", " ,"):
        text = f"step;loss\n500;2{decimal}125\n1{mark}000;2{decimal}000\n1{mark}500;1{decimal}5\n"
        assert pairs(one(table(tmp_path, text))) == {500: 2.125, 1000: 2, 1500: 1.5}


def test_a_state_with_one_loss_is_not_confused_by_its_closing_summary(tmp_path):
    history = [{"loss": 2, "step": 5}, {"train_loss": 3, "step": 7}]
    assert pairs(one(table(tmp_path, json.dumps({"log_history": history}), "trainer_state.json"))) == {5: 2}


def test_what_pytorch_writes_into_subfolders_is_one_run(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for step in (1, 2):
            writer.add_scalars("Loss", {"train": 4 - step, "val": 6 - step}, step)
        writer.add_hparams({"lr": 0.1}, {"hparam/loss": 0.01})
    run = one(tmp_path)
    assert (pairs(run), pairs(run, "val_loss")) == ({1: 3, 2: 2}, {1: 5, 2: 4})


def test_tensors_of_half_precision_and_events_without_steps(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_tensor("loss", torch.tensor(2.5, dtype=torch.float16))
        writer.add_tensor("loss", torch.tensor([-1.5], dtype=torch.bfloat16))
        writer.add_tensor("weights", torch.ones(3, dtype=torch.float16))
        value = Summary.Value(tag="loss", tensor=make_tensor_proto(np.float16(0.75)))
        writer.file_writer.add_summary(Summary(value=[value]))
    assert pairs(one(tmp_path)) == {1: 2.5, 2: -1.5, 3: 0.75}


def write_mlflow(folder, name, metrics):
    (folder / "tags").mkdir(parents=True)
    (folder / "tags" / "mlflow.runName").write_text(name)
    for metric, text in metrics.items():
        (folder / "metrics" / metric).parent.mkdir(parents=True, exist_ok=True)
        (folder / "metrics" / metric).write_text(text)


def test_the_folders_of_mlflow(tmp_path):
    metrics = {
        "train/loss": "1700000000001 3.0 1\n1700000000002 nan 2\n",
        "val_loss": "1700000000003 5.0 2\n",
    }
    write_mlflow(tmp_path / "0" / "9f3c", "calm-owl", metrics)
    run = one(tmp_path)
    assert (run.name, verdict(run), pairs(run, "val_loss")) == (
        "calm-owl",
        ("diverged", {"non_finite": 2}),
        {2: 5},
    )


FORMS = {
    "wide": ("run,step,loss\n", "{run},{step},{loss}\n"),
    "step last": ("loss\trun\tstep\n", "{loss}\t{run}\t{step}\n"),
    "long": ("run;key;value;step\n", "{run};loss;{loss};{step}\n"),
    "split": ("run,step,split,loss\n", "{run},{step},train,{loss}\n"),
    "json lines": ("", '{{"run": "{run}", "step": {step}, "train": {{"loss": {loss}}}}}\n'),
    "printed": ("Starting at 12:00\n", "run={run} | step {step} | loss {loss} | 31 ms\n"),
    "mlflow": ("", "{time} {loss} {step}\n"),
    "events": None,
}


def history(draw, name):
    """Records as written, and those that no resume has abandoned."""
    written, standing, every, step = [], [], draw.choice([1, 10]), 0
    for _ in range(draw.randint(1, 3)):
        standing = [record for record in standing if record[1] <= step]
        for _ in range(draw.randint(15, 30)):
            step += every
            written.append((name, step, round(1 + 50 / (step + 9) + draw.random() / 8, 5)))
            standing.append(written[-1])
        step -= draw.randint(0, 10) * every + draw.choice([0, every // 2])
    return written, standing


@pytest.mark.parametrize("form", FORMS)
def test_each_record_is_in_a_run_or_is_counted_in_a_note(form, tmp_path):
    for seed in range(25):
        draw, folder = random.Random(seed), tmp_path / str(seed)
        names = "abc"[: 1 if form in ("mlflow", "events") else draw.randint(1, 3)]
        histories = {name: history(draw, name) for name in names}
        turns = [name for name in names for _ in histories[name][0]]
        draw.shuffle(turns) if draw.random() < 0.7 else None
        queues = {name: iter(histories[name][0]) for name in names}
        records, is_cut = [next(queues[name]) for name in turns], draw.random() < 0.5
        if form == "events":
            with SummaryWriter(folder) as writer:
                for _, step, loss in records:
                    writer.add_scalar("loss", loss, step)
            (path,) = folder.iterdir()
            path.write_bytes(path.read_bytes()[: -draw.randint(1, 30) if is_cut else None])
        else:
            header, row = FORMS[form]
            lines = [row.format(run=r, step=s, loss=x, time=t) for t, (r, s, x) in enumerate(records)]
            if is_cut:
                lines[-1] = lines[-1][: draw.randint(1, len(lines[-1]) - 1)]
            lines.insert(draw.randrange(1, len(lines)), header)
            write_mlflow(folder, "a", {"loss": "".join(lines)})
            path = folder if form == "mlflow" else table(folder, header + "".join(lines), "log.out")
        runs = load_runs(path)
        assert len(runs) == len(names), seed
        assert sum(len(pairs(run)) for run in runs) + left_out(*runs) == len(records), seed
        for run in runs:
            standing = {step: loss for _, step, loss in histories[run.name if names[1:] else "a"][1]}
            if is_cut:
                standing.popitem()
            assert {step: pairs(run).get(step) for step in standing} == pytest.approx(standing), seed
