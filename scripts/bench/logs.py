"""The CPU time and the peak memory of `normlab explain` on another tool's log of a million steps, in each format.

python scripts/bench/logs.py [STEPS [FILE...]]
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PRINTED = {
    "short.log": "step:{step}/{steps} train_loss:{loss:.4f} train_time:{step}ms step_avg:140.56ms\n",
    "long.log": (
        " [2025-01-02 03:04:05] iteration {step:8}/{steps} | consumed samples: {step:12} | elapsed time per iteration "
        "(ms): 61947.6 | learning rate: 1.000E-03 | global batch size:   176 | lm loss: {loss:.6E} | loss scale: "
        "65536.0 | grad norm: {grad_norm:.3f} | number of skipped iterations:   0 | number of nan iterations:   0 |\n"
    ),
}
READ = (*PRINTED, "log.csv", "log.jsonl", "trainer_state.json", "events.out.tfevents.0")
REFUSED = ("binary.pt", "one-line.log")


def write(path: Path, steps: int) -> None:
    import numpy as np
    import pandas as pd
    from tensorboard.compat.proto.event_pb2 import Event

    rng, step = np.random.default_rng(0), np.arange(1, steps + 1)
    loss = (2 + 9 / step**0.3) * rng.lognormal(0, 0.02, steps)
    loss[steps // 2] *= 3
    table = pd.DataFrame(
        {"step": step, "loss": loss, "learning_rate": 1e-3, "grad_norm": rng.lognormal(size=steps)}
    )
    if path.name in PRINTED:
        with path.open("w") as file:
            file.writelines(PRINTED[path.name].format(steps=steps, **row) for row in table.to_dict("records"))
    elif path.suffix == ".csv":
        table.to_csv(path, index=False)
    elif path.suffix == ".jsonl":
        table.to_json(path, orient="records", lines=True)
    elif path.suffix == ".json":
        path.write_text(json.dumps({"log_history": table.to_dict("records")}))
    elif path.name in REFUSED:
        path.write_bytes(
            rng.bytes(10**8) if path.suffix == ".pt" else b"step 1 loss 2.34567 " * (10**8 // 20)
        )
    else:
        event = Event()
        value = event.summary.value.add(tag="train/loss")
        with path.open("wb") as file:
            for event.step, value.simple_value in enumerate(loss.tolist(), 1):
                data = event.SerializeToString()
                # normlab does not read the two checksums, and computing them would take minutes.
                file.write(len(data).to_bytes(8, "little") + bytes(4) + data + bytes(4))


def measure(path: Path, steps: int) -> str:
    command = [sys.executable, "-m", "normlab", "explain", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        text = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if path.name in REFUSED:
        assert os.waitstatus_to_exitcode(status) == 2, text
    else:
        assert f"step {steps // 2 + 1}: spike" in text, text
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds = usage.ru_utime + usage.ru_stime
    return (
        f"{path.name:22} {path.stat().st_size / 1e6:4.0f} MB: {seconds:4.1f} CPU s, peak {peak / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    steps = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    for name in sys.argv[2:] or (*READ, *REFUSED):
        with tempfile.TemporaryDirectory() as folder:
            # In a process of its own, since a child's peak starts at its parent's size.
            writer = multiprocessing.Process(target=write, args=(Path(folder, name), steps))
            writer.start()
            writer.join()
            print(measure(Path(folder, name), steps), flush=True)
