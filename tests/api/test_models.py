import pytest

import normlab
from support import ROOT


def test_build_model_follows_an_experiment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "experiments").mkdir()
    (tmp_path / "experiments" / "mine.yaml").write_text("depth: 2")
    assert len(normlab.build_model(["experiment=mine"], vocab_size=9).blocks) == 2


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [("depth=2,3", "one model.*depth"), (f"resume={ROOT / 'tests/stored/format1'}", "load_model")],
)
def test_build_model_refuses_what_is_not_one_new_model(setting, complaint):
    with pytest.raises(normlab.NormlabError, match=complaint):
        normlab.build_model([setting], vocab_size=9)


@pytest.mark.parametrize(("settings", "vocab_size"), [(["width=65536", "depth=100"], 9), ([], 10**12)])
def test_build_model_refuses_what_cannot_fit(settings, vocab_size):
    with pytest.raises(normlab.NormlabError, match="GB of memory to build"):
        normlab.build_model(settings, vocab_size=vocab_size)


def test_load_model_refuses_what_cannot_fit(monkeypatch):
    monkeypatch.setattr("normlab.trainer.limits.total_memory", lambda: 1e6)
    with pytest.raises(normlab.NormlabError, match="GB of memory to load"):
        normlab.load_model(ROOT / "tests/stored/format1")
