"""The same as `normlab train`: python train.py norm=rmsnorm placement=pre depth=48"""

import sys

from normlab.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
