"""What a run's folder is told when training begins, when it ends, and when the thresholds change."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from normlab.config import Config
from normlab.config.overrides import key_of
from normlab.config.schema import HF_MODEL
from normlab.judge import judge
from normlab.runs import Run, RunWriter
from normlab.runs.folder import MODEL_CONFIG, atomic_file
from normlab.runs.identity import code_hash
from normlab.runs.labels import altered
from normlab.runs.plugins import plugins_of
from normlab.runs.releases import NUMERICS
from normlab.runs.summary import Environment, Summary
from normlab.runs.table import Table
from normlab.trainer.plan import Plan

if TYPE_CHECKING:
    # A run that has ended is reported without importing torch.
    from normlab.model.layout import Layout
    from normlab.probe.sink import Sink
    from normlab.trainer.loop import Ending


def begin(
    plan: Plan,
    writer: RunWriter,
    existing: Run | None,
    after: int,
    tables: dict[str, Table],
    environment: Environment,
) -> None:
    config, earlier = plan.config, existing.summary if existing else Summary()
    notes, code, plugins = [*config.notes, *plan.batches.warnings], code_hash(config), plugins_of(config)
    if earlier.get("code_hash", code) != code:
        notes.append(f"The code has changed since this run began; steps after {after} use the new code.")
    if plan.parent is not None and plan.parent.summary.get("code_hash") != code:
        notes.append(f"The code differs from the parent's, which trained steps 1 to {plan.parent_step}.")
    source = earlier or (plan.parent.summary if plan.parent else {})
    for plugin in plugins.values():
        writer.keep_sources(plugin.hash, plugin.sources)
    for path in plan.corpus.tokenizer_files:
        with atomic_file(writer.path / path.name) as file:
            file.write(path.read_bytes())
    versions = {group: {"target": one.target, "hash": one.hash} for group, one in plugins.items()}
    writer.begin(
        config.flat(),
        after,
        tables,
        row_offset=plan.batches.row_offset,
        floor_loss=plan.batches.floor_loss,
        data_hash=plan.corpus.data_hash,
        source="train",
        # Only a run that was interrupted at its checkpoint knows what the steps before it took.
        cpu_s=(earlier.get("cpu_s") if earlier.get("steps_done") == after else None) if after else 0.0,
        code_hash=earlier.get("code_hash", code),
        numerics=earlier.get("numerics", NUMERICS),
        plugins=earlier.get("plugins", versions),
        overrides=earlier.get("overrides", list(config.overrides)),
        parent=earlier.get("parent", plan.lineage),
        tokens_per_s=earlier.get("tokens_per_s"),
        seconds=earlier.get("seconds", 0.0),
        labels=_labels(config),
        rate_scale=config.optimizer.about.optimizer.rate_scale,
        data=plan.corpus.description,
        data_path=config.data.path and str(Path(config.data.path).expanduser().absolute()),
        vocab_size=plan.corpus.vocab_size,
        bytes_per_token=plan.batches.bytes_per_token(),
        tokens_per_step=config.batch_size * config.seq_len,
        environment=environment,
        attention_checked=not after or source.get("attention_checked", False),
        notes=list(dict.fromkeys([*earlier.get("notes", []), *notes])),
    )


def describe_model(writer: RunWriter, config: Config, layout: "Layout", is_checked: bool) -> None:
    from normlab.model.flops import flops_per_token

    if config.model.target == HF_MODEL:
        with atomic_file(writer.path / MODEL_CONFIG) as file:
            file.write(cast(Any, layout.model).config.to_json_string(use_diff=False).encode())
    writer.update(
        attention_checked=writer.summary["attention_checked"] and is_checked,
        parameters=sum(p.numel() for p in layout.model.parameters()),
        flops_per_token=flops_per_token(layout.model, config),
        scales_branches=layout.scales_branches,
        labels=altered(_labels(config), config.flat(), layout.scales_branches),
    )


def _labels(config: Config) -> dict[str, str]:
    return {method.group: method.about.label or method.name for method in config.methods}


def conclude(writer: RunWriter, sink: "Sink", ending: "Ending", seconds: float) -> None:
    before = writer.summary["cpu_s"]
    sink.conclude(
        status=ending.status,
        tokens_per_s=ending.tokens_per_s or writer.summary["tokens_per_s"],
        cpu_s=None if before is None else round(before + ending.cpu_s, 2),
        seconds=round(writer.summary["seconds"] + seconds, 1),
    )


def judge_again(writer: RunWriter, run: Run, config: Config) -> bool:
    """Give a run that has ended the command's thresholds. Returns whether they differ from its own."""
    thresholds = {f"judge.{name}": value for name, value in config.judge}
    if all(run.config.get(key, value) == value for key, value in thresholds.items()):
        return False
    run.config |= thresholds
    overrides = [one for one in run.summary["overrides"] if key_of(one) not in thresholds]
    overrides += [one for one in config.overrides if key_of(one) in thresholds]
    # A kill between the two writes leaves the old thresholds on record, so the command judges again.
    writer.summary = run.summary | {"overrides": overrides}
    writer.update(**judge(run).as_summary())
    writer.write_config(run.config)
    return True
