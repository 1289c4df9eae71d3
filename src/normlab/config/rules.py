"""Settings that are valid one by one, but have no effect or no meaning together."""

from collections.abc import Callable, Iterator
from typing import Any

from normlab.config.keys import meaning_of
from normlab.config.meaning import Settings
from normlab.config.schema import HF_MODEL, Config
from normlab.config.skips import batch_number

# What stands in the record for a group that the placement does not use.
UNUSED_OPTION = {"norm": "none", "shortcut": "identity"}


def inert_keys(config: Config) -> dict[str, str]:
    """The keys that have no effect under this configuration, each with the reason."""
    settings = config.flat()
    reasons = {key: void(settings) for key in settings if (void := _void(key, config))}
    inert = {key: str(reason) for key, reason in reasons.items() if reason}
    traits = config.optimizer.about.optimizer
    if not (traits.adam or traits.matrices_only):
        reason = (
            f"it belongs to Adam, and optimizer={config.optimizer.name} takes its settings as optimizer.*"
        )
        inert |= dict.fromkeys(["beta1", "beta2", "adam_eps"], reason)
    for method in config.methods:
        inert |= {key: f"{method.group}={method.name} {reason}" for key, reason in method.about.inert.items()}
        for name, limit in method.about.limits.items():
            if limit.needs and not key_that_meets(limit.needs, settings):
                inert[f"{method.group}.{name}"] = f"it needs {limit.needs}"
    return inert


def _void(key: str, config: Config) -> Callable[[Settings], str | bool] | None:
    """What another model does with one of our model's settings is its own affair."""
    meaning = meaning_of(key)
    return None if meaning.of_our_model and config.is_foreign else meaning.void


def conflicts(config: Config) -> Iterator[str]:
    """Why this configuration cannot run, if it cannot."""
    if config.is_foreign and not config.parametrization.about.any_model:
        yield (
            f"parametrization={config.parametrization.name} scales the init and the forward pass, which are "
            f"model={config.model.name}'s own. Use parametrization=stream_rates or standard."
        )
    if config.has("heads") and config.width % config.heads and config.model.target != HF_MODEL:
        yield (
            f"width={config.width} is not a multiple of heads={config.heads}. "
            f"Try width={-(-config.width // (2 * config.heads)) * 2 * config.heads}, or change heads."
        )
    elif not config.is_foreign and config.positions == "rope" and config.width // config.heads % 2:
        yield (
            f"positions=rope rotates pairs of features, but width={config.width} with heads={config.heads} "
            f"gives each head {config.width // config.heads}. Make width a multiple of {2 * config.heads}."
        )
    if config.batch_size % config.accumulate:
        yield f"accumulate={config.accumulate} does not divide batch_size={config.batch_size}."
    if config.warmup >= 1 and config.warmup != int(config.warmup):
        yield f"warmup={config.warmup}: give a whole number of steps, or a fraction of steps below 1."
    elif config.warmup_steps > config.steps:
        yield f"warmup={config.warmup:g} is longer than steps={config.steps}, so lr would never be reached."
    if config.match != "none" and config.resume is not None:
        yield f"match={config.match} cannot change the width of a checkpoint's FFN. Start a new run instead."
    if config.resume_step is not None and config.resume is None:
        yield "resume_step needs resume=RUN_FOLDER."
    if config.skip_batches and config.skip_batches[-1] > batch_number(config.steps, config.skip_batches):
        yield f"skip_batches names step {config.skip_batches[-1]}, which steps={config.steps} never reaches."
    settings = config.flat()
    if config.qk_clip and settings.get("attention.qk_norm"):
        yield "qk_clip has no effect with QK-norm, which undoes it. Add attention.qk_norm=false."
    if isinstance(cap := settings.get("attention.soft_cap"), int | float) and 0 < cap <= config.qk_clip:
        yield f"qk_clip={config.qk_clip:g} has no effect: attention.soft_cap keeps the logits under {cap:g}."
    if (
        isinstance(kv_heads := settings.get("attention.kv_heads"), int)
        and kv_heads
        and config.heads % kv_heads
    ):
        yield f"attention.kv_heads={kv_heads} does not divide heads={config.heads} into equal groups."
    held, used = config.ffn_copies
    if used > held and config.has("ffn"):
        yield f"ffn.top_k={settings['ffn.top_k']} is more than ffn.experts={settings['ffn.experts']}."
    if settings.get("ffn.top_k") == 1 and settings.get("ffn.renormalise"):
        yield "With ffn.top_k=1, ffn.renormalise=true makes every weight 1, so the router would never learn."
    if config.independent_decay and config.weight_decay >= 1:
        yield "With independent_decay=true, each step removes the fraction weight_decay, so it must be below 1."
    if not config.parametrization.about.any_optimizer and config.optimizer.about.optimizer.update is None:
        yield (
            f"parametrization={config.parametrization.name} must know what sets the size of the steps of "
            f"optimizer={config.optimizer.name}. Add `optimizer: {{update: sign}}` (or orthogonal, gradient, "
            "relative) under `about` in its YAML, or use parametrization=standard."
        )
    for method in config.methods:
        for condition, reason in method.about.refuses.items():
            if key := key_that_meets(condition, settings):
                yield f"{method.group}={method.name} cannot run with {key}={_spell(settings[key])}: {reason}"
        if method.about.batch_statistics and config.causal:
            yield (
                f"{method.group}={method.name} cannot run with objective={config.objective}: its statistics "
                "span the whole batch, so later tokens would leak into earlier predictions."
            )


def cautions(config: Config) -> Iterator[str]:
    for method in config.methods:
        if method.about.batch_statistics and config.accumulate > 1:
            yield (
                f"{method.group}={method.name} takes its statistics from each micro-batch, so "
                f"accumulate={config.accumulate} does not equal one batch of {config.batch_size}."
            )


def key_that_meets(condition: str, settings: dict[str, Any]) -> str | None:
    key, _, value = condition.partition("=")
    negated, key = key.endswith("!"), key.rstrip("!")
    return key if key in settings and (_spell(settings[key]) == value) != negated else None


def _spell(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value).lower()
