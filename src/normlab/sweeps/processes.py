"""Start worker processes, leaving the caller's own use of multiprocessing as it was."""

import multiprocessing
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import context, forkserver
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any

from normlab.errors import NormlabError

# The fork server's socket lies in the temporary folder, and its whole path may have 107 bytes.
_LONGEST_SOCKET_FOLDER = 70
# Not Python's own server, or the caller's processes would inherit this one's imports and its deafness to signals.
_SERVER = forkserver.ForkServer()
_SERVER.set_forkserver_preload(["normlab.sweeps.preload"])
_STARTING = threading.RLock()


def process_context(on_gpu: bool = False) -> Any:
    """Forking from a server that has imported torch, where that is safe, and else starting afresh."""
    # Neither a GPU's driver nor the libraries of other systems are sure to survive a fork.
    if sys.platform != "linux" or on_gpu or len(os.fsencode(tempfile.gettempdir())) > _LONGEST_SOCKET_FOLDER:
        return multiprocessing.get_context("spawn")
    return _Forking()


def start_apart(process: BaseProcess) -> None:
    """Start it without running the caller's script again, which then needs no `__main__` guard."""
    if multiprocessing.current_process().daemon:
        raise NormlabError(
            "normlab trains in processes of its own, and the workers of a multiprocessing.Pool may not start any. "
            "Use normlab.sweep, which trains runs side by side."
        )
    with _STARTING:
        # Starting any process fixes the default method, which the caller could then no longer set.
        method, main = multiprocessing.get_start_method(allow_none=True), sys.modules["__main__"]
        sys.modules["__main__"] = ModuleType("__main__")
        try:
            process.start()
        finally:
            sys.modules["__main__"] = main
            multiprocessing.set_start_method(method, force=True)


class _Forked(BaseProcess):
    _start_method = "forkserver"

    @staticmethod
    def _Popen(process: BaseProcess) -> Any:
        with _STARTING, _our_server():
            return context.ForkServerProcess._Popen(process)


class _Forking(context.BaseContext):
    _name, Process = "forkserver", _Forked


@contextmanager
def _our_server() -> Iterator[None]:
    # The server must import the normlab of this process, and older Pythons do not hand it our sys.path.
    ours = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}
    before, connect = (
        {name: os.environ[name] for name in ours if name in os.environ},
        forkserver.connect_to_new_process,
    )
    os.environ.update(ours)
    forkserver.connect_to_new_process = _SERVER.connect_to_new_process
    try:
        yield
    finally:
        forkserver.connect_to_new_process = connect
        for name in ours:
            del os.environ[name]
        os.environ.update(before)
