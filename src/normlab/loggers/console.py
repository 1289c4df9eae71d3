"""What the terminal shows of one run."""

import numpy as np
from rich.text import Text

from normlab.judge import judge, name_layers
from normlab.progress import Progress, plain_console
from normlab.runs import Run

OUTCOME_STYLES = {
    "learned": "bold green",
    "stalled": "bold yellow",
    "diverged": "bold red",
    "undecided": "bold",
}
_PLAIN_LINES = 10
_LONGEST_SILENCE_S = 60
_PROFILE_ROWS = 7
_PROFILE_STEPS = 10
_BAR_WIDTH = 36


class Listener:
    """Hears how a run goes. This one says nothing."""

    def note(self, text: str) -> None:
        pass

    def start(self, run: Run, after: int) -> None:
        pass

    def progress(self, step: int, loss: float, tokens_per_s: float) -> None:
        pass

    def end(self) -> None:
        pass


class Terminal(Listener):
    def __init__(self) -> None:
        self.console = plain_console()
        self._progress = Progress(self.console, _LONGEST_SILENCE_S)

    def note(self, text: str) -> None:
        self._progress.print(text)

    def start(self, run: Run, after: int) -> None:
        config, summary = run.config, run.summary
        self._steps = config["steps"]
        self._lines = after * _PLAIN_LINES // self._steps
        self.note(f"Text: {summary['data']}")
        ours, other = (
            ("placement", "norm", "depth", "width"),
            ("model", "model.id", "depth", "width", "heads"),
        )
        named = " ".join(
            f"{k}={config[k]}" for k in (ours if "placement" in config else other) if k in config
        )
        self.note(
            f"Model: {named}, {summary['parameters']:,} parameters, on {summary['environment']['device']}"
        )
        for note in summary["notes"]:
            self.note(f"Note: {note}")
        if after:
            self.note(f"Resuming after step {after}.")
        self._progress.show((after, self._steps, f"step {after}/{self._steps}"))

    def progress(self, step: int, loss: float, tokens_per_s: float) -> None:
        status = f"step {step}/{self._steps}  loss {loss:#.4g}  {tokens_per_s:,.0f} tokens/s"
        if left := self._progress.time_left(step, self._steps - step):
            status += f"  {left} left"
        printed, self._lines = self._lines, step * _PLAIN_LINES // self._steps
        self._progress.show((step, self._steps, status), now=self._lines > printed)

    def end(self) -> None:
        self._progress.close()

    def result(self, run: Run) -> None:
        summary = run.summary
        self.note("")
        label = Text(summary["outcome"], OUTCOME_STYLES[summary["outcome"]])
        # A summary of release 0.1 is silent about a blow-up that passed.
        reason = summary["reason"] if "blew_up" in summary else judge(run).reason
        self.console.print(Text.assemble("Outcome: ", label, f". {reason}"))
        if summary["status"] == "stopped":
            self.note(f"Stopped as dead after step {summary['steps_done']}.")
        for finding in summary["findings"]:
            where = f", reaching {name_layers(finding['layers'])}" if finding["layers"] else ""
            self.note(f"  {finding['kind']} from step {finding['step']}{where}: {finding['evidence']}")
        for line in gradient_profile(run):
            self.note(line)
        self.note(f"\nRun: {run.path}")


def gradient_profile(run: Run) -> list[str]:
    """Block gradient against depth as bars on a log scale, from the last steps that were finite."""
    steps, grid = run.grid("grad_norm", after=max(0, run.last_step - 20 * _PROFILE_STEPS))
    finite = np.flatnonzero(np.isfinite(grid).all(axis=1))[-_PROFILE_STEPS:]
    if not len(finite):
        return []
    profile = np.median(grid[finite], axis=0)
    layers = np.unique(np.linspace(0, len(profile) - 1, _PROFILE_ROWS).round().astype(int))
    decades = np.log10(np.maximum(profile[layers], 1e-45))
    top = np.ceil(decades.max())
    span = max(4, top - np.floor(decades.min()))
    lines = [f"\nGradient norm by layer (median of steps {steps[finite[0]]}-{steps[finite[-1]]}, log scale)"]
    for layer, decade in zip(layers, decades, strict=True):
        bar = "#" * max(1, round(_BAR_WIDTH * (1 + (decade - top) / span)))
        side = {len(profile) - 1: "output", 0: "input"}.get(int(layer), "")
        lines.append(f"  {side:<6} {layer:>4}  {profile[layer]:8.1e}  {bar}")
    return lines
