import sys

import pytest

from cells import Notebook
from normlab.runs import given


@pytest.fixture
def restart(monkeypatch):
    """Starts a notebook that knows nothing of the earlier ones."""

    def restart():
        for memory in (given.KNOWN, given.LOADED, given._ORIGINALS):
            memory.clear()
        monkeypatch.setitem(sys.modules, "__main__", notebook := Notebook())
        return notebook

    return restart


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
