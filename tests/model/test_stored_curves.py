"""A short loss curve per placement, to catch a silent change in the numbers.

After a change that is meant, write them anew: PYTHONPATH=tests python tests/model/test_stored_curves.py
"""

import json
from pathlib import Path

import pytest
import torch

from methods import SHIPPED, VOCAB, small
from normlab.optim.optimizer import AdamW

STORED = Path(__file__).with_name("curves.json")
PLACEMENTS = [choice for choice in SHIPPED if choice.startswith("placement=")]


def curve(settings):
    # Spelt out, so that a new default for training does not move the curves.
    pinned = "depth=4 heads=2 rope_base=100 lr=1e-2"
    if settings not in ("placement=ngpt", "placement=olmo2"):
        pinned += " init=xavier embedding_std=1 activation=relu beta2=0.98 weight_decay=0.01"
    model, losses = small(f"{settings} {pinned}").double(), []
    optimizer = AdamW(model, model.config)
    tokens = (torch.arange(32) ** 3 // 5 % VOCAB).view(4, 8)
    for _ in range(6):
        loss = torch.nn.functional.cross_entropy(model(tokens).mT, tokens.roll(1, 1))
        loss.backward()
        optimizer.gather()
        optimizer.step()
        optimizer.zero_grad()
        model.project()
        losses.append(round(loss.item(), 6))
    return losses


@pytest.mark.parametrize("settings", PLACEMENTS)
def test_curve_is_the_stored_one(settings):
    # The float32 normals of the init differ in their last bits between processors.
    assert curve(settings) == pytest.approx(json.loads(STORED.read_text())[settings], abs=1e-4)


if __name__ == "__main__":
    lines = [f'  "{settings}": {curve(settings)}' for settings in PLACEMENTS]
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
