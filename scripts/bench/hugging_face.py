"""normlab's step on a Hugging Face model, with the default probes, against a plain PyTorch loop.

Both train the same model on the same batches with AdamW and clipping, and take each step in turn. The times are
CPU time on one thread, over steps 51 to 100, which hold one step with details as every fifty do. normlab's include
recording. The plain loop runs twice: with PyTorch's default AdamW, and with the fused one that the Trainer uses.
"""

import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.nn.functional as F

from normlab.config.compose import compose
from normlab.config.parse import single_values
from normlab.data import Batches, load_corpus
from normlab.model import factory
from normlab.optim.schedules import learning_rate
from normlab.probe.sink import Sink
from normlab.runs import RunWriter
from normlab.trainer import machine
from normlab.trainer.step import Stepper
from normlab.trainer.world import World

LLAMA = Path(__file__).parents[2] / "examples" / "llama"
SIZES = ["depth=6 width=64", "depth=4 width=128 seq_len=128 batch_size=8"]
WARM_UP, TIMED = range(48, 51), range(51, 101)


def plain(config, vocab_size, fused):
    model = factory.new_model(config, vocab_size)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(config.beta1, config.beta2), fused=fused)

    def take(step, batch):
        logits = model(torch.from_numpy(batch.inputs)).logits
        loss = F.cross_entropy(logits.flatten(0, 1), torch.from_numpy(batch.targets).flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), config.clip)
        optimizer.param_groups[0]["lr"] = learning_rate(config, step)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()

    return take


def ours(config, vocab_size, writer):
    writer.begin(config.flat(), 0, {}, notes=[])
    stepper = Stepper(factory.build(config, vocab_size), config, World(torch.device("cpu")), Sink(writer))

    def take(step, batch):
        stepper.recorder.add(step, stepper(step, batch))
        if step % 10 == 0:
            stepper.recorder.sink.flush()

    return take


def measure(settings):
    shared = ["model=hf", f"model.id={LLAMA}", "optimizer=adamw", "parametrization=standard"]
    config = compose(single_values([*shared, *settings.split()]))
    corpus = load_corpus(config)
    batches = Batches(corpus, config)
    with tempfile.TemporaryDirectory() as folder, RunWriter(Path(folder, "run")) as writer:
        loops = [ours(config, corpus.vocab_size, writer)]
        loops += [plain(config, corpus.vocab_size, fused) for fused in (None, True)]
        seconds = dict.fromkeys(loops, 0.0)
        for step in (*WARM_UP, *TIMED):
            batch = batches.train(step)
            for take in loops[step % 3 :] + loops[: step % 3]:
                started = time.process_time()
                take(step, batch)
                seconds[take] += (time.process_time() - started) * (step in TIMED)
    own, default, fused = (1000 * total / len(TIMED) for total in seconds.values())
    print(
        f"| `{settings}` | {own:.1f} | {default:.1f} | {fused:.1f} | {own / default:.3f} | {own / fused:.3f} |"
    )


if __name__ == "__main__":
    print("| Llama | normlab, ms | Plain | Plain, fused | Over plain | Over fused |")
    print("| --- | --- | --- | --- | --- | --- |")
    with machine.cpu_for_training(1):
        for size in sys.argv[1:] or SIZES:
            measure(size)
