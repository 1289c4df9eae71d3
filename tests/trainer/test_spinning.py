"""OpenMP's waiting threads spin only briefly, as the library itself reports."""

import re
import subprocess
import sys

import pytest

from support import QUICK, child_env


@pytest.mark.skipif(sys.platform != "linux", reason="PyTorch has GNU OpenMP only on Linux.")
def test_a_run_shortens_the_spinning_before_torch_is_loaded(tmp_path):
    environment = child_env(OMP_DISPLAY_ENV="verbose")
    del environment["GOMP_SPINCOUNT"]
    command = [sys.executable, "-m", "normlab", "train", *QUICK, "steps=1", f"out={tmp_path}"]
    report = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", report)) == {"3000"}
