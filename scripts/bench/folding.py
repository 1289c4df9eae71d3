"""Inference speed of PRepBN, folded and unfolded, beside LayerNorm's. `--quick` runs a toy size."""

import argparse
import statistics
import time

import torch
from lockstep import print_table

import normlab

VOCAB = 258
# (depth, width, heads, batch, length)
SHAPES = [(48, 64, 2, 16, 32), (12, 256, 4, 8, 128), (12, 256, 4, 1, 32)]


def contenders(settings, tokens):
    layernorm = normlab.build_model(["recipe=classic", *settings, "init=normal"], vocab_size=VOCAB).to(
        tokens.device
    )
    prepbn = normlab.build_model(["recipe=classic", *settings, "norm=prepbn"], vocab_size=VOCAB).to(
        tokens.device
    )
    prepbn.set_progress(prepbn.config.steps)
    # One pass in training mode moves the running statistics off their first values.
    prepbn(tokens)
    return layernorm.eval(), prepbn.eval(), normlab.fold_norms(prepbn)


def milliseconds(model, tokens):
    started = time.perf_counter()
    # Reading a value waits for the device.
    model(tokens)[0, 0, 0].item()
    return 1000 * (time.perf_counter() - started)


def spread(values, digits):
    low, median, high = statistics.quantiles(values, method="inclusive")
    return f"{median:.{digits}f} ({low:.{digits}f}-{high:.{digits}f})"


@torch.no_grad()
def measure(shape, repeats, device):
    depth, width, heads, batch, length = shape
    tokens = torch.randint(VOCAB, (batch, length), generator=torch.Generator().manual_seed(0)).to(device)
    models = contenders([f"depth={depth}", f"width={width}", f"heads={heads}"], tokens)
    # In turns, so that a busy neighbour slows all alike. The first turns warm up.
    turns = [[milliseconds(model, tokens) for model in models] for _ in range(3 + repeats)][3:]
    unfolded, folded = (model(tokens) for model in models[1:])
    return [
        f"{depth} x {width}, {batch} x {length}",
        *(spread(times, 1) for times in zip(*turns, strict=True)),
        spread([turn[0] / turn[2] for turn in turns], 2),
        f"{(folded - unfolded).norm() / unfolded.norm():.0e}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    shapes, repeats = ([(2, 16, 2, 2, 8)], 3) if parser.parse_args().quick else (SHAPES, 40)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"Forward pass in ms, median (quartiles) of {repeats}; {device}, {torch.get_num_threads()} threads")
    header = ["Depth x width, tokens", "LayerNorm", "PRepBN", "PRepBN folded", "Speed-up over LayerNorm"]
    print_table([*header, "Relative change of the logits"], [measure(s, repeats, device) for s in shapes])


if __name__ == "__main__":
    main()
