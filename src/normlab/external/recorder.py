"""The run folder of a user's own loop."""

import re
import time
import uuid
from itertools import groupby
from pathlib import Path
from typing import Any

import torch

from normlab.external.weights import Columns
from normlab.judge import judge
from normlab.runs import Run, RunWriter

_FLUSH_EVERY = 10
_FLUSH_AFTER_S = 5.0


class Recorder:
    """Rows wait on the device, so that most steps need not wait for it."""

    def __init__(self, out: Path, config: dict[str, Any], **summary: Any) -> None:
        slug = re.sub(r"[^\w.]+", "_", config["name"], flags=re.ASCII).strip("_.")[:40] or "probe"
        self.writer = RunWriter(out / f"{slug}-d{config['depth']}-{uuid.uuid4().hex[:8]}").__enter__()
        self.writer.begin(config, source="probe", **summary)
        self._waiting: list[tuple[str, int, Columns]] = []
        self._started = self._flushed = time.perf_counter()

    def add(self, table: str, step: int, columns: Columns) -> None:
        if columns:
            self._waiting.append((table, step, columns))

    def end_step(self, step: int) -> None:
        if step % _FLUSH_EVERY == 0 or time.perf_counter() - self._flushed > _FLUSH_AFTER_S:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        # The steps go last, so that a reader who sees a step also finds its layers.
        waiting.sort(key=lambda row: (row[0] == "steps", row[0]))
        for (table, names), group in groupby(waiting, key=lambda row: (row[0], tuple(row[2]))):
            rows = {step: torch.stack(list(columns.values()), -1) for _, step, columns in group}
            self.writer.append(table, names, list(rows), torch.stack(list(rows.values())).cpu().numpy())
        self._flushed = time.perf_counter()

    def conclude(self, status: str, traceback: str | None) -> None:
        try:
            self.flush()
            self.writer.sync()
            run = Run(self.writer.path)
            seconds = round(time.perf_counter() - self._started, 1)
            result = {"status": status, "steps_done": run.last_step, "seconds": seconds}
            run.summary |= result
            self.writer.update(**result, **judge(run).as_summary())
        finally:
            if traceback is not None:
                self.writer.crash(traceback)
            self.writer.__exit__(None, None, None)
