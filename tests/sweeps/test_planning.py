"""The values of a range, and the work that a large grid costs."""

import random
from decimal import Decimal

import pytest

from normlab import progress
from normlab.config import compose, groups, search_path
from normlab.config.parse import axes
from normlab.errors import ConfigError
from normlab.sweeps.grid import expand
from normlab.sweeps.job_queue import JobQueue
from normlab.sweeps.progress import SweepProgress
from normlab.trainer import plan
from support import configure


def test_a_range_holds_the_values_that_one_would_type_however_it_is_ordered():
    draw = random.Random(0)
    for _ in range(60):
        start, step = draw.randint(-20, 20), draw.choice([-7, -3, -1, 1, 2, 6])
        stop, exponent = (
            start + step * draw.randint(1, 8) + draw.choice([0, step // 2]),
            draw.choice([0, -1, -4]),
        )
        typed = ",".join(f"{end}e{exponent}" if exponent else str(end) for end in (start, stop, step))
        values = [float(Decimal(value).scaleb(exponent)) for value in range(start, stop, step)]
        assert axes([f"x=range({typed})"])["x"] == values
        assert axes([f"x=sort(range({typed}))"])["x"] == sorted(values)
        assert axes([f"x=sort(range({typed}),reverse=true)"])["x"] == sorted(values, reverse=True)
        assert sorted(axes([f"x=shuffle(range({typed}))"])["x"]) == sorted(values)


def test_a_rate_from_a_range_is_the_run_of_the_typed_rate():
    assert [config.lr for config in expand(["lr=range(1e-4,4e-4,1e-4)"]).configs] == [1e-4, 2e-4, 3e-4]
    assert [c.depth for c in expand(["depth=sort(range(6,25,6),reverse=true)"]).configs] == [24, 18, 12, 6]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("range(1,5,0)", "not 0"),
        ("sort(range(1,nan))", "finite"),
        ("shuffle(range(1e300))", "too many"),
        ("range(5,1)", "no value"),
    ],
)
def test_a_range_without_an_end_is_refused(text, complaint):
    with pytest.raises(ConfigError, match=complaint):
        axes([f"depth={text}"])


def test_no_slow_work_is_repeated_for_each_cell(tmp_path, monkeypatch, capsys):
    calls = []
    for module, name in [
        (search_path, "_yaml_files"),
        (plan, "load_corpus"),
        (plan, "Batches"),
        (groups, "create_defaults_list"),
        (compose.OmegaConf, "create"),
    ]:
        usual = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *a, usual=usual, name=name, **k: calls.append(name) or usual(*a, **k)
        )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(progress, "_QUICK_S", 0)
    monkeypatch.setattr(progress.Progress, "show", lambda self, whole: print(whole[2]))

    def planned(*settings):
        calls.clear()
        assert JobQueue(expand(settings).configs, SweepProgress()).waiting
        return sorted(calls)

    norms, placements = "norm=layernorm,groupnorm,dyt", "placement=pre,post,deep"
    planned(norms), planned(placements)
    one_seed = planned(norms, placements)
    assert "create_defaults_list" not in one_seed and one_seed.count("load_corpus") == 1
    assert planned(norms, placements, "seed=range(12)") == planned(norms, placements)
    said = capsys.readouterr().out
    assert "settings of each run: 100 of 108" in said and "folder: 100 of 108" in said


def test_a_reference_to_another_setting_is_followed():
    assert configure("norm=groupnorm", "heads=4").norm.params["groups"] == 4
    assert configure("depth=${heads}", "heads=4").depth == 4
    assert configure("lr=${norm.eps}").lr == configure().norm.params["eps"]
