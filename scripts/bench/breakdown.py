"""Where a deep run's time goes: by operation in a step, and by kind of recording in a whole run."""

import argparse
import functools
import time
from collections import Counter

import contenders
import torch
from lockstep import print_table

from normlab.data import Batches, load_corpus
from normlab.kernels import library
from normlab.loggers.mirror import Mirrors
from normlab.model import factory
from normlab.probe.evaluation import Evaluation
from normlab.probe.recorder import Recorder
from normlab.probe.streams import StreamWatch
from normlab.trainer import machine
from normlab.trainer.step import Stepper
from normlab.trainer.world import World

OPERATIONS = {
    "the fused kernels": ("_Differentiable",),
    "PyTorch's and oneDNN's matrix products": ("::mm", "::addmm", "mkldnn::"),
    "copies, sums and products of whole tensors": ("::copy_", "::cat", "::add", "::mul", "::sum", "::fill_"),
    "ReLU": ("threshold", "clamp_min"),
    "Adam and the norms of gradients and streams": ("adam", "vector_norm", "foreach"),
}
RECORDING = {
    "the stream's norms at every step": (StreamWatch, "__call__", "measure"),
    "the statistics of weights and gradients": (Recorder, "after_backward", "after_update", "add"),
    "the details' extra pass": (Recorder, "extra_pass"),
    "logit lens and model update": (Evaluation, "__init__", "measure"),
    "layer drop": (Evaluation, "drop_layers"),
    "TensorBoard": (Mirrors, "__init__", "sync", "close"),
}


def operations(title, shape):
    config = contenders.configure(shape)
    corpus = load_corpus(config)
    with machine.cpu_for_training(threads=1), library.using(library.load()):
        stepper, batches = (
            Stepper(factory.build(config, corpus.vocab_size), config, World(torch.device("cpu"))),
            Batches(corpus, config),
        )
        stepper(1, batches.train(1))
        with torch.profiler.profile() as profile:
            for step in (2, 3, 4):
                stepper(step, batches.train(step))
    spent = Counter()
    for event in profile.key_averages():
        kinds = (kind for kind, words in OPERATIONS.items() if any(word in event.key for word in words))
        spent[next(kinds, "views, autograd and the rest")] += event.self_cpu_time_total
    rows = [[kind, f"{time / spent.total():.0%}"] for kind, time in spent.most_common()]
    print_table([f"a {title} step on one thread", "share of the time in PyTorch"], rows)


def recording(shape):
    spent = Counter()

    def timed(kind, method):
        @functools.wraps(method)
        def wrapper(*arguments, **options):
            started = time.perf_counter()
            result = method(*arguments, **options)
            spent[kind] += time.perf_counter() - started
            return result

        return wrapper

    for kind, (owner, *names) in RECORDING.items():
        for name in names:
            setattr(owner, name, timed(kind, getattr(owner, name)))
    started = time.perf_counter()
    contenders.normlab(shape, pause=lambda step: None)
    whole = time.perf_counter() - started
    rows = [[kind, f"{seconds:.2f}", f"{seconds / whole:.1%}"] for kind, seconds in spent.most_common()]
    print_table([f"a whole run of {whole:.0f} s", "seconds", "share"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two layers: checks the script, not the speed")
    small = ["device=cpu", *["depth=2", "steps=20"] * parser.parse_args().quick]
    recording([*contenders.DEEP, *small])
    operations("deep", [*contenders.DEEP, *small])
    operations("wide", [*contenders.WIDE, *small])


if __name__ == "__main__":
    main()
