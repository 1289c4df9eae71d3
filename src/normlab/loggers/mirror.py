"""Open, feed and close a run's mirrors. They read the run folder, and nothing reads them back."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Protocol

from normlab.config.overrides import key_of
from normlab.loggers.scalars import Rows, ScalarReader
from normlab.loggers.verdict import FinalReport
from normlab.runs import Run
from normlab.runs.private import without_paths

Notify = Callable[[str], None]

_TITLES = {"tensorboard": "TensorBoard", "wandb": "W&B"}
# Imported only when asked for, since their libraries are slow to load.
_CLASSES = {"tensorboard": "TensorBoardMirror", "wandb": "WandbMirror"}
_FILES = {"tensorboard": "events.out.tfevents.*", "wandb": "wandb/*run-*"}
_ENDED = ("finished", "stopped")


class Mirror(Protocol):
    """One logger's copy of a run."""

    after: int
    """The last step that the logger holds already."""

    def write(self, rows: Rows) -> None: ...

    def finish(self, verdict: FinalReport | None) -> None: ...


class Mirrors:
    """The open mirrors of one run. One that fails says so once and drops out."""

    def __init__(
        self, path: Path, loggers: list[str], notify: Notify, place: Mapping[str, str] | None = None
    ) -> None:
        self._path, self._notify = path, notify
        self._open: dict[str, tuple[Mirror, ScalarReader]] = {}
        for name in loggers:
            with self._guard(name):
                _completion_marker(path, name).unlink(missing_ok=True)
                run = without_paths(Run(path))
                run.config.update({**_project_of_environment(run), **(place or {})})
                mirror = resolve_name(f"normlab.loggers.{name}:{_CLASSES[name]}")(run, notify)
                self._open[name] = mirror, ScalarReader(run, mirror.after)

    def sync(self) -> None:
        """Send what the record has gained."""
        for name, (mirror, scalars) in list(self._open.items()):
            with self._guard(name):
                mirror.write(scalars.take())

    def close(self) -> None:
        """Send the rest and, if summary.json says that the run has ended, its verdict."""
        for name, (mirror, scalars) in list(self._open.items()):
            with self._guard(name):
                mirror.write(scalars.take(everything=True))
                run = without_paths(Run(self._path))
                verdict = FinalReport.of(run) if run.summary["status"] in _ENDED else None
                del self._open[name]
                mirror.finish(verdict)
                if verdict:
                    _completion_marker(self._path, name).touch()

    @contextmanager
    def _guard(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._notify(
                f"Logging to {_TITLES[name]} stopped ({type(error).__name__}: {error}). "
                "The run folder is not affected; repeat the command later to log the missing steps."
            )
            if name in self._open:
                with suppress(Exception):
                    self._open.pop(name)[0].finish(None)


def open_mirrors(path: Path, notify: Notify) -> Mirrors:
    """The mirrors that the run's configuration asks for. Call it after `RunWriter.begin`."""
    return Mirrors(path, _loggers(Run(path).config.get("logger", "none")), notify)


def fill_mirrors(path: Path, logger: str, notify: Notify, place: Mapping[str, str] | None = None) -> None:
    """Give a run that has ended the mirrors it lacks among those that `logger` names.

    `place` holds `wandb.*` settings to use instead of the recorded ones.
    """
    lacking = [name for name in _loggers(logger) if not _is_complete(path, name)]
    for name in lacking:
        notify(f"Copying the recorded steps to {_TITLES[name]}.")
    Mirrors(path, lacking, notify, place).close()


def _is_complete(path: Path, name: str) -> bool:
    # Each trial of `wandb agent` is a new W&B run that needs the metric, also if its settings ran before.
    if name == "wandb" and os.environ.get("WANDB_SWEEP_ID"):
        return False
    return _completion_marker(path, name).exists() and any(path.glob(_FILES[name]))


def _project_of_environment(run: Run) -> dict[str, str]:
    """WANDB_PROJECT replaces the default project, and no project that the user has named."""
    named = "wandb.project" in map(key_of, run.summary.get("overrides") or [])
    is_default = run.config.get("wandb.project", "normlab") == "normlab" and not named
    return {"wandb.project": project} if is_default and (project := os.environ.get("WANDB_PROJECT")) else {}


def _loggers(logger: str) -> list[str]:
    return [name for name in _TITLES if logger in (name, "all")]


def _completion_marker(path: Path, name: str) -> Path:
    return path / f".{name}-complete"
