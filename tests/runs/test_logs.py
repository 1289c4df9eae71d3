"""Reading other tools' logs: formats, column names, folders and the commands that take them."""

import shlex

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

import normlab
from foreign_logs import falling, one, pairs, table, write_state, write_table
from histories import curve, write_run
from normlab.cli.main import main
from normlab.errors import RunError


def test_a_trainer_state_is_a_run_without_layers(tmp_path):
    path = write_state(
        tmp_path / "tuned", [3, 2], evaluations=[2.5], learning_rate=[0.1, 0], grad_norm=[4, np.inf]
    )
    run = one(path)
    assert run.config == {"name": "tuned", "steps": 10}
    assert run.metrics.fillna(-1).to_dict("list") == {
        "step": [5, 10],
        "loss": [3, 2],
        "val_loss": [-1, 2.5],
        "lr": [0.1, 0],
        "grad_norm": [4, np.inf],
    }
    assert [run.summary[key] for key in ("steps_done", "val_loss", "floor_loss")] == [10, 2.5, None]
    assert run.series("loss", after=5)[0].tolist() == [10]
    assert (len(run.layers), run.layer_columns, run.grid("grad_norm")[1].shape) == (0, [], (0, 0))


@pytest.mark.parametrize("as_tensors", [False, True])
def test_events_give_what_tensorboard_itself_reads(as_tensors, tmp_path):
    losses = falling(30).astype(np.float32)
    with SummaryWriter(tmp_path) as writer:
        writer.add_text("config", "words")
        writer.add_scalar("hp_metric", -1)
        for step, loss in enumerate(losses):
            writer.add_scalar("Loss/train", loss, step, new_style=as_tensors)
            writer.add_scalar("Loss/test", 2 * loss, step)
    run = one(tmp_path)
    assert pairs(run) == dict(enumerate(losses.tolist()))
    theirs = EventAccumulator(str(tmp_path)).Reload().Scalars("Loss/test")
    assert pairs(run, "val_loss") == {event.step: event.value for event in theirs}
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-20])
    assert len(one(file).series("val_loss")[0]) == 29


def test_the_two_folders_of_keras_are_one_run(tmp_path):
    for split, loss in (("train", 1.0), ("validation", 2.0)):
        with SummaryWriter(tmp_path / split) as writer:
            writer.add_scalar("epoch_loss", loss, 3)
    assert one(tmp_path).metrics.to_dict("list") == {"step": [3], "loss": [1], "val_loss": [2]}


@pytest.mark.parametrize(
    ("header", "chosen"),
    [
        (
            "epoch,step,train_loss_epoch,train_loss_step,val_loss_step,val_loss_epoch",
            "step train_loss_step val_loss_epoch",
        ),
        (
            "_step,trainer/global_step,train/loss,train/aux_loss,eval/loss",
            "trainer/global_step train/loss eval/loss",
        ),
        ("iteration,lm_loss,loss_scale,valid/lm_loss,valid/aux_loss", "iteration lm_loss valid/lm_loss"),
        ("Step,TrainLoss,best_val_loss,ValLoss,test_loss", "Step TrainLoss ValLoss"),
        ("iter,ce_loss,z_loss,total_loss,lr-AdamW,lr-AdamW-momentum", "iter total_loss lr-AdamW"),
        ("epoch,loss,grad_2.0_norm_total,grad_2.0_norm/head.weight", "epoch loss grad_2.0_norm_total"),
        ("step,loss,eval_wiki_loss,eval_code_loss,Learning Rate", "step loss 'Learning Rate'"),
    ],
)
def test_the_usual_names_are_recognised(header, chosen, tmp_path):
    rows = [",".join([digit] * len(header.split(","))) for digit in "12"]
    run = one(table(tmp_path, "\n".join([header, *rows])))
    assert list(run.summary["columns"].values()) == shlex.split(chosen)


def test_several_possible_losses_are_listed_with_the_flag(tmp_path, capsys):
    path = table(tmp_path, "step,g_loss,d_loss,val_g_loss,val_d_loss\n1,1,2,3,4\n2,5,6,7,8\n")
    for command in ("explain", "compare", "report"):
        assert main([command, str(path)]) == 2
        assert "'g_loss', 'd_loss'. Choose one with --loss NAME" in capsys.readouterr().err
    assert main(["explain", str(path), "--loss", "d_loss"]) == 0
    run = one(path, loss="d_loss")
    assert (pairs(run), pairs(run, "val_loss")) == ({1: 2, 2: 6}, {1: 4, 2: 8})


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffstep,loss\r\n1,2.5\r\n2,nan\r\n",
        "step; loss\n1; 2.5\n\n2; NaN\n;\n",
        'step\tloss\tnote\n1\t2.5\t"a, b"\n2\tnan\tc\n',
        "step,loss\n2,nan\n1,2.5\n",
        "Run of May, loss\n\nSTEP;LOSS\r1;2,5\r\n2;nan\n",
        "| step | loss |\n|---|---|\n| 1 | 2.5 |\n| 2 | nan |\n",
        "# step loss\n1.0e+00   2.5\n2.0e+00   nan\n",
        "step,loss\n1,\"tensor(2.5, device='cuda:0')\"\n2,tensor(nan)\n",
        "step,loss\n1.0,2.5,\n2.0,nan,\n",
        "step,loss,val_loss\n1,2.5,\n1,,7\n2,nan,\n3,,7\n",
    ],
)
@pytest.mark.parametrize("name", ["log.csv", "log.dat"])
def test_a_table_reads_the_same_however_it_was_saved(text, name, tmp_path):
    np.testing.assert_equal(pairs(one(table(tmp_path, text, name))), {1: 2.5, 2: np.nan})


