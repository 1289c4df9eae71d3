import os
import shutil
import tempfile
from pathlib import Path

import pytest

# Set before any library reads them, and inherited by the processes that tests start.
os.environ.update(
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    WANDB_X_DISABLE_STATS="true",
    WANDB_X_DISABLE_META="true",
    WANDB_X_DISABLE_MACHINE_INFO="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    GLOO_SOCKET_IFNAME="lo",
    OMP_NUM_THREADS="1",
    # The tests import torch before normlab.trainer can set it.
    GOMP_SPINCOUNT="1000",
    COLUMNS="160",
    # Where transformers copies an export's module.
    HF_MODULES_CACHE=str(Path(tempfile.gettempdir(), f"normlab-test-modules-{os.getpid()}")),
)
if not os.environ.get("NORMLAB_TEST_NETWORK"):
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
# The stored curves are a CPU's, and two ranks would not fit on one GPU. `make check-gpu` names its device.
if not os.environ.get("NORMLAB_TEST_DEVICE"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["NORMLAB_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    yield
    shutil.rmtree(os.environ["HF_MODULES_CACHE"], ignore_errors=True)


def _require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        give_up = pytest.fail if os.environ.get("NORMLAB_REQUIRE_TOOLS") == "1" else pytest.skip
        give_up(f"This test needs {' and '.join(missing)} on PATH.")


@pytest.fixture
def c_compiler():
    _require("cc")


@pytest.fixture
def latex():
    _require("pdflatex", "pdftotext")
