import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from normlab import Run
from normlab.probe.statistics.sharpness import Sharpness, critical_length
from normlab.trainer.launch import launch
from support import QUICK, configure


@pytest.mark.parametrize("seed", range(8))
@torch.no_grad()
def test_on_a_quadratic_it_is_half_the_rate_times_the_curvature_along_the_update(seed):
    random = np.random.default_rng(seed)
    root, rate = torch.tensor(random.normal(size=(6, 6))), 10 ** random.uniform(-3, 1)
    hessian, model = root @ root.T, torch.nn.ParameterList([torch.tensor(random.normal(size=6))])
    layers = SimpleNamespace(model=model, loss=lambda: model[0] @ hessian @ model[0] / 2)
    gradient, statistic = hessian @ model[0], Sharpness()
    # Adam's first direction, which is not the gradient's.
    update = gradient.sign()
    statistic.before_update(layers)
    stepped = model[0].sub_(rate * update).clone()
    expected = rate * (update @ hessian @ update) / (gradient @ update) / 2
    assert statistic.measure(layers) == pytest.approx(float(expected), rel=1e-6)
    assert model[0].equal(stepped)


def test_it_is_left_out_where_there_is_no_critical_rate_and_survives_an_overflow():
    assert critical_length(lambda length: length) is None and critical_length(lambda length: -length) is None
    assert critical_length(lambda length: -1 if length < 3 else math.nan) == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize("settings", ["dropout=0.1", "placement=ngpt precision=bf16", "norm=batchnorm"])
def test_a_run_records_it_and_is_otherwise_the_same(settings, tmp_path):
    shared = [*QUICK, *settings.split(), "probe.detail_every=4", f"out={tmp_path}"]
    plain, measured = (Run(launch(configure(*shared, *more)).path) for more in ([], ["statistic=sharpness"]))
    assert np.array_equal(plain.series("loss")[1], measured.series("loss")[1])
    steps, ratios = measured.series("rate_over_critical")
    assert (
        len(steps) >= 4 and ((ratios > 0) & (ratios < 1)).all() and "rate_over_critical" not in plain.metrics
    )
