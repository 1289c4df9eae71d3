"""How long `normlab explain` takes on another tool's log of a million steps, in each format.

python scripts/bench/logs.py [STEPS]
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from tensorboard.compat.proto.event_pb2 import Event


def write_logs(folder: Path, steps: int) -> list[Path]:
    rng, step = np.random.default_rng(0), np.arange(1, steps + 1)
    loss = (2 + 9 / step**0.3) * rng.lognormal(0, 0.02, steps)
    loss[steps // 2] *= 3
    table = pd.DataFrame(
        {"step": step, "loss": loss, "learning_rate": 1e-3, "grad_norm": rng.lognormal(size=steps)}
    )
    table.to_csv(folder / "log.csv", index=False)
    (folder / "trainer_state.json").write_text(json.dumps({"log_history": table.to_dict("records")}))
    event = Event()
    value = event.summary.value.add(tag="train/loss")
    with (folder / "events.out.tfevents.0").open("wb") as file:
        for event.step, value.simple_value in enumerate(loss.tolist(), 1):
            data = event.SerializeToString()
            # normlab does not read the two checksums, and computing them would take minutes.
            file.write(len(data).to_bytes(8, "little") + bytes(4) + data + bytes(4))
    return sorted(folder.iterdir())


def cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


if __name__ == "__main__":
    steps = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        for log in write_logs(Path(folder), steps):
            wall, cpu = time.perf_counter(), cpu_seconds()
            text = subprocess.check_output([sys.executable, "-m", "normlab", "explain", log], text=True)
            assert f"step {steps // 2 + 1}: spike" in text, text
            print(
                f"{log.name:22} {time.perf_counter() - wall:5.1f} s, of which CPU {cpu_seconds() - cpu:.1f} s"
            )
