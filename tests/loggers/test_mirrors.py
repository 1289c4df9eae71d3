import io
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

from normlab import load_runs
from normlab.cli.main import main
from normlab.loggers import fill_mirrors, open_mirrors
from normlab.runs import Run, RunWriter
from support import QUICK, child_env
from synthetic import append, history, make_run, settings
from wandb_files import as_dict, wandb_records


def accumulator(path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(path), size_guidance={"scalars": 0}).Reload()


def tensorboard_points(path):
    events = accumulator(path)
    return {tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def wandb_points(path):
    points = defaultdict(list)
    for row in (as_dict(r.history.item) for r in wandb_records(path) if r.HasField("history")):
        for tag in (tag for tag in row if "/" in tag):
            points[tag].append((row.get("step", row.get("layer")), row[tag]))
    return points


READERS = {"tensorboard": tensorboard_points, "wandb": wandb_points}
both = pytest.mark.parametrize("logger", READERS)


def train(path, logger, metrics, layers, start=0, stop=None, status="finished"):
    notes = []
    with RunWriter(path) as writer:
        writer.begin(settings(logger=logger, steps=len(metrics), depth=layers.shape[1]), start)
        mirrors = open_mirrors(path, notes.append)
        for step in range(start, stop or len(metrics), 10):
            append(writer, metrics, layers, step, step + 10)
            mirrors.sync()
            writer.append("evaluations", ["val_loss"], [step + 10], [[3.0]])
        writer.update(status=status, outcome="learned", steps_done=stop or len(metrics))
        mirrors.close()
    return notes


def fill_in_a_process(path, logger, env):
    """Its last line of output is the set of heavy libraries that were imported."""
    code = (
        "import sys, pathlib, normlab.loggers as t;"
        "t.fill_mirrors(pathlib.Path(sys.argv[1]), sys.argv[2], print);"
        "print({'tensorboard', 'wandb', 'torch', 'PIL'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, path, logger]
    return subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)


@both
def test_a_resumed_run_has_every_row_once_and_with_the_records_value(tmp_path, logger):
    lost, kept = history(40, 4, seed=1), history(40, 4, seed=2)
    assert train(tmp_path, logger, *lost, stop=30, status="interrupted") == []
    assert train(tmp_path, logger, *kept, start=20) == []
    points, run = READERS[logger](tmp_path), Run(tmp_path)
    np.testing.assert_allclose(points["curves/loss"], np.transpose(run.series("loss")), rtol=1e-6)
    gaps = run.series("loss")[1] - run.series("floor")[1]
    np.testing.assert_allclose([gap for _, gap in points["curves/loss_minus_floor"]], gaps, rtol=1e-6)
    assert [step for step, _ in points["curves/val_loss"]] == [10, 20, 30, 40]
    steps, grid = run.grid("stream_rms")
    np.testing.assert_allclose(points["layer_stream_rms/0002"], np.transpose([steps, grid[:, 2]]), rtol=1e-6)
    profile = points["depth_profile/log10_stream_rms_at_end"]
    np.testing.assert_allclose(profile, list(enumerate(np.log10(grid[-1]))), rtol=1e-5)


@both
def test_a_loss_that_is_not_a_number_is_logged_at_its_step(tmp_path, logger):
    fill_mirrors(make_run(tmp_path, "diverged", steps=12), logger, print)
    points = READERS[logger](tmp_path)
    for tag in ("curves/loss", "layer_grad_norm/0000"):
        assert [step for step, value in points[tag] if np.isnan(value)] == [7]


def test_a_deep_long_run_sends_few_points_in_layer_order_and_keeps_spikes(tmp_path):
    def spike(metrics, layers):
        layers[1234, 17, 0], layers[777, 0, 0] = 1e6, 1e-20

    fill_mirrors(make_run(tmp_path, edit=spike, depth=120, steps=2400), "tensorboard", print)
    points = {tag: dict(rows) for tag, rows in tensorboard_points(tmp_path).items()}
    layers = sorted(tag[-4:] for tag in points if tag.startswith("layer_grad_norm/0"))
    assert [int(layer) for layer in layers] == [0, 17, 34, 51, 68, 85, 102, 119]
    assert points["layer_grad_norm/max"][1235] == 1e6
    assert points["layer_grad_norm/0000"][778] == pytest.approx(1e-20, rel=1e-6, abs=0)
    assert len(points["layer_grad_norm/max"]) <= 1000
    assert len(points["curves/loss"]) == 2400


def test_live_syncs_give_what_filling_afterwards_gives(tmp_path):
    train(tmp_path, "tensorboard", *history(1460, 2))
    live = tensorboard_points(tmp_path)
    next(tmp_path.glob("events.*")).unlink()
    fill_mirrors(tmp_path, "tensorboard", print)
    assert tensorboard_points(tmp_path) == live


def test_hparams_have_the_same_columns_whatever_the_config_holds(tmp_path):
    from tensorboard.plugins.hparams import metadata

    experiments = []
    for name, extra in {"a": {"placement.alpha": [1, 2]}, "b": {"norm": None, "lr": None}}.items():
        fill_mirrors(make_run(tmp_path / name, "stalled", **extra), "tensorboard", print)
        content = accumulator(tmp_path / name).PluginTagToContent("hparams")
        experiments.append(metadata.parse_experiment_plugin_data(content[metadata.EXPERIMENT_TAG]))
        start = metadata.parse_session_start_info_plugin_data(content[metadata.SESSION_START_INFO_TAG])
        assert start.hparams["outcome"].string_value == "stalled"
        assert start.hparams["findings"].string_value == "vanishing"
        assert start.hparams["depth"].number_value == 4
    assert experiments[0] == experiments[1]
    shown_first = {info.name for info in experiments[0].hparam_infos if info.differs}
    assert shown_first == {"outcome", "placement", "norm", "depth", "lr"}
    assert {info.name.tag for info in experiments[0].metric_infos} <= set(tensorboard_points(tmp_path / "a"))


def test_the_heat_map_is_dark_where_the_gradient_vanished(tmp_path):
    fill_mirrors(make_run(tmp_path, "stalled"), "tensorboard", print)
    (event,) = accumulator(tmp_path).Images("heat_map/grad_norm")
    picture = Image.open(io.BytesIO(event.encoded_image_string)).convert("L")
    assert picture.getpixel((540, 380)) < 60 < 180 < picture.getpixel((540, 60))


def test_wandb_carries_the_group_the_outcome_and_the_heat_map(tmp_path):
    fill_mirrors(
        make_run(tmp_path, "stalled", **{"wandb.group": "night", "wandb.project": "p"}), "wandb", print
    )
    records = list(wandb_records(tmp_path))
    run = [record.run for record in records if record.HasField("run")][-1]
    assert (run.run_group, run.project, run.display_name) == ("night", "p", tmp_path.name)
    assert list(run.tags) == ["stalled"]
    summary = as_dict(item for record in records for item in record.summary.update)
    assert (summary["outcome"], summary["findings"]) == ("stalled", "vanishing")
    assert len(list(tmp_path.glob("wandb/offline-run-*/files/media/images/**/*.png"))) == 1


@pytest.mark.parametrize("sweep", [[], ["-m", "seed=0,0"]])
def test_a_finished_run_is_filled_into_the_project_that_the_command_names(tmp_path, sweep):
    command = ["train", *QUICK, "steps=2", f"out={tmp_path}"]
    assert main(command) == 0
    assert main([*command, *sweep, "logger=wandb", "wandb.project=paper", "wandb.entity=lab"]) == 0
    (finished,) = load_runs(tmp_path)
    run = [record.run for record in wandb_records(finished.path) if record.HasField("run")][-1]
    assert (run.project, run.entity, run.run_group.startswith("sweep-")) == ("paper", "lab", bool(sweep))


def test_without_a_login_wandb_logs_offline_and_asks_nothing(tmp_path):
    path = make_run(tmp_path / "run")
    env = child_env(HOME=str(tmp_path), NETRC=str(tmp_path / "none"), WANDB_BASE_URL="http://127.0.0.1:9")
    env = {key: value for key, value in env.items() if key not in ("WANDB_MODE", "WANDB_API_KEY")}
    done = fill_in_a_process(path, "wandb", env)
    assert "W&B has no login" in done.stdout, done.stderr
    assert len(wandb_points(path)["curves/loss"]) == 40


def test_a_complete_mirror_is_left_alone_without_importing_its_library(tmp_path):
    fill_mirrors(make_run(tmp_path), "tensorboard", print)
    before = list(tmp_path.glob("events.*"))
    assert fill_in_a_process(tmp_path, "tensorboard", child_env()).stdout.strip() == "set()"
    assert list(tmp_path.glob("events.*")) == before


def test_a_failing_mirror_warns_once_and_is_filled_later(tmp_path, monkeypatch):
    def full_disk(self, rows):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("normlab.loggers.tensorboard.TensorBoardMirror.write", full_disk)
        (note,) = train(tmp_path, "tensorboard", *history(40, 4))
    assert "TensorBoard" in note and "No space left" in note
    fill_mirrors(tmp_path, "tensorboard", print)
    assert len(tensorboard_points(tmp_path)["curves/loss"]) == 40
