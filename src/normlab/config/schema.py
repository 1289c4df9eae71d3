"""Every setting of a run, with its type and range. The defaults are in configs/config.yaml."""

from typing import Annotated, Any, Literal

from pydantic import Field

from normlab.config import data
from normlab.config.data import DataConfig, TokenizerConfig
from normlab.config.judge import Thresholds
from normlab.config.method import Method
from normlab.config.probe import ProbeConfig
from normlab.config.section import Count, NonNegative, Positive, Section, Share, Whole

METHOD_GROUPS = ("norm", "placement", "shortcut", "attention", "schedule")
GROUPS = (*METHOD_GROUPS, "size", "data", "tokenizer")
TEXT_KEYS = data.TEXT_KEYS | {"out", "resume", "experiment", "wandb.project", "wandb.entity", "wandb.group"}

# Where and how a run executes. These are recorded, but do not tell one run from another.
EXECUTION_KEYS = data.LOCATION_KEYS | {
    *("out", "logger", "jobs", "threads", "device", "fresh", "experiment", "resume", "resume_step"),
    *("checkpoint.every", "checkpoint.keep", "wandb.project", "wandb.entity", "wandb.group"),
}


class EvalConfig(Section):
    every: Count
    tokens: Count


class CheckpointConfig(Section):
    every: Whole
    keep: Count


class WandbConfig(Section):
    project: Annotated[str, Field(pattern=r"^[^/\\,#?%:]{1,128}$")]
    entity: str | None
    group: str | None


class Config(Section):
    norm: Method
    placement: Method
    shortcut: Method
    attention: Method
    schedule: Method

    size: str
    depth: Annotated[int, Field(ge=1, le=100_000)]
    width: Annotated[int, Field(ge=2, le=65_536)]
    heads: Count
    ffn_mult: Annotated[float, Field(gt=0, le=64)]
    dropout: Share
    activation: Literal["relu", "gelu", "swiglu", "sigmoid"]
    bias: bool
    positions: Literal["rope", "learned", "sinusoidal"]
    rope_base: Annotated[float, Field(gt=1)]
    init: Literal["xavier", "normal"]
    init_std: Positive
    embedding_std: Positive

    data: DataConfig
    tokenizer: TokenizerConfig
    objective: Literal["mlm", "clm"]
    masking: Literal["mask", "bert"]
    mask_rate: Annotated[float, Field(gt=0, lt=1)]
    seq_len: Annotated[int, Field(ge=2, le=1 << 20)]
    batch_size: Annotated[int, Field(ge=1, le=1 << 20)]

    steps: Count
    seed: Annotated[int, Field(ge=0, lt=1 << 63)]
    lr: Annotated[float, Field(gt=0, le=1e30)]
    warmup: NonNegative
    clip: NonNegative
    weight_decay: NonNegative
    block_lr_scale: Positive
    beta1: Share
    beta2: Share
    adam_eps: Positive
    z_loss: NonNegative

    precision: Literal["fp32", "bf16", "fp16"]
    device: Literal["auto", "cpu", "cuda", "mps"]
    compile: bool
    accumulate: Count
    recompute: bool

    probe: ProbeConfig
    eval: EvalConfig
    judge: Thresholds
    stop_dead: bool

    logger: Literal["tensorboard", "wandb", "all", "none"]
    wandb: WandbConfig
    checkpoint: CheckpointConfig
    jobs: Annotated[int, Field(ge=1, le=4096)] | Literal["auto"]
    threads: Annotated[int, Field(ge=1, le=4096)] | Literal["auto"]
    out: Annotated[str, Field(min_length=1)]
    fresh: bool
    resume: str | None
    resume_step: Count | None
    experiment: str | None

    overrides: tuple[str, ...] = ()
    """What the user and the experiment asked for, as `key=value`: enough to repeat the run."""
    notes: tuple[str, ...] = ()
    """What the user should hear about these settings."""

    @property
    def warmup_steps(self) -> int:
        return round(self.warmup * self.steps if self.warmup < 1 else self.warmup)

    @property
    def ffn_width(self) -> int:
        return max(1, round(self.ffn_mult * self.width))

    @property
    def methods(self) -> list[Method]:
        return [getattr(self, group) for group in METHOD_GROUPS]

    def flat(self) -> dict[str, Any]:
        """The settings under their command-line keys, as a run's config.yaml holds them."""
        settings: dict[str, Any] = {}
        for key, value in self:
            if isinstance(value, Method):
                settings[key] = value.name
                settings |= {f"{key}.{name}": item for name, item in value.params.items()}
            elif isinstance(value, Section):
                for name, item in value.model_dump().items():
                    settings[key if name == "name" and key in GROUPS else f"{key}.{name}"] = item
            elif key not in ("overrides", "notes"):
                settings[key] = value
        return settings
