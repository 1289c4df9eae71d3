"""Shortcuts that many tests share."""

import os
import subprocess
import sys
from pathlib import Path

from normlab.config.compose import compose
from normlab.config.parse import single_values

ROOT = Path(__file__).resolve().parents[1]
# A run of these takes a fraction of a second.
QUICK = ["depth=2", "width=16", "seq_len=16", "batch_size=4", "steps=20", "eval.tokens=256", "logger=none"]


def configure(*overrides):
    return compose(single_values(overrides))


def child_env(**extra):
    # Or a child would share W&B's service with this process whenever an earlier test has started one.
    inherited = {key: value for key, value in os.environ.items() if key != "WANDB_SERVICE"}
    return {**inherited, "PYTHONPATH": str(ROOT / "src"), **extra}


def normlab(*arguments, cwd=None, **env):
    """Run the real command in a real process."""
    command = [sys.executable, "-m", "normlab", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=child_env(**env), capture_output=True, text=True, timeout=300)
