"""How long the manual's `normlab scan` takes, from the command to its files."""

import subprocess
import sys
import tempfile
import time

from normlab.sweeps.slots import usable_cores

depths = "depth=2,4" if "--quick" in sys.argv else "depth=6,48,200,1000"
arguments = ["recipe=classic", "placement=pre,post,deep", depths]
with tempfile.TemporaryDirectory() as out:
    started = time.perf_counter()
    command = [sys.executable, "-m", "normlab", "scan", *arguments, "device=cpu", "-o", out]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - started
print("| Command | Cores | Seconds, one run |\n|---|---|---|")
print(f"| `normlab scan {' '.join(arguments)}` | {usable_cores()} | {seconds:.0f} |")
