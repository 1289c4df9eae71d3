"""Is the advice safe for fine-tuning? Fine-tunes two pretrained encoders on BANKING77, and follows the advice.

    python scripts/fine_tunings.py banking77_train.csv

A healthy run must not be told to change its rate. A broken one is trained again with the first suggestion, and
with the naive advice of a third of the rate. The labels "healthy" and "broken" are model-labelled, and were fixed
before any run. The models are downloaded; the data is train.csv of PolyAI's BANKING77 (arXiv:2003.04807).
"""

import argparse
import csv
import random
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import transformers

import normlab
from normlab.judge import explain


@dataclass(frozen=True)
class Tuning:
    model: str
    healthy: bool
    rate: float
    warmup: float = 0.0
    bf16_weights: bool = False
    without_head: bool = False


DISTILBERT, MINILM = "distilbert/distilbert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"
TUNINGS = {
    "distilbert-usual": Tuning(DISTILBERT, True, 5e-5),
    "distilbert-warm": Tuning(DISTILBERT, True, 3e-4, warmup=0.2),
    "distilbert-gentle": Tuning(DISTILBERT, True, 2e-5, warmup=0.1),
    "distilbert-hot": Tuning(DISTILBERT, False, 1e-3),
    "distilbert-cold": Tuning(DISTILBERT, False, 1e-7),
    "distilbert-bf16": Tuning(DISTILBERT, False, 2e-5, bf16_weights=True),
    "minilm-usual": Tuning(MINILM, True, 5e-5),
    "minilm-warm": Tuning(MINILM, True, 3e-4, warmup=0.2),
    "minilm-brisk": Tuning(MINILM, True, 1e-4, warmup=0.1),
    "minilm-hot": Tuning(MINILM, False, 5e-3),
    "minilm-hot-warm": Tuning(MINILM, False, 2e-2, warmup=0.5),
    "minilm-headless": Tuning(MINILM, False, 1e-4, without_head=True),
}


def train(name, tuning, rows, options):
    """The run, and its mean loss over the last quarter of the steps. No row is seen twice."""
    torch.manual_seed(0)
    classes = sorted({row["category"] for row in rows})
    tokenizer = transformers.AutoTokenizer.from_pretrained(tuning.model)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        tuning.model, num_labels=len(classes), dtype=torch.bfloat16 if tuning.bf16_weights else torch.float32
    ).train()
    held = model.base_model.parameters() if tuning.without_head else model.parameters()
    optimizer = torch.optim.AdamW(held, tuning.rate, fused=True)
    schedule = transformers.get_constant_schedule_with_warmup(optimizer, round(tuning.warmup * options.steps))
    with normlab.Probe(model, options.out, optimizer=optimizer, name=name) as probe:
        for start in range(0, options.steps * options.batch, options.batch):
            batch = rows[start : start + options.batch]
            texts, labels = [row["text"] for row in batch], [classes.index(row["category"]) for row in batch]
            inputs = tokenizer(
                texts, padding=True, truncation=True, max_length=options.tokens, return_tensors="pt"
            )
            with torch.autocast("cpu", torch.bfloat16, enabled=options.autocast):
                loss = model(**inputs, labels=torch.tensor(labels)).loss
            loss.backward()
            probe.step(loss)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            model.zero_grad()
    run = normlab.Run(probe.path)
    return run, float(np.mean(run.series("loss")[1][-options.steps // 4 :]))


def followed(tuning, title):
    """What a user would do on reading the suggestion. Without a number, its reason says to begin with ten times."""
    if found := re.fullmatch(r"(Lower|Raise) the rate(?: to about (.+))?", title):
        rate = float(found[2]) if found[2] else tuning.rate * (10 if found[1] == "Raise" else 0.1)
        return replace(tuning, rate=rate)
    if "fp32" in title:
        return replace(tuning, bf16_weights=False)
    return replace(tuning, without_head=False) if "optimiser" in title else tuning


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=TUNINGS, default=list(TUNINGS))
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=48)
    parser.add_argument("--autocast", action="store_true", help="bf16, which is faster where the CPU has it")
    parser.add_argument("--no-retraining", action="store_true", help="only give the advice")
    parser.add_argument("--out", default="results/runs/fine-tunings")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    with options.data.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    random.Random(0).shuffle(rows)
    print(
        "| Run | Meant to be | Outcome | Cause | Advice | Loss | after it | after lr / 3 |\n"
        + "|---" * 8
        + "|"
    )
    for name in options.only:
        tuning = TUNINGS[name]
        run, loss = train(name, tuning, rows, options)
        found, after = explain(run), ["-", "-"]
        titles = [one.title for one in found.suggestions]
        if not (tuning.healthy or options.no_retraining):
            trials = {
                "advised": followed(tuning, "".join(titles[:1])),
                "third": replace(tuning, rate=tuning.rate / 3),
            }
            after = [f"{train(f'{name}-{kind}', one, rows, options)[1]:.3f}" for kind, one in trials.items()]
        cells = [name, "healthy" if tuning.healthy else "broken", found.outcome]
        cells += [found.cause.kind if found.cause else "-", "; ".join(titles) or "-", f"{loss:.3f}", *after]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
