"""Values far longer than anyone types."""

import random

import pytest

from normlab.config import parse
from normlab.config.skips import batch_number
from normlab.errors import ConfigError
from support import configure


@pytest.mark.parametrize("seed", range(20))
def test_a_step_gets_the_next_batch_that_is_not_skipped(seed):
    draw = random.Random(seed)
    skipped = sorted(draw.sample(range(1, 40), draw.randrange(39)))
    kept = [number for number in range(1, 100) if number not in skipped]
    assert [batch_number(step, skipped) for step in range(51)] == [0, *kept[:50]]


def test_a_step_does_not_walk_through_the_skipped_batches():
    assert batch_number(5, range(3, 10**15)) == 10**15 + 2


def test_a_long_list_of_batches_never_meets_hydras_parser(monkeypatch):
    numbers = list(range(2, 100_000, 2))
    monkeypatch.setattr(parse, "parse", lambda text, real=parse.parse: real(text[:20]))
    config = configure("steps=100000", f"skip_batches={numbers}")
    assert config.skip_batches == parse.single_values(config.overrides)["skip_batches"] == numbers
    assert parse.axes(["skip_batches=[1,2],[3]"]) == {"skip_batches": [[1, 2], [3]]}


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        (f"skip_batches={[1.5] * 20_000}", "the limit is 4,096"),
        (f"lr={list(range(20_000))}", "the limit is 4,096"),
        ("data.path=" + "\\" * 50_000, "the limit is 4,096"),
        ("lr=" + "[" * 1000 + "]" * 1000, "Cannot read"),
    ],
    ids=["fractions", "another key", "backslashes", "nesting"],
)
def test_what_would_take_minutes_to_parse_is_refused(setting, complaint):
    with pytest.raises(ConfigError, match=complaint):
        configure(setting)
