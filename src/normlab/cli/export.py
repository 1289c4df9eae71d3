"""`normlab export RUN -o FOLDER`: a model that transformers loads."""

import argparse
from pathlib import Path

from normlab.judge.formatting import printable
from normlab.runs.folder import TOKENIZER


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "normlab export",
        description="Write a run's weights, config and tokenizer as a folder that transformers loads.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("run", metavar="RUN", help="the run's folder")
    add("-o", "--output", type=Path, metavar="FOLDER", required=True)
    add("--step", type=int, help="which checkpoint (default: the latest)")
    add(
        "--trust-remote-code",
        action="store_true",
        help="for a run of model=hf whose model has code of its own",
    )
    flags = parser.parse_args(argv)

    from normlab.api.exporting import export

    folder = export(flags.run, flags.output, flags.step, trust_remote_code=flags.trust_remote_code)
    print("Wrote", printable(str(folder)))
    if any(folder.glob("*.py")):
        print("Load it with trust_remote_code=True, where normlab is installed.")
    if not (folder / TOKENIZER).exists():
        print("It has no tokenizer, since the run was trained on token ids without tokenizer.id.")
    return 0
