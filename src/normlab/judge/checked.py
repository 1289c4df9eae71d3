"""What was looked for in someone else's model, since finding nothing says no more than that."""

from collections.abc import Iterator

from normlab.judge.formatting import listed, name_layers
from normlab.judge.record import Record

_BY_COLUMN = {
    "grad_norm": "vanishing and exploding gradients",
    "stream_max_abs": "activations past fp16's range",
    "token_similarity": "token collapse",
    "attn_entropy": "saturated attention",
}


def checked_notes(record: Record) -> Iterator[str]:
    summary, columns = record.run.summary, record.run.layer_columns
    if stacks := summary.get("stacks"):
        named = listed([f"{name} ({name_layers(layers)})" for name, layers in stacks.items()])
        yield f"The model has {len(stacks)} stacks, which are judged apart: {named}."
    if summary.get("floor_from_labels"):
        yield "The floor is the entropy of the training labels: the least loss of a model that ignores its input."
    checks = {"NaNs and spikes": True} | {words: column in columns for column, words in _BY_COLUMN.items()}
    checks |= {
        "parameters outside the optimiser": "not_updated" in summary and bool(len(record.series("lr")[0])),
        "overfitting": len(record.series("val_loss")[0]) > 2,
    }
    if "experts_idle" in columns:
        checks["idle experts"] = True
    done, left = ([words for words, was in checks.items() if was is wanted] for wanted in (True, False))
    yield f"Checked: {'; '.join(done)}. Not checked: {'; '.join([*left, 'whether another rate would do better'])}."
