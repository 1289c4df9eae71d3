"""Losses from a formula and seeded noise, in place of training."""

import math
import random

from normlab.ablations.trials import TrialResult


class World:
    """`effect(settings)` is a model's loss at its best rate, less 1.6, and None where it cannot learn."""

    def __init__(self, effect, seed=0, noise=0.005, best=lambda settings: 0.008, start=lambda settings: {}):
        self.effect, self.seed, self.noise, self.best, self.start = effect, seed, noise, best, start
        self.trained = {}

    def __call__(self, trials):
        return [
            self.trained.get(trial) or self.trained.setdefault(trial, self.run(trial)) for trial in trials
        ]

    def run(self, trial):
        settings = dict(setting.split("=", 1) for setting in trial.side) | {"seed": trial.seed}
        if settings.get("steps") == "1":
            return TrialResult(5.5, False, **{"parameters": 1000, "branch_size": 0.5} | self.start(settings))
        draw, effect = random.Random(repr((self.seed, trial))), self.effect(settings)
        octaves = math.log2(trial.rate / self.best(settings))
        if effect is None or octaves > 2.5:
            return TrialResult(3.1 + draw.gauss(0, 0.01), False, 3.1)
        # The runs of one seed share their batches, and with them most of their noise.
        shared = random.Random(repr((self.seed, trial.seed))).gauss(0, 0.02)
        loss = 1.6 + effect + 0.015 * octaves**2 + shared + draw.gauss(0, self.noise)
        return TrialResult(loss, True, loss, step_seconds=0.03 if "placement" in settings else 0.02)
