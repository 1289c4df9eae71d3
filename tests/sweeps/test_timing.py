"""The step times of a ranking."""

from itertools import count

from normlab.sweeps import timing


def test_a_slow_spell_of_the_machine_does_not_fall_on_one_model(monkeypatch):
    calls = count()
    monkeypatch.setattr(timing, "fastest_step", lambda seconds: seconds * (3 if next(calls) < 6 else 1))
    assert timing.step_ms([0.5, 0.25, 1.0]) == [500, 250, 1000]
