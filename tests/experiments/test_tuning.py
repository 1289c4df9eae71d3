import math

import pytest

from normlab import Run
from normlab.experiments.tuning import best_rates, search
from support import configure
from synthetic import make_run


@pytest.mark.parametrize(
    ("best", "outcome", "rates"),
    [
        (3e-3, "learned", [1e-3, 3e-3, 1e-2]),
        (4e-2, "learned", [1e-3, 3e-3, 1e-2, 2e-2, 4e-2, 8e-2]),
        (1e-3, "learned", [5e-4, 1e-3, 3e-3, 1e-2]),
        (1e-2, "stalled", [1e-3, 3e-3, 1e-2]),
    ],
)
def test_a_grid_widens_until_a_rate_that_learned_lies_inside_it(best, outcome, rates, tmp_path):
    def trained(config):
        folder = tmp_path / f"{config.lr}-{config.seed}"
        if not folder.exists():
            summary = {"val_loss": 2 + 0.01 * math.log(config.lr / best) ** 2, "outcome": outcome}
            make_run(folder, lr=config.lr, seed=config.seed, summary=summary)
        return config, Run(folder)

    grid = [configure(f"lr={lr}", f"seed={seed}") for lr in (1e-3, 3e-3, 1e-2) for seed in (0, 7)]
    tried = search({"a": grid}, lambda parts: {"a": list(map(trained, parts["a"]))})["a"]
    assert sorted((config.lr, config.seed) for config, _ in tried) == [
        (lr, s) for lr in rates for s in (0, 7)
    ]
    assert list(best_rates(tried).values()) == [best]
