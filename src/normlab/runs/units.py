"""A run in the units that papers report. A number that cannot be got right is left out."""

import math

from normlab.runs.reader import Run
from normlab.runs.summary import Summary

# Dense FLOPs a second in bf16 and fp16, from NVIDIA's data sheets, by the name that CUDA gives the card.
_PEAKS = {
    **dict.fromkeys(["NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-80GB"], 312e12),
    **dict.fromkeys(["NVIDIA H100 80GB HBM3", "NVIDIA H200"], 989e12),
}
# Above this, a perplexity is no float.
_MOST_NATS = 700


def units(run: Run) -> Summary:
    summary, found = run.summary, Summary()
    loss, flops, size = (
        summary.get("val_loss"),
        summary.get("flops_per_token"),
        summary.get("tokens_per_step"),
    )
    if loss is not None and loss < _MOST_NATS and run.config.get("objective") == "clm":
        found["perplexity"] = math.exp(loss)
        if length := summary.get("bytes_per_token"):
            found["bits_per_byte"] = loss / math.log(2) / length
    # The offset of a branch with another batch size also counts the batches that its parent skipped.
    if size and not ((offset := summary.get("row_offset", 0)) and run.config.get("skip_batches")):
        positions = summary["steps_done"] * size + offset * run.config["seq_len"]
        if run.config["data.packed"]:
            found["tokens"] = positions
        if flops:
            found["flops"] = flops * positions
    machine, step = summary.get("environment", {}), per_step(run)
    peak = (
        _PEAKS.get(machine.get("hardware", "")) if run.config.get("precision") in ("bf16", "fp16") else None
    )
    if peak and {"flops", "seconds"} <= step.keys():
        found["mfu"] = step["flops"] / step["seconds"] / (peak * machine["ranks"])
    return found


def per_step(run: Run) -> dict[str, float]:
    """The `tokens`, `flops` and `seconds` of a step, where they are known and the same for all steps."""
    summary = run.summary
    size, flops, speed = (summary.get(key) for key in ("tokens_per_step", "flops_per_token", "tokens_per_s"))
    if not isinstance(size, int) or summary.get("row_offset"):
        return {}
    found = {"flops": flops * size} if isinstance(flops, int | float) else {}
    # The speed counts tokens without their padding, of which no record is kept.
    if run.config.get("data.packed"):
        found |= {"tokens": size} | ({"seconds": size / speed} if isinstance(speed, float) and speed else {})
    return found
