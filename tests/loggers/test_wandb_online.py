"""The real W&B client, online, against a server on a loopback port."""

import pytest
import wandb

from fake_servers import Wandb
from normlab.loggers import fill_mirrors, open_mirrors
from normlab.runs import RunWriter
from synthetic import append, history, make_run, settings


@pytest.fixture
def server(tmp_path, monkeypatch):
    wandb.teardown()
    with Wandb() as server:
        online = {"MODE": "online", "BASE_URL": server.url, "API_KEY": "0" * 40}
        for name, value in (
            online | dict.fromkeys(["CONFIG_DIR", "CACHE_DIR", "DATA_DIR"], tmp_path)
        ).items():
            monkeypatch.setenv(f"WANDB_{name}", str(value))
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        for name, value in server.fence.items():
            monkeypatch.setenv(name, value)
        yield server
        wandb.teardown()


def fill(path, place=None):
    notes = []
    fill_mirrors(path, "wandb", notes.append, place)
    return notes[1:]


def steps_of(server, path):
    return [row["step"] for row in server.rows[(path / ".wandb-id").read_text()] if "curves/loss" in row]


def test_a_resumed_run_goes_on_after_the_servers_last_step(server, tmp_path):
    metrics, layers = history(40, 2)
    for start, stop in [(0, 30), (20, 40)]:
        with RunWriter(tmp_path) as writer:
            writer.begin(settings(logger="wandb", steps=40, depth=2), start)
            mirrors = open_mirrors(tmp_path, pytest.fail)
            append(writer, metrics, layers, start, stop)
            mirrors.close()
    assert steps_of(server, tmp_path) == list(range(1, 41))


@pytest.mark.parametrize("host", ["this server", "another server"])
def test_a_login_in_netrc_counts_only_for_its_server(server, tmp_path, monkeypatch, host):
    machine = server.url.removeprefix("http://") if host == "this server" else "127.0.0.1:1"
    (tmp_path / "netrc").write_text(f"machine {machine} login user password {'0' * 40}\n")
    monkeypatch.delenv("WANDB_API_KEY")
    notes = fill(make_run(tmp_path / "run", steps=10))
    assert (len(server.projects), len(notes)) == ((1, 0) if host == "this server" else (0, 1))


def test_a_lost_network_does_not_hold_the_run_and_is_made_up_later(server, tmp_path, monkeypatch):
    monkeypatch.setattr("normlab.loggers.wandb._FINISH_TIMEOUT_S", 1, raising=False)
    path, server.down_after = make_run(tmp_path / "run"), 1
    (note,) = fill(path)
    assert "W&B" in note and "repeat the command" in note
    wandb.teardown()
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "100")
    server.down_after = None
    assert fill(path) == []
    assert steps_of(server, path) == list(range(1, 41))


def test_each_trial_of_an_agent_gets_the_metric_though_its_settings_ran_before(server, tmp_path, monkeypatch):
    path = make_run(tmp_path / "run")
    for trial in ("first", "second"):
        wandb.teardown()
        for name, value in {"SWEEP_ID": "search", "RUN_ID": trial, "PROJECT": "tuning"}.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        assert fill(path) == []
        assert (path / ".wandb-id").read_text() == trial
    assert server.summaries["first"]["val_loss"] == server.summaries["second"]["val_loss"] > 0


def test_a_run_deleted_on_the_server_is_sent_whole_under_a_new_id(server, tmp_path, monkeypatch):
    monkeypatch.setattr("normlab.loggers.wandb._CONNECT_PATIENCE_S", 4)
    path = make_run(tmp_path / "run")
    (path / ".wandb-id").write_text("gone")
    server.deleted.add("gone")
    assert fill(path) == []
    assert steps_of(server, path) == list(range(1, 41))


def test_wandb_project_beats_the_default_and_loses_to_a_named_project(server, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "ours")
    cases = [
        ("normlab", [], None, "ours"),
        ("normlab", ["wandb.project=normlab"], None, "normlab"),
        ("normlab", [], {"wandb.project": "normlab"}, "normlab"),
        ("from-a-file", [], None, "from-a-file"),
    ]
    for number, (recorded, overrides, place, _) in enumerate(cases):
        path = make_run(tmp_path / str(number), steps=10, **{"wandb.project": recorded})
        with RunWriter(path) as writer:
            writer.summary = writer.existing().summary
            writer.update(overrides=overrides)
        assert fill(path, place) == []
    assert list(server.projects.values()) == [case[-1] for case in cases]
