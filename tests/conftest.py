import os
import shutil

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
)
if not os.environ.get("NORMLAB_TEST_NETWORK"):
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["NORMLAB_CACHE"] = str(tmp_path_factory.mktemp("cache"))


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
