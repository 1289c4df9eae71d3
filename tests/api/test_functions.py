"""The functions against the commands, and what they show."""

import ast
import io
import json
import subprocess
import sys
from pathlib import Path

import jedi
import numpy as np
import pandas as pd
import pytest

import normlab
from normlab.api.calls import calling
from normlab.cli.main import main
from normlab.config.parse import axes
from support import QUICK, ROOT, child_env

MARKUP = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    return normlab.sweep(QUICK, placement=["pre", "post"], seed=range(2), out=out, threads=1)


@pytest.mark.parametrize(
    ("settings", "values"),
    [
        ({"lr": np.array([1e-5, 0.1]), "seed": range(2)}, {"lr": [1e-5, 0.1], "seed": [0, 1]}),
        ({"depth": np.int64(3), "fresh": True}, {"depth": [3], "fresh": [True]}),
        ({"depth": "6,12", "placement": ("pre", "post")}, {"depth": [6, 12], "placement": ["pre", "post"]}),
        ({"data": {"path": Path("a,b 'c'.txt")}}, {"data.path": ["a,b 'c'.txt"]}),
        ({"data__path": ["null", "${x}\\", "1"]}, {"data.path": ["null", "${x}\\", "1"]}),
        ({"skip_batches": [3, 4], "resume": None}, {"skip_batches": [[3, 4]], "resume": [None]}),
        ({"skip_batches": [[3], [4, 5]]}, {"skip_batches": [[3], [4, 5]]}),
    ],
)
def test_keywords_arrive_as_they_were_given(settings, values):
    with calling() as call:
        assert axes(call.overrides(settings, sweep=True)) == values


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: normlab.train(depth=[2, 3]), r"normlab\.sweep"),
        (lambda: normlab.train("depth=2,3"), r"normlab\.sweep"),
        (lambda: normlab.train(dept=2), "Did you mean depth"),
        (lambda: normlab.train(12), "keywords, or strings"),
        (lambda: normlab.train(lr=object()), "numbers and text"),
        (lambda: normlab.sweep(seed=[]), "holds no value"),
        (lambda: normlab.sweep(experiment="warmup"), "is a study"),
        (lambda: normlab.scan(steps=5), "no effect on a scan"),
        (lambda: normlab.compare([]), "no runs"),
        (lambda: normlab.explain([]), "one run"),
        (lambda: normlab.ablate(out="here"), "Name a change"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(call, complaint):
    with pytest.raises(normlab.NormlabError, match=complaint):
        call()
    assert not list(Path().iterdir())


def test_train_makes_the_run_that_the_command_makes(runs, capsys):
    run = normlab.train(QUICK, placement="post", seed=1, out="ours", threads=1)
    assert "step 20/20" in capsys.readouterr().out
    assert main(["train", *QUICK, "placement=post", "seed=1", "out=theirs", "threads=1"]) == 0
    for other in (*normlab.load_runs("theirs"), runs[3]):
        assert other.name == run.name
        assert other.series("loss")[1].tolist() == run.series("loss")[1].tolist()


def test_compare_and_explain_say_what_the_commands_say(runs, capsys, monkeypatch):
    out, found = str(runs[0].path.parent), normlab.compare(runs, baseline="placement=pre")
    main(["compare", out, "--baseline", "placement=pre"])
    assert capsys.readouterr().out.rstrip() == str(found)
    assert str(normlab.compare(out, baseline={"placement": "pre"})) == str(found)
    main(["compare", out, "--baseline", "placement=pre", "--format", "csv"])
    printed, frame = pd.read_csv(io.StringIO(capsys.readouterr().out)), found.to_pandas()
    assert list(frame) == list(printed)
    means = runs.to_pandas().groupby("placement")["val_loss"].mean()
    assert frame.set_index("placement")["val_loss"].to_dict() == pytest.approx(means.to_dict())
    monkeypatch.setenv("COLUMNS", "100")
    main(["explain", str(runs[0].path), "judge.margin=9"])
    assert capsys.readouterr().out.startswith(str(normlab.explain(runs[0], judge__margin=9)))


def test_users_text_stays_text(runs):
    marked = type(runs)(normlab.Run(run.path) for run in runs)
    for run in marked[:2]:
        run.config["placement"] = run.summary["reason"] = run.summary["error"] = MARKUP
    marked[0].summary["status"] = "crashed"
    for result in (marked, marked[0], normlab.compare(marked), normlab.explain(marked[0])):
        assert "&lt;script&gt;" in result._repr_html_() and "<script" not in result._repr_html_()


def test_scan_gives_the_commands_numbers():
    settings = ["placement=pre,post", "depth=2", "width=16", "seq_len=16", "batch_size=4", "eval.tokens=256"]
    found = normlab.scan(settings)
    assert not list(Path().iterdir())
    assert main(["scan", *settings]) == 0
    assert found.to_pandas()["adam_update"].tolist() == pytest.approx(
        pd.read_csv("scan.csv")["adam_update"].tolist()
    )
    assert "At initialisation" in found._repr_html_()


def test_frontier_returns_its_bracket():
    found = normlab.frontier(QUICK, lr=0.01, low=0.01, high=0.02, judge__margin=0.01)
    [row] = found.to_pandas().to_dict("records")
    assert [run.config["lr"] for run in found.runs] == [0.01, 0.02] and row["trials"] == 2
    learned = [run.config["lr"] for run in found.runs if run.summary["outcome"] == "learned"]
    assert row["learns_at"] == pytest.approx(max(learned, default=np.nan), nan_ok=True)
    assert "learns at" in str(found)


def test_only_the_public_names_are_offered():
    assert sorted(dir(normlab)) == sorted([*normlab.__all__, "__version__"])
    tree = ast.parse(Path(normlab.__file__).read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    homes = {alias.name: node.module for node in imports for alias in node.names}
    assert homes == normlab._HOMES | {"NormlabError": "normlab.errors"}
    assert sorted(homes) == sorted(normlab.__all__)
    editor = jedi.Script("import normlab\nnormlab.", project=jedi.Project(ROOT / "src"))
    # An editor also lists a package's folders.
    folders = {path.stem for path in Path(normlab.__file__).parent.iterdir()}
    offered = {one.name for one in editor.complete() if one.name[0] != "_"} - folders
    assert offered == set(normlab.__all__)


SCRIPT = """
import json, multiprocessing, os, random, signal, sys, threading, time
from pathlib import Path
import normlab
assert "torch" not in sys.modules
print("the script begins", flush=True)

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    method = multiprocessing.get_start_method(allow_none=True)
    return [dict(os.environ), os.getcwd(), sys.path[:], handlers, random.getstate(), method, sys.modules["__main__"]]

def press():
    while not list(Path("runs").glob("*/history")):
        time.sleep(0.01)
    os.killpg(0, signal.SIGINT)

def waiting(step, warmup, steps):
    if step == 15 and sys._getframe(3).f_code.co_name == "__call__":
        time.sleep(1)
    return 1.0

signal.signal(signal.SIGINT, signal.default_int_handler)
before, settings = state(), json.loads(sys.argv[1])
threading.Thread(target=press).start()
try:
    normlab.train(settings, schedule=waiting, out="runs")
except KeyboardInterrupt:
    [stopped] = normlab.load_runs("runs")
assert stopped.summary["status"] == "interrupted" and list(stopped.checkpoints) == [stopped.last_step]
[resumed] = normlab.sweep(settings, schedule=waiting, out="runs", threads=1)
whole = normlab.train(settings, schedule=waiting, out="whole")
assert resumed.path == stopped.path and resumed.series("loss")[1].tolist() == whole.series("loss")[1].tolist()
assert state() == before and not multiprocessing.active_children()
# So its threads, generators and flush-to-zero cannot have changed.
assert "torch" not in sys.modules
"""


def test_a_script_needs_no_guard_survives_ctrl_c_and_is_left_as_it_was():
    Path("script.py").write_text(SCRIPT)
    env = {key: value for key, value in child_env().items() if key != "GOMP_SPINCOUNT"}
    done = subprocess.run(
        [sys.executable, "script.py", json.dumps(QUICK)],
        env=env,
        capture_output=True,
        text=True,
        timeout=300,
        start_new_session=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("the script begins") == 1
