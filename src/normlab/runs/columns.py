"""Every recorded column with its definition. Docs, reports and trackers take their words from here."""

import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Column:
    label: str
    definition: str
    log_scale: bool = False
    when: str = ""
    """For a column of each layer: a `Statistic`'s moment, or `validation`."""


# At this attention logit the fused kernel's gradient is off by about 0.1%.
LARGEST_FUSED_LOGIT = 1e4
FP16_LIMIT = 65504

METRICS = {
    "loss": Column("Training loss", "Cross-entropy of the step's batch in nats per target, without z-loss."),
    "floor": Column(
        "Batch floor", "Loss of the best prediction that uses no context, on the same batch's targets."
    ),
    "lr": Column(
        "Learning rate", "The learning rate of this step, before any factor for a part of the model."
    ),
    "grad_norm": Column("Global gradient norm", "L2 norm of all gradients, unscaled, before clipping.", True),
    "outer_grad_norm": Column(
        "Gradient outside the blocks", "The part of grad_norm in embeddings, final norm and head.", True
    ),
    "clip_factor": Column(
        "Clip factor", "What clipping multiplied the gradients by; 1 when it did not fire."
    ),
    "skipped": Column(
        "Skipped", "1 when the gradients were not finite, and fp16 or spike_guard=skip left the update out."
    ),
    "spike_skipped": Column("Spike skipped", "1 when spike_guard=skip left the update out."),
    "zclip_factor": Column(
        "ZClip factor",
        "What spike_guard=zclip alone would multiply the gradients by; 1 when it did not fire.",
    ),
    "qk_clipped_heads": Column("Heads clipped", "How many heads qk_clip scaled down after the step."),
    "exact_attention": Column(
        "Exact attention",
        "1 when the attention logits were too large for the fused kernel, so the step was taken again without it.",
    ),
    "log_z": Column("Mean ln Z", "Log-sum-exp of the output logits, averaged over the targets."),
    "val_loss": Column("Validation loss", "Cross-entropy on the fixed validation targets, after the step."),
    "model_update": Column(
        "Model update",
        "RMS change of the final hidden state on a fixed batch, measured from the initial weights.",
        True,
    ),
}

# The statistics are defined in probe/statistics/, which imports torch. scripts/columns.py copies their words here.
STATISTICS_FILE = Path(__file__).with_name("statistics.json")
# These are no `Statistic`: QK-clip and the trainer's extra passes report them by name.
REPORTED = {
    "qk_clip_logit": Column(
        "Logit seen by QK-clip",
        "Largest attention logit of the step's own pass, with its sign, before qk_clip acts.",
        when="step",
    ),
    "attn_norm_input_rms": Column(
        "Attention norm input",
        "RMS of what enters the attention sub-layer's norm (the largest, if several; QK-norm aside).",
        True,
        "forward",
    ),
    "ffn_norm_input_rms": Column(
        "FFN norm input",
        "RMS of what enters the FFN sub-layer's norm (the largest, if several).",
        True,
        "forward",
    ),
    "attn_branch_ratio": Column(
        "Attention branch / stream",
        "RMS of the attention branch divided by RMS of its shortcut, after any gates and scales.",
        True,
        "forward",
    ),
    "ffn_branch_ratio": Column(
        "FFN branch / stream",
        "RMS of the FFN branch divided by RMS of its shortcut, after any gates and scales.",
        True,
        "forward",
    ),
    "lens_loss": Column(
        "Logit lens loss",
        "Loss on a fixed batch when the final norm and head are applied to this block's output.",
        when="validation",
    ),
    "drop_loss_delta": Column(
        "Cost of dropping the layer",
        "How much the loss on a fixed batch rises when this block is skipped, at the end of the run.",
        when="validation",
    ),
    "drop_loss_error": Column(
        "Standard error of the drop's cost",
        "Standard error of drop_loss_delta, from the differences between each target's two losses.",
        True,
        "validation",
    ),
}
LAYERS = {name: Column(**one) for name, one in json.loads(STATISTICS_FILE.read_bytes()).items()} | REPORTED
# Of a block with experts. Its router reports them, so a dense block has none.
ROUTER = {
    "expert_load_max": Column(
        "Busiest expert's load",
        "Tokens of the busiest expert over the mean: 1 when even, and experts / top_k after a collapse.",
    ),
    "experts_idle": Column("Idle experts", "How many experts no token chose."),
    "router_entropy": Column(
        "Router entropy", "Entropy of the tokens' mean scores, in nats: ln(experts) when even."
    ),
}
# Measured once and for some layers only, so these are depth profiles and no curves.
LAYER_DROP = ("drop_loss_delta", "drop_loss_error")

# What `normlab scan` measures at initialisation, one value for each configuration.
SCAN = {
    "stream_growth": Column(
        "Stream growth", "RMS of the last block's output divided by RMS of the first block's input.", True
    ),
    "token_similarity": Column("Token similarity", "token_similarity of the last block's output."),
    "last_ffn_out_grad_norm": Column("Last FFN gradient", "ffn_out_grad_norm of the last block.", True),
    "first_to_last_grad": Column(
        "First / last gradient", "ffn_out_grad_norm of the first block divided by that of the last.", True
    ),
    "last_query_grad_norm": Column("Last query gradient", "query_grad_norm of the last block.", True),
    "adam_update": Column("Adam update", "model_update after one Adam step at lr, to first order.", True),
    "sgd_update": Column("SGD update", "model_update after one SGD step at lr, to first order.", True),
    "adam_matrix_update": Column(
        "Adam update, matrices", "adam_update when only the blocks' matrices move.", True
    ),
    "sgd_matrix_update": Column(
        "SGD update, matrices", "sgd_update when only the blocks' matrices move: what DeepNorm bounds.", True
    ),
    "output_change": Column(
        "Output change",
        "Mean squared change of the final hidden state, to first order, from noise of std 0.001 on block matrices.",
        True,
    ),
}
SCAN_PROFILE = "grad_norm_by_layer"

# What `normlab coord-check` measures at each step: means of absolute values, on one validation batch.
COORDINATES = {
    "stream": Column("Stream", "The last block's output.", True),
    "stream_change": Column("Stream's change", "Its difference from step 0.", True),
    "logits": Column("Logits", "The output logits.", True),
    "logits_change": Column(
        "Logits' change by the head", "What the head's updates so far add to them.", True
    ),
}