def test_nan_that_stands_for_not_logged_is_no_divergence(tmp_path):
    validation = np.where(np.arange(205) % 20 == 19, 3.0, np.nan)
    run = one(write_table(tmp_path / "log.csv", falling(205), val_loss=validation))
    assert (run.summary["outcome"], run.summary["val_loss"], len(run.series("val_loss")[0])) == (
        "undecided",
        3,
        10,
    )


def test_after_a_resume_the_later_values_count(tmp_path):
    run = one(table(tmp_path, "step,loss\n1,5\n2,4\n3,9\n4,9\n5,9\n3,3\n4,2\n"))
    assert pairs(run) == {1: 5, 2: 4, 3: 3, 4: 2}
    assert "Left out 3 records: the log goes back from step 5 to 3" in run.summary["notes"][0]


def test_a_chart_exported_from_wandb_holds_one_run_for_each_line(tmp_path, capsys):
    header = [
        "Step",
        *(f"{run} - train/loss{end}" for run in ("a", "b - 2") for end in ("", "__MIN", "__MAX")),
    ]
    path = table(
        tmp_path, ",".join(f'"{name}"' for name in header) + '\n"0","1","1","1","","",""\n"1",2,2,2,3,3,3\n'
    )
    assert {run.name: pairs(run) for run in normlab.load_runs(path)} == {"a": {0: 1, 1: 2}, "b - 2": {1: 3}}
    assert main(["explain", str(path)]) == 2
    advised = shlex.split(capsys.readouterr().err.splitlines()[-1])[:3]
    assert main(["explain", *advised]) == 0
    assert capsys.readouterr().out.startswith("b - 2\n")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("log.csv", "", "no column that is named like a training loss"),
        ("log.csv", "step,loss\n", "no number in its column 'loss'"),
        (
            "log.csv",
            "step,accuracy\n1,2\n",
            "no column that is named like a training loss.*'accuracy'.*--loss",
        ),
        ("log.csv", "step,loss\n1,2,5\n2,2,4\n", "line 2: 2 rows have more cells than the header.*decimals"),
        ("log.csv", 'step,loss\n1,"2\n2,3\n', "line 2: a quote is never closed"),
        ("log.csv", "step,loss,loss\n1,2,3\n", "several columns"),
        ("log.json", "[1]", "no column that is named like a training loss"),
        ("log.json", '{"log_history": [{"step": 1, "loss": [1, 2]}]}', "holds text, such as '.1, 2.'"),
        ("log.json", '{"log_history": [', "not valid JSON, and may be truncated"),
        ("log.txt", "step 1 cost 2.5\nstep 2 cost 2.4\n", "'cost'.*--loss"),
        ("model.pt", "PK\3\4\0\0", "binary"),
        pytest.param(
            "log.txt", "step 1 loss 2 " * 2_300_000, "more than 32,000,000 characters", id="long line"
        ),
    ],
)
def test_a_bad_log_names_its_fault(name, text, message, tmp_path):
    with pytest.raises(RunError, match=message):
        normlab.load_runs(table(tmp_path, text, name))


def test_a_folder_gives_each_logged_run_once_under_a_name_of_its_own(tmp_path):
    for step in (900, 1000):
        write_state(tmp_path / "hf" / f"checkpoint-{step}", falling(step // 100), every=100)
    with SummaryWriter(tmp_path / "hf" / "runs" / "today") as writer:
        writer.add_scalar("train/loss", 1, 1)
    for project in "ab":
        (folder := tmp_path / project / "version_0").mkdir(parents=True)
        write_table(folder / "metrics.csv", falling(3))
    table(tmp_path, "text,label\nhello,1\n", "data.csv")
    assert {run.name: run.last_step for run in normlab.load_runs(tmp_path)} == {
        "hf": 1000,
        "a/version_0/metrics.csv": 3,
        "b/version_0/metrics.csv": 3,
    }


def test_tables_among_normlabs_runs_are_logs_only_when_named(tmp_path):
    write_run(tmp_path / "run", curve(2.0))
    export = write_table(tmp_path / "export.csv", falling(9))
    assert [run.name for run in normlab.load_runs(tmp_path)] == ["run"]
    assert [run.name for run in normlab.load_runs(tmp_path, export)] == ["run", "export"]
    with pytest.raises(RunError, match="only in another tool's log"):
        normlab.load_runs(tmp_path, loss="loss")


def test_the_commands_take_logs_and_write_nothing_beside_them(tmp_path, monkeypatch, capsys):
    logs = tmp_path / "logs"
    good = write_state(logs / "good", falling(60), evaluations=[4, 3.25])
    write_state(logs / "bad", [2, 9, np.nan], evaluations=[9])
    before = sorted(logs.rglob("*"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for here, target in ((tmp_path, logs), (good.parent, good)):
        monkeypatch.chdir(here)
        assert main(["report", str(target)]) == 0
        assert "Skipped" not in capsys.readouterr().err
    assert len(list(tmp_path.rglob("report.html"))) == 2
    assert main(["explain", str(good)]) == 0
    assert "integrations.transformers.ProbeCallback(" in capsys.readouterr().out
    assert main(["compare", str(logs), "--format", "csv"]) == 0
    assert "3.25" in capsys.readouterr().out
    assert sorted(logs.rglob("*")) == before
