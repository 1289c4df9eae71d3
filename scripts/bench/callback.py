"""What ProbeCallback adds to fine-tuning distilbert/distilgpt2 with the Trainer. Downloads the model.

Two runs differ by more than the callback costs, so this times the callback's own code inside one run: its
hooks, and its work at each step. The shares are of CPU time, on one thread. They leave out one
Python call for each operation inside a block, which only the steps with details make.
"""

import tempfile
import time
from collections import defaultdict
from pathlib import Path

import torch
import transformers

from normlab.external import hooks, recording
from normlab.integrations.transformers import ProbeCallback

STEPS, ACCUMULATE, BATCH, LENGTH = 6, 4, 1, 128
# The callback takes its details at steps 1, 5, 10, 20 and every 50th.
DETAIL_STEPS = (1, 5)


class Clock(transformers.TrainerCallback):
    def __init__(self):
        self.step, self.depth = 0, 0
        self.whole, self.own = defaultdict(float), defaultdict(float)

    def on_step_begin(self, args, state, control, **_):
        self.step = state.global_step + 1
        self.whole[self.step] -= time.process_time()

    def on_step_end(self, args, state, control, **_):
        self.whole[self.step] += time.process_time()

    def watch(self, owner, name):
        inner = getattr(owner, name)

        def timed(*args, **kwargs):
            started, self.depth = time.process_time(), self.depth + 1
            try:
                return inner(*args, **kwargs)
            finally:
                self.depth -= 1
                self.own[self.step] += 0 if self.depth else time.process_time() - started

        setattr(owner, name, timed)

    def cost(self, steps):
        own, whole = (sum(times[step] for step in steps) for times in (self.own, self.whole))
        return own / (whole - own)


def main():
    torch.set_num_threads(1)
    name = "distilbert/distilgpt2"
    text = "\n".join(path.read_text() for path in sorted((Path(__file__).parents[2] / "docs").glob("*.md")))
    tokens = transformers.AutoTokenizer.from_pretrained(name)(
        text, verbose=False, return_tensors="pt"
    ).input_ids[0]
    rows = [{"input_ids": row, "labels": row} for row in tokens.split(LENGTH)[:-1]]
    clock = Clock()
    clock.watch(hooks.Hook, "__call__")
    for method in ("commit", "updated", "flush", "close"):
        clock.watch(recording.ProbedLoop, method)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=STEPS,
            per_device_train_batch_size=BATCH,
            gradient_accumulation_steps=ACCUMULATE,
            save_strategy="no",
            use_cpu=True,
            report_to=[],
            disable_tqdm=True,
        )
        model = transformers.AutoModelForCausalLM.from_pretrained(name)
        transformers.Trainer(
            model, arguments, train_dataset=rows, callbacks=[ProbeCallback(folder), clock]
        ).train()
    usual = [step for step in range(1, STEPS + 1) if step not in DETAIL_STEPS]
    plain, detailed = clock.cost(usual), clock.cost(DETAIL_STEPS)
    print(
        f"{ACCUMULATE} x {BATCH} x {LENGTH} tokens a step, {clock.whole[2]:.1f} CPU-seconds. The callback adds"
    )
    print(
        f"  {plain:.1%} to a usual step (by step: {', '.join(f'{clock.cost([step]):.1%}' for step in usual)})"
    )
    print(f"  {detailed:.1%} to a step with details")
    print(
        f"  {clock.cost(range(1, STEPS + 1)):.1%} to this run, and so {(49 * plain + detailed) / 50:.1%} to a long one"
    )


if __name__ == "__main__":
    main()
