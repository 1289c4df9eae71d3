"""Time and peak memory of preparing text or shards, at a first and a second start. Needs 4 GB of disk."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SECOND_STARTS = 3


def write_text(path: Path, size: int) -> None:
    """Numbered paragraphs of the Python language reference, so that no two documents are equal."""
    from pydoc_data.topics import topics

    paragraphs = [part.strip() for text in topics.values() for part in text.split("\n\n") if part.strip()]
    with path.open("wb") as file:
        lap = 0
        while file.tell() < size:
            lap += 1
            file.write("".join(f"{text} ({lap}.{n})\n\n" for n, text in enumerate(paragraphs)).encode())


def write_shards(folder: Path, size: int) -> None:
    """Of 200 MB, as llm.c's are. They are sparse: only the blocks that the floor counts hold random ids."""
    import numpy as np

    from normlab.data.shards import TokenFile, TokenFiles

    tokens, random = 100_000_000, np.random.default_rng(0)
    whole = TokenFiles([TokenFile(folder, np.dtype("<u2"), 0, size // 2)])
    blocks = np.arange(0, whole.size, 1 << 16)
    counted = blocks[whole.is_counted(blocks)]
    random.integers(50257, size=1 << 20, dtype="<u2").tofile(folder / "val.bin")
    for start in range(0, whole.size, tokens):
        with (folder / f"train_{start // tokens:06}.bin").open("wb") as file:
            for block in counted[(start <= counted) & (counted < start + tokens)]:
                file.seek(2 * (block - start))
                file.write(random.integers(50257, size=1 << 16, dtype="<u2").data)
            file.truncate(2 * min(tokens, whole.size - start))


def prepare(overrides: list[str]) -> None:
    """Everything that a run does with its data before the first step, the floor included."""
    from normlab.config.compose import compose
    from normlab.config.parse import single_values
    from normlab.data import Batches, load_corpus

    config = compose(single_values(overrides))
    start = time.perf_counter()
    batches = Batches(load_corpus(config), config)
    batches.floor(batches.train(1))
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps([seconds, peak]))


def measure(cache: str, overrides: list[str]) -> list[float]:
    command = [sys.executable, __file__, "--prepare", *overrides]
    env = os.environ | {"NORMLAB_CACHE": cache}
    return json.loads(subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="1 MB and 10 MB")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--tokenizer", default="byte")
    parser.add_argument("--shards", action="store_true", help="of GPT-2's ids, in place of text")
    parser.add_argument("--prepare", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.prepare:
        prepare(arguments.prepare)
        return
    print("| Text | Tokens | First start | Per 100 MB | Peak memory | Second start: median (range) |")
    print("|--:|---|--:|--:|--:|--:|")
    for megabytes in [1, 10] if arguments.quick else arguments.megabytes:
        with tempfile.TemporaryDirectory() as folder:
            path, kind = Path(folder, "data"), "ids" if arguments.shards else arguments.tokenizer
            if arguments.shards:
                path.mkdir()
                write_shards(path, megabytes * 1_000_000)
                overrides = [f"data.path={path}", "data.vocab_size=50257", "objective=clm"]
            else:
                write_text(path, megabytes * 1_000_000)
                overrides = [f"data.path={path}", f"tokenizer={kind}"]
            seconds, peak = measure(folder, overrides)
            again = [measure(folder, overrides)[0] for _ in range(SECOND_STARTS)]
            size = megabytes if arguments.shards else path.stat().st_size / 1e6
            print(
                f"| {size:,.0f} MB | {kind} | {seconds:.1f} s | {100 * seconds / size:.1f} s "
                f"| {peak / 1e6:,.0f} MB | {statistics.median(again):.2f} s "
                f"({min(again):.2f} to {max(again):.2f}) |",
                flush=True,
            )


if __name__ == "__main__":
    main()
