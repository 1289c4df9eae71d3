"""Mirror a run to Weights & Biases: online where there is a login, else offline, and never with a prompt."""

import secrets
import shlex
import shutil
from typing import Any

import wandb

from normlab.loggers.mirror import Notify
from normlab.loggers.scalars import Rows
from normlab.loggers.verdict import HEAT_MAP, PROFILE, FinalReport
from normlab.runs import Run

_ID_FILE = ".wandb-id"
_CONNECT_PATIENCE_S = 30
# Slurm warns a job two minutes before it ends it, and the job must have asked to be requeued by then.
_FINISH_TIMEOUT_S = 60
# The service of a notebook or of `wandb agent` outlives a killed run and keeps its id,
# and the server never gives out the id of a deleted run again.
_ID_REFUSED = ("is in use", "previously created and deleted")


class WandbMirror:
    """One W&B run for each run folder.

    Online it goes on after the last step that the server has. Offline it replaces the earlier files,
    which may be ahead of the record or, after a kill, empty.
    """

    def __init__(self, run: Run, notify: Notify) -> None:
        mode: str = wandb.setup().settings.mode
        if mode == "online" and not _has_login():
            mode = "offline"
            upload = shlex.join(["wandb", "sync", str(run.path / "wandb" / "latest-run")])
            notify(f"W&B has no login, so it logs offline. After `wandb login`, upload with: {upload}")
        try:
            self._wandb = _start(run, mode)
        except wandb.errors.Error as error:
            if mode != "online":
                raise
            notify(f"W&B cannot be reached ({error}), so it logs offline.")
            self._wandb = _start(run, "offline")
        self.after = int(self._wandb.summary.get("step", 0)) if self._wandb.resumed else 0
        # W&B drops rows whose own counter goes back, so the step and the layer are ordinary metrics.
        self._groups: set[str] = set()
        self._wandb.define_metric(f"{PROFILE}/*", step_metric="layer")

    def write(self, rows: Rows) -> None:
        for step, values in rows:
            # As they come, since a method may record columns of its own.
            for group in {tag.partition("/")[0] for tag in values} - self._groups:
                self._wandb.define_metric(f"{group}/*", step_metric="step")
                self._groups.add(group)
            self._wandb.log({"step": step, **values})

    def finish(self, verdict: FinalReport | None) -> None:
        try:
            if verdict and not (self._wandb.resumed and self._wandb.summary.get("outcome")):
                self._add(verdict)
        finally:
            self._wandb.finish(exit_code=0 if verdict else 1)

    def _add(self, verdict: FinalReport) -> None:
        for layer, values in enumerate(verdict.profiles):
            self._wandb.log({"layer": layer, **values})
        if verdict.heat_map:
            self._wandb.log({HEAT_MAP: wandb.Image(verdict.heat_map)})
        words = {key: verdict.summary.get(key) for key in ("outcome", "status", "reason")}
        self._wandb.summary.update({**verdict.scores, **words, "findings": verdict.findings})
        self._wandb.tags = (*(self._wandb.tags or ()), verdict.summary["outcome"])


def _start(run: Run, mode: Any) -> Any:
    try:
        return _init(run, mode)
    except Exception as error:
        if not any(words in str(error) for words in _ID_REFUSED):
            raise
    (run.path / _ID_FILE).unlink()
    return _init(run, mode)


def _init(run: Run, mode: Any) -> Any:
    id_file = run.path / _ID_FILE
    run_id = (id_file.read_text().strip() if id_file.exists() else "") or secrets.token_hex(6)
    id_file.write_text(run_id)
    for old in run.path.glob("wandb/offline-run-*"):
        shutil.rmtree(old)
    started = wandb.init(
        id=run_id,
        resume="allow" if mode == "online" else None,
        mode=mode,
        dir=run.path,
        name=run.name,
        project=run.config.get("wandb.project") or "normlab",
        entity=run.config.get("wandb.entity"),
        group=run.config.get("wandb.group"),
        # W&B reads a dot as nesting, and `norm` cannot be both a name and a section.
        config={key.replace(".", "_"): value for key, value in run.config.items()}
        | {"data_hash": run.summary.get("data_hash")},
        # A W&B run of the user's own stays open, and stays the current one.
        reinit="create_new",
        settings=wandb.Settings(
            silent=True,
            console="off",
            # Or the client sends the command line, the program's path, the git remote and the machine's name.
            x_disable_meta=True,
            disable_git=True,
            disable_code=True,
            x_save_requirements=False,
            host="",
            init_timeout=_CONNECT_PATIENCE_S,
            finish_timeout=wandb.setup().settings.finish_timeout or _FINISH_TIMEOUT_S,
            finish_timeout_raises=True,
        ),
    )
    # `wandb agent` replaces our id with its own.
    id_file.write_text(started.id)
    return started


def _has_login() -> bool:
    # wandb.login does nothing while a run of the user's own is open.
    return not wandb.run.offline if wandb.run else wandb.login(prompt=False, verify=False)
