"""One run, from its configuration to its folder. `launch` needs no torch until there is training to do."""

import os

# GNU OpenMP's threads spin for milliseconds as they wait, which makes a step many times slower once another
# program holds a core. It reads this as torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
